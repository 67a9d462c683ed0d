"""The default prior: effects follow themes and factors, and depart from them by heavy-tailed amounts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rrjax.matched.priors.base import Hyper, Prior, Rows, normal_log_density
from rrjax.sampling.target import ByChain


class Scale(NamedTuple):
    """A scale is `floor + median * exp(spread * h)`, for a standard normal h."""

    floor: float
    median: float
    spread: float


# On the working scale. The floor under sigma is what keeps intervals honest: without one, weak data let the
# scale fall toward zero, and every interval with it.
SCALES = {"sigma": Scale(0.1, 0.03, 1.0), "tau": Scale(0.0, 0.2, 1.0), "omega": Scale(0.0, 0.1, 1.0)}
KAPPA_SHIFT = 1.0  # kappa is max_kappa * sigmoid(KAPPA_SHIFT + h)
LEAST_KAPPA = 0.01  # normal tails, with no division by zero
TAIL_BOUND = 2.5  # beyond this the tails turn normal, so that separable data still have a posterior mean


@dataclass(frozen=True)
class PartialFactor(Prior):
    """A departure is `B asinh(core sinh(kappa u) / (B kappa))`, where u is standard normal and B the bound.

    That is `core * u` near zero, and grows exponentially from there to the bound. The shared effects are
    those of the themes, N(0, omega^2), and then those of the factors, N(0, tau^2).

    Attributes:
        size: Multiplies every scale.
    """

    themes: int
    factors: int
    max_kappa: float
    size: float = 1.0

    def typical(self) -> dict[str, float]:
        used = {"sigma": True, "tau": self.factors, "omega": self.themes, "kappa": self.max_kappa}
        return {name: 0.0 for name in used if used[name]}

    def log_hyperprior(self, hyper: Hyper) -> ByChain:
        return -sum(value**2 for value in hyper.values()) / 2  # type: ignore[return-value]

    def scale(self, name: str, hyper: Hyper) -> ByChain:
        """For "sigma", this is the core."""
        floor, median, spread = SCALES[name]
        return self.size * (floor + median * jnp.exp(spread * hyper.get(name, hyper["sigma"])))

    def kappa(self, hyper: Hyper) -> ByChain:
        return LEAST_KAPPA + self.max_kappa * jax.nn.sigmoid(KAPPA_SHIFT + hyper.get("kappa", hyper["sigma"]))

    def scales(self, hyper: Hyper) -> dict[str, ByChain]:
        """About 95% of the departures lie within 2 sigma of zero, whatever kappa is."""
        kappa = self.kappa(hyper)
        found = {name: self.scale(name, hyper) for name in SCALES} | {"kappa": kappa}
        found["sigma"] *= jnp.sinh(2 * kappa) / (2 * kappa)
        return {name: found[name] for name in self.typical()}

    def log_density(self, departures: Rows, themes: Rows, hyper: Hyper) -> ByChain:
        kappa = self.kappa(hyper)
        gain = TAIL_BOUND * kappa / self.scale("sigma", hyper)
        undone, slope = arcsinh_of_sinh(departures / TAIL_BOUND, gain)
        heavy_tailed = jnp.sum(jnp.log(slope / kappa) - (undone / kappa) ** 2 / 2, axis=0)
        return heavy_tailed + normal_log_density(themes, self.normal_approximation(hyper)[1])

    def normal_approximation(self, hyper: Hyper) -> tuple[ByChain, Rows]:
        is_theme = np.arange(self.themes + self.factors)[:, None] < self.themes
        shared = jnp.where(is_theme, self.scale("omega", hyper), self.scale("tau", hyper))
        return jnp.log(self.scales(hyper)["sigma"]), jnp.log(shared)


def arcsinh_of_sinh(value: Array, gain: Array) -> tuple[Array, Array]:
    """arcsinh(gain sinh(value)), and its slope."""
    stretched = gain * jnp.sinh(value)
    return jnp.arcsinh(stretched), gain * jnp.cosh(value) * jax.lax.rsqrt(1 + stretched**2)
