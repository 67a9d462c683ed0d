"""Writes the fixtures that hold later releases to release 0.1.0. Run it with that release installed.

A new store format gets new fixtures beside these, which never change. Under JAX 0.12 a seed gives other
data sets, and that part of the result is kept as release-0.1.0-jax-0.12.json.
"""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import rrjax
from rrjax.study import make_dataset

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Skewed:
    variance: float = 4
    size: int = 8
    sd: float = field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "sd", self.variance**0.5)

    def __call__(self, key):
        return self.sd * jax.random.exponential(key, (self.size,)), self.sd


def jittered(key, x):
    return rrjax.Estimates(rrjax.Status.OK, {"estimate": x.mean() + jax.random.normal(key)})


@dataclass(frozen=True)
class Contest(Skewed):
    def score(self, values, truth):
        return {"loss": abs(values["estimate"] - truth)}

    def compare(self, scores):
        return {
            label: {f"share of {at.name}": own[at] / sum(each[at] for each in scores.values()) for at in own}
            for label, own in scores.items()
        }


def first(key, x):
    return rrjax.Estimates(rrjax.Status.OK, {"estimate": x[0]})


def pilot(cases):
    place = np.arange(48)
    frame = pd.DataFrame({"set": place // 4, "case": place % 4 < cases, "smokes": place % 3 == 0})
    frame["dose"] = np.round(50 + 10 * np.cos(place**2), 1)
    return rrjax.MatchedData.from_frame(frame, case="case", strata="set", exposures=["dose", "smokes"])


def designs():
    return {
        "threshold": rrjax.ThresholdDesign(0.2, sets=12, theme1=2, theme2=2, noise=1),
        "correlated": rrjax.ThresholdDesign(sets=12, correlated=True, wrong_themes=True),
        "linear": rrjax.LinearDesign([0.5, 0], sets=30, themes={"first": [0]}),
        "mixed": rrjax.LinearDesign({"a": 1, "b": 0}, 20, 2, 0.3, prevalence=[None, 0.3], confounders=1),
        "resampled": rrjax.ResampledDesign(pilot(1), {"dose": 0.05}, 20),
        "several cases": rrjax.ResampledDesign(pilot(2), {"smokes": 1}, 20),
        "prior": rrjax.PriorDesign("lasso", sets=12),
        "factor regression": rrjax.FactorRegressionDesign(2, 12, 4, 20),
        "weak factor": rrjax.WeakFactorDesign(),
        "a user's": Skewed(),
    }


def fingerprint(design):
    """A weighted sum of each array in one data set, its truth and, for matched data, its frame."""
    data, truth, frame = make_dataset(design, replicate=3, seed=7)
    if type(data).__name__ == "MatchedArrays":
        data, truth = (
            (data.groups[0].x, data.themes),
            (truth, None if frame is None else frame.to_numpy(float)),
        )
    arrays = jax.tree.leaves((data, truth))
    return [float(np.ravel(array) @ np.cos(np.arange(np.size(array)))) for array in arrays]


def studies():
    made = designs()
    return {
        "format1": ([made["threshold"], made["linear"]], ["full", "ridge"]),
        "format1-own-code": ([Skewed(), Skewed(9)], [jittered]),
        "format1-compared": ([Contest(), Contest(9)], [jittered, first]),
    }


def methods():
    matched = ["FullMLE", "ReducedMLE", "Firth", "EB1", "EB2", "BayesRidge", "BayesLasso", "TwoStageLasso"]
    others = ["PartialFactorPrior", "PartialFactorMethod", "BayesianPartialFactorMethod"]
    named = [made.method(name) for made, names in NAMED for name in names]
    return [getattr(rrjax, name)() for name in matched + others] + named


NAMED = [
    (rrjax.FactorRegressionDesign(), ["pfr", "nig", "bfr", "g_prior"]),
    (rrjax.WeakFactorDesign(), ["one_factor"]),
]

if __name__ == "__main__":
    describe = sys.modules["rrjax.study.identity"].describe
    released = {
        "data sets": {name: fingerprint(design) for name, design in designs().items()},
        "methods": [describe(method) for method in methods()],
    }
    (HERE / "release-0.1.0.json").write_text(json.dumps(released) + "\n")
    for name, study in studies().items():
        if not (HERE / name).exists():
            table = rrjax.simulate(*study, replicates=6, store=HERE / name).table()
            columns = ["design", "method", "measure", "group", "cutoff", "value", "mcse", "n_ok", "n_failed"]
            table[columns].to_csv(HERE / f"{name}.csv", index=False)
            (HERE / name / ".lock").unlink(missing_ok=True)
