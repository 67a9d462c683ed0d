"""Coverage and width of the intervals by the size of the true effect, in the paper's design and in others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

import rrjax
from benchmarks.harness import Table, main


class Design(NamedTuple):
    """Sets with one case, and binary exposures with a latent correlation of 0.36 within a theme."""

    sets: int
    controls: int
    theme_sizes: tuple[int, ...]
    effects: Mapping[float, Sequence[int]]  # the exposures that have each log odds ratio

    @property
    def truth(self) -> np.ndarray:
        truth = np.zeros(sum(self.theme_sizes))
        for size, exposures in self.effects.items():
            truth[list(exposures)] = size
        return truth

    def draw(self, rng: np.random.Generator) -> rrjax.MatchedData:
        themes, members = len(self.theme_sizes), self.controls + 1
        theme = np.repeat(np.arange(themes), self.theme_sizes)
        shared = rng.normal(size=(members * self.sets, themes))[:, theme]
        x = 1.0 * (0.6 * shared + 0.8 * rng.normal(size=shared.shape) > 0)
        utility = (x @ self.truth).reshape(-1, members) + rng.gumbel(size=(self.sets, members))
        case = (utility == utility.max(axis=1, keepdims=True)).ravel()
        return rrjax.MatchedData.from_arrays(
            x, case, np.arange(len(x)) // members, themes=np.eye(themes)[theme]
        )


# One exposure stands out from the third theme and one from the fourth; the second theme acts together.
PAPER = Design(190, 1, (6, 5, 9, 16), {0.25: range(6, 11), 0.5: [11], 1.0: [20]})
OTHERS = {
    "300 pairs, 12 exposures": Design(300, 1, (6, 6), {0.25: [0], 0.5: [6]}),
    "100 pairs, 4 exposures": Design(100, 1, (2, 2), {0.5: [0], 1.0: [2]}),
    "100 pairs, 12 exposures": Design(100, 1, (6, 6), {1.0: [0], 2.0: [6]}),
    "100 sets of 1:3, 12 exposures": Design(100, 3, (6, 6), {0.5: [0], 1.0: [6]}),
}
DATA_SETS, BOOTSTRAPPED = 200, 100


def _row(design: Design, method: rrjax.Method | str, datasets: list[rrjax.MatchedData]) -> dict[str, object]:
    fits = [fit for fit in rrjax.fit_many(datasets, method) if not fit.error and not fit.withheld]
    lower, upper = (np.array([fit.values[limit] for fit in fits]) for limit in ("lower", "upper"))
    truth, row = design.truth, {"with intervals": len(fits)}
    for size in np.unique(truth):
        covered = ((lower <= truth) & (truth <= upper))[:, truth == size].mean(axis=1)
        error, width = covered.std(ddof=1) / np.sqrt(len(fits)), (upper - lower)[:, truth == size].mean()
        row[f"effect {size:g}"] = f"{100 * covered.mean():.1f}% ({100 * error:.1f}), {width:.2f}"
    return row


def _datasets(design: Design) -> list[rrjax.MatchedData]:
    rng = np.random.default_rng(0)
    return [design.draw(rng) for _ in range(DATA_SETS)]


def run() -> list[Table]:
    datasets = _datasets(PAPER)
    rows = [
        {"method": name, **_row(PAPER, name, datasets)} for name in ("full", "eb1", "eb2", "ridge", "lasso")
    ]
    rows.append({"method": "eb2, BCa", **_row(PAPER, rrjax.EB2(interval="bca"), datasets[:BOOTSTRAPPED])})
    others = []
    for title, design in OTHERS.items():
        datasets = _datasets(design)
        others += [
            {"design": title, "method": name, **_row(design, name, datasets)} for name in ("eb1", "eb2")
        ]
    cells = "A cell has the coverage of the 95% intervals, its Monte Carlo error, and their mean width."
    return [
        Table(
            "Coverage by effect size", f"{DATA_SETS} data sets of 190 pairs and 36 exposures. {cells}", rows
        ),
        Table("Empirical Bayes in other designs", f"{DATA_SETS} data sets of each design.", others),
    ]


if __name__ == "__main__":
    main(run)
