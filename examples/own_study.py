"""A design and a method of your own: what measurement error does to a matched study, and a correction."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

import rrjax
from rrjax.study import choose_case, matched_arrays, working_unit


@dataclass(frozen=True)
class MeasuredWithError(rrjax.Design):
    """Pairs whose risk follows an exposure that is observed with noise."""

    reliability: float
    effect: float = 0.5
    sets: int = 200

    def __call__(self, key):
        exposure_key, case_key = jax.random.split(key)
        exposure, noise = jax.random.normal(exposure_key, (4 * self.sets,)).reshape(2, self.sets, 2)
        case = choose_case(case_key, self.effect * exposure)
        x = (exposure + jnp.sqrt(1 / self.reliability - 1) * noise)[..., None]
        unit = working_unit(x)
        return matched_arrays(x / unit, case), rrjax.Truth(self.effect, unit)


@dataclass(frozen=True)
class Corrected(rrjax.Method):
    """Regression calibration with an assumed reliability."""

    reliability: float
    name = "corrected"

    def __call__(self, key, data):
        status, values, _ = rrjax.FullMLE()(key, data)
        kept = ("estimate", "se", "lower", "upper")
        return rrjax.Estimates(status, {name: values[name] / self.reliability for name in kept})


designs = rrjax.grid(MeasuredWithError, {"reliability": [0.5, 0.7, 0.9]})
result = rrjax.simulate(designs, ["full", Corrected(reliability=0.7)], replicates=1000)
table = result.table().query("measure in ['bias', 'coverage']")
print(table[["reliability", "method", "measure", "value", "mcse"]].round(3).to_string(index=False))
rrjax.plots.plot_measure(result, "coverage", x="reliability").savefig("coverage.png")
