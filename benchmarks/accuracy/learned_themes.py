"""Estimation error and coverage of `partial_factor` beside ridges.

python -m benchmarks.accuracy.learned_themes [REPLICATES] [SEED]
"""

import sys
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np

import rrjax
from benchmarks.harness import Table
from rrjax.matched.methods.partial_factor import PartialFactorPrior
from rrjax.study import LinearDesign

SETS, EXPOSURES = 150, 30
PLACE = np.arange(EXPOSURES)
LOADINGS = np.column_stack([0.7 * (PLACE < 15), 0.6 * (PLACE >= 15), 0.2 * np.array([1, -1, 0])[PLACE % 3]])
CORRELATION = LOADINGS @ LOADINGS.T + np.diag(1 - (LOADINGS**2).sum(axis=1))
# Themes that match the three factors, and the same themes given to the wrong exposures.
RIGHT = np.sign(LOADINGS)
WRONG = np.random.default_rng(0).permutation(RIGHT)


@dataclass(frozen=True)
class GivenThemes:
    """A method that is told these themes, so that every method sees the same data sets."""

    method: rrjax.BayesRidge
    right: bool
    name = "ridge"
    sequential = True

    def __call__(self, key, data):
        return self.method(key, data._replace(themes=jnp.asarray(RIGHT if self.right else WRONG)))

    def retry(self):
        following = self.method.retry()
        return following and replace(self, method=following)


def with_signal(effects, sd):
    """The effects, scaled so that the log odds have this standard deviation."""
    return effects * sd / np.sqrt(effects @ CORRELATION @ effects)


def scenarios():
    following = with_signal(LOADINGS[:, 0] - 0.7 * LOADINGS[:, 1], 0.8)
    sparse = np.zeros(EXPOSURES)
    sparse[[2, 13, 22]] = [1, -1, 1]
    return {
        "(a) follow the factors": (following, None),
        "(a) the same, binary exposures": (2 * following, 0.5),
        "(b) follow a weak factor": (with_signal(LOADINGS[:, 2], 0.6), None),
        "(c) three effects of 0.7 per SD": (0.7 * sparse, None),
        "(c) three effects of 0.5 per SD": (0.5 * sparse, None),
        "dense and unrelated": (with_signal(np.random.default_rng(1).normal(size=EXPOSURES), 0.7), None),
    }


def run(replicates=100, seed=0):
    methods = {
        "partial_factor": "partial_factor",
        "baseline": PartialFactorPrior(factors=0, max_kappa=0),
        "ridge, right W": GivenThemes(rrjax.BayesRidge(), right=True),
        "ridge, wrong W": GivenThemes(rrjax.BayesRidge(), right=False),
        "ridge, no W": "ridge",
    }
    errors, coverages = [], []
    for name, (effects, prevalence) in scenarios().items():
        groups = {"all": list(range(EXPOSURES)), "true": np.flatnonzero(effects).tolist()}
        design = LinearDesign(effects, SETS, loadings=LOADINGS, prevalence=prevalence, groups=groups)
        result = rrjax.simulate(design, methods, replicates, seed)
        each = result.replicates().query("measure == 'mse' and group == 'all'")
        each = each.pivot(index="replicate", columns="method", values="score").dropna()
        ratios = each.mean() / each.baseline.mean()
        # The delta method for a ratio of paired means.
        mcse = (each - np.outer(each.baseline, ratios)).sem() / each.baseline.mean()
        errors.append(
            {"True effects": name}
            | {m: f"{ratios[m]:.2f} ± {mcse[m]:.2f}" for m in methods if m != "baseline"}
        )
        covered = result.table().query("measure == 'coverage' and group == 'true'").set_index("method")
        coverages.append(
            {"True effects": name}
            | {m: f"{covered.value[m]:.2f} ± {covered.mcse[m]:.2f}" for m in methods}
            | {"failed fits": int(covered.n_failed.sum())}
        )
    return [
        Table(
            "Squared error over the baseline's",
            f"{replicates} data sets a row; ± is one Monte Carlo error.",
            errors,
        ),
        Table("Coverage of the effects that are not zero", "95% intervals.", coverages),
    ]


if __name__ == "__main__":
    for table in run(*map(int, sys.argv[1:])):
        print(table.markdown())
