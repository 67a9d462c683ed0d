"""Error, coverage and false findings of every shrinkage method, on exposures resampled from real data.

python -m benchmarks.accuracy.scorecard [REPLICATES] [FOLDER ...]

It runs on diabetes11, and on each FOLDER that has a data.csv of pairs (column `set`) and a themes.csv.
"""

import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import rrjax
from benchmarks.harness import Table

PAIRS = 200
SCENARIOS = ("null", "small", "theme", "lone", "dense", "factor")
THEMES = ("right", "wrong", "none")
METHODS = ("partial_factor", "ridge", "lasso", "two_stage", "eb1", "eb2")


class Source(NamedTuple):
    name: str
    pairs: np.ndarray  # (pairs, 2, exposures), in standard deviations
    theme: np.ndarray  # each exposure's


def source(name, frame, themes, log=False):
    x = frame.sort_values("set")[list(themes["exposure"])].to_numpy(float)
    x = np.log(x + 0.01 * x.mean(axis=0)) if log else x
    return Source(name, (x / x.std(axis=0)).reshape(-1, 2, x.shape[1]), themes["theme"].to_numpy())


def diabetes11():
    example = rrjax.datasets.load_diabetes11()
    rows = [(member, theme) for theme, members in example.themes.items() for member in members]
    return source("diabetes11", example.frame, pd.DataFrame(rows, columns=["exposure", "theme"]), log=True)


def from_folder(folder):
    return source(folder.name, pd.read_csv(folder / "data.csv"), pd.read_csv(folder / "themes.csv"))


def true_effects(scenario, data, rng):
    """Log odds ratios per standard deviation. Which exposures have them is drawn afresh for each study."""
    effects = np.zeros(len(data.theme))
    three = rng.choice(len(effects), 3, replace=False)
    if scenario == "small":
        effects[three] = 0.1, 0.18, -0.26
    elif scenario == "theme":
        members = data.theme == rng.choice(data.theme)
        effects[members] = 0.56 / members.sum()
    elif scenario == "lone":
        effects[three] = rng.choice([-0.5, 0.5], 3)
    elif scenario == "dense":
        effects = rng.normal(0, 0.12, len(effects))
    elif scenario == "factor":
        variances, axes = np.linalg.eigh(np.cov(data.pairs.reshape(-1, len(effects)).T))
        which = -rng.integers(1, 4)
        effects = 0.5 * axes[:, which] / np.sqrt(variances[which])
    return effects


def study(scenario, data, replicate):
    """The true effects, and the same pairs under each choice of themes."""
    rng = np.random.default_rng([SCENARIOS.index(scenario), replicate])
    effects, x = true_effects(scenario, data, rng), data.pairs[rng.integers(len(data.pairs), size=PAIRS)]
    first = rng.random(PAIRS) < expit((x[:, 0] - x[:, 1]) @ effects)
    case, names = np.column_stack([first, ~first]).ravel(), np.array([f"x{i}" for i in range(len(effects))])
    none = rrjax.MatchedData.from_arrays(
        x.reshape(2 * PAIRS, -1), case, np.arange(2 * PAIRS) // 2, names=list(names)
    )

    def with_themes(theme):
        return none.with_themes({name: list(names[theme == name]) for name in dict.fromkeys(data.theme)})

    return effects, {
        "right": with_themes(data.theme),
        "wrong": with_themes(rng.permutation(data.theme)),
        "none": none,
    }


def score(fits, effects):
    """RMSE; coverage of all effects and of those that are not zero; and studies with a false finding."""
    fitted = [index for index, fit in enumerate(fits) if fit.status == rrjax.Status.OK]
    estimate, lower, upper = (
        np.array([fits[index].values[name] / fits[index].data.scale for index in fitted])
        for name in ("estimate", "lower", "upper")
    )
    truth = effects[fitted]
    covered, real = (lower <= truth) & (truth <= upper), truth != 0
    return {
        "rmse": np.sqrt(np.mean((estimate - truth) ** 2)),
        "all": covered.mean(),
        "real": covered[real].mean() if real.any() else np.nan,
        "false": np.mean((~covered & ~real).any(axis=1)) if not real.all() else np.nan,
        "failed": len(fits) - len(fitted),
    }


def cell(scores):
    shares = [f"{100 * scores[name]:.0f}".replace("nan", "-") for name in ("all", "real", "false")]
    return " / ".join([f"{scores['rmse']:.3f}", *shares]) + f" ({scores['failed']} failed)" * bool(
        scores["failed"]
    )


def scorecard(data, replicates):
    rows = defaultdict(dict)
    for scenario in SCENARIOS:
        effects, studies = zip(
            *(study(scenario, data, replicate) for replicate in range(replicates)), strict=True
        )
        for themes in THEMES:
            datasets = [each[themes] for each in studies]
            for method in METHODS[: 3 if themes == "none" else None]:
                rows[scenario, themes][f"`{method}`"] = cell(
                    score(rrjax.fit_many(datasets, method), np.array(effects))
                )
    table = [{"effects": scenario, "themes": themes} | row for (scenario, themes), row in rows.items()]
    return Table(data.name, f"{len(data.theme)} exposures; {replicates} studies a row.", table)


if __name__ == "__main__":
    for data in [diabetes11(), *(from_folder(Path(folder)) for folder in sys.argv[2:])]:
        print(scorecard(data, int(sys.argv[1]) if sys.argv[1:] else 80).markdown(), flush=True)
