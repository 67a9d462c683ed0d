"""Bias and coverage after imputing, beside those of complete cases and of the limit over the root of 2.

python -m benchmarks.accuracy.imputation [DATA_SETS]
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd
from scipy.special import expit

import rrjax
from benchmarks.harness import Table, main

TRUTH = pd.Series({"log(lead)": 0.5, "zinc": 0.0, "smoking": 0.7})
DESIGNS = {
    "matched": (rrjax.MatchedData, "case ~ {} + strata(set)", {"case": "case", "strata": "set"}),
    "cohort": (rrjax.CohortData, "Surv(time, case) ~ {}", {"time": "time", "event": "case"}),
    "unmatched": (rrjax.UnmatchedData, "case ~ {}", {"case": "case"}),
}
ANALYSES = ("nothing lost", "imputed", "complete cases", "limit / sqrt(2)")
PEOPLE, SET_SIZE, SHARES_UNDER, DATA_SETS = 600, 3, (0.3, 0.6), 1000


def draw(design: str, rng: np.random.Generator) -> pd.DataFrame:
    """Outcomes are drawn given the exposures, and smoking shifts lead: the imputation model is not exact."""
    sets = np.arange(PEOPLE) // SET_SIZE
    shared = rng.normal(size=PEOPLE)[sets if design == "matched" else slice(None)]
    zinc = 0.5 * shared + 0.85 * rng.normal(size=PEOPLE)
    smoking = 1.0 * (rng.random(PEOPLE) < expit(-0.5 + 0.5 * shared))
    log_lead = 0.5 * shared + 0.3 * zinc + 0.6 * smoking + 0.7 * rng.normal(size=PEOPLE)
    predictor = np.column_stack([log_lead, zinc, smoking]) @ TRUTH.to_numpy()
    frame = pd.DataFrame({"set": sets, "lead": np.exp(log_lead), "zinc": zinc, "smoking": smoking})
    if design == "matched":
        utility = (predictor + rng.gumbel(size=PEOPLE)).reshape(-1, SET_SIZE)
        return frame.assign(case=(utility == utility.max(axis=1, keepdims=True)).ravel())
    if design == "unmatched":
        return frame.assign(case=rng.random(PEOPLE) < expit(predictor - 1))
    event, end = rng.weibull(1.5, PEOPLE) * np.exp(-predictor / 1.5), rng.uniform(0.2, 1, PEOPLE)
    return frame.assign(time=np.minimum(event, end), case=event < end)


def analyses(design: str, share: float, seed: int) -> dict[str, pd.DataFrame]:
    """One data set's summary under each treatment of its gaps."""
    rng, (kind, formula, roles) = np.random.default_rng([seed, int(100 * share)]), DESIGNS[design]
    whole = draw(design, rng)
    limit = whole["lead"].quantile(share)
    under = whole["lead"] < limit
    # Smoking is missing at random: more often in controls, and with high zinc.
    lost = rng.random(PEOPLE) < expit(-1 - 0.8 * whole["case"] + 0.6 * whole["zinc"])
    seen = whole.assign(lead=whole["lead"].mask(under, 0), smoking=whole["smoking"].mask(lost))

    def data(frame: pd.DataFrame) -> rrjax.MatchedData | rrjax.CohortData | rrjax.UnmatchedData:
        return kind.from_formula(formula.format(" + ".join(TRUTH.index)), frame)

    copies = rrjax.impute(
        seen, **roles, columns=["lead", "zinc", "smoking"], limits={"lead": limit}, log=["lead"], seed=seed
    )
    studies = {
        "nothing lost": data(whole),
        "imputed": [data(copy) for copy in copies],
        "complete cases": data(seen.assign(lead=seen["lead"].mask(under))),
        "limit / sqrt(2)": data(seen.assign(lead=seen["lead"].mask(under, limit / np.sqrt(2)))),
    }
    found = {}
    for name, study in studies.items():
        try:
            found[name] = rrjax.fit(study, "full").summary()[["estimate", "lower", "upper"]]
        except rrjax.errors.EstimationError:
            continue  # a few data sets keep too few complete sets
    return found


def _row(summaries: Sequence[pd.DataFrame]) -> dict[str, object]:
    estimate, lower, upper = np.moveaxis(summaries, -1, 0)
    truth, row = TRUTH.to_numpy(), {"fits": len(summaries)}
    bias, sd = estimate.mean(axis=0) - truth, estimate.std(axis=0, ddof=1)
    covered = np.mean((lower <= truth) & (truth <= upper), axis=0)
    return row | {
        term: f"{bias[at]:+.3f} ({sd[at]:.3f}), {covered[at]:.1%}" for at, term in enumerate(TRUTH.index)
    }


def run(data_sets: int = DATA_SETS) -> list[Table]:
    warnings.simplefilter("ignore", rrjax.RrjaxWarning)  # complete cases leave rows out
    together, by_design = [], []
    for share in SHARES_UNDER:
        results = {design: [analyses(design, share, seed) for seed in range(data_sets)] for design in DESIGNS}
        for name in ANALYSES:
            found = {design: [one[name] for one in each if name in one] for design, each in results.items()}
            head = {"under the limit": f"{share:.0%}"}
            together.append(head | {"analysis": name} | _row([*chain(*found.values())]))
            if name == "imputed":
                by_design += [head | {"design": design} | _row(each) for design, each in found.items()]
    method = (
        f"{data_sets:,} data sets of {PEOPLE} people for each of the three designs. A cell has the bias of "
        "the log ratio, the standard deviation of its estimates, and the coverage of its 95% intervals."
    )
    return [Table("All designs", method, together), Table("Imputed, by design", "The same fits.", by_design)]


if __name__ == "__main__":
    main(lambda: run(*map(int, sys.argv[1:])))
