"""The default prior: effects follow themes and factors, and depart from them by heavy-tailed amounts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.special import erf, expit, ndtri

from rrjax.matched.priors.base import Hyper, Prior, Rows, Scales, even_chances, normal_log_density
from rrjax.sampling.target import ByChain


class Scale(NamedTuple):
    """A scale is `floor + median * exp(spread * h)`, for a standard normal h."""

    floor: float
    median: float
    spread: float


# On the working scale. The floor under sigma is what keeps intervals honest: without one, weak data let the
# scale fall toward zero, and every interval with it.
SCALES = {"sigma": Scale(0.07, 0.01, 1.0), "tau": Scale(0.0, 0.05, 0.7), "omega": Scale(0.005, 0.005, 1.0)}
KAPPA_SHIFT = 2.2  # kappa is max_kappa * sigmoid(KAPPA_SHIFT + h)
LEAST_KAPPA = 0.01  # normal tails, with no division by zero
BOUND = 0.4  # beyond this the tails turn normal, so that separable data still have a posterior mean
STRAIGHT_FROM = 25.0  # where arcsinh_of_sinh is straight to rounding error, and before float32 overflows


@dataclass(frozen=True)
class PartialFactor(Prior):
    """A departure is `B asinh(core sinh(kappa u) / (B kappa))`, where u is standard normal and B the bound.

    That is `core * u` near zero, and grows exponentially from there to the bound. A theme's effect is the
    same with a core of its own. The shared effects are the themes', and then the factors', N(0, tau^2).

    Attributes:
        size: Multiplies every scale.
    """

    themes: int
    factors: int
    max_kappa: float
    size: float = 1.0

    @property
    def bound(self) -> float:
        return self.size * BOUND

    def typical(self) -> dict[str, float]:
        used = {"sigma": True, "tau": self.factors, "omega": self.themes, "kappa": self.max_kappa}
        return {name: 0.0 for name in used if used[name]}

    def log_hyperprior(self, hyper: Hyper) -> ByChain:
        return -sum(value**2 for value in hyper.values()) / 2  # type: ignore[return-value]

    def scale(self, name: str, hyper: Hyper) -> ByChain:
        """For "sigma" and "omega", this is the core."""
        floor, median, spread = SCALES[name]
        return self.size * (floor + median * jnp.exp(spread * hyper.get(name, hyper["sigma"])))

    def kappa(self, hyper: Hyper) -> ByChain:
        return LEAST_KAPPA + self.max_kappa * jax.nn.sigmoid(KAPPA_SHIFT + hyper.get("kappa", hyper["sigma"]))

    def effect(self, name: str, normal: Array | float, hyper: Hyper) -> Array:
        """The departure ("sigma") or the theme effect ("omega") that a standard normal variable maps to."""
        kappa = self.kappa(hyper)
        return self.bound * arcsinh_of_sinh(kappa * normal, self.scale(name, hyper) / (self.bound * kappa))[0]

    def scales(self, hyper: Hyper) -> dict[str, ByChain]:
        """Whatever kappa is, about 95% of departures are within 2 sigma of zero, and of themes 2 omega."""
        found = {name: self.effect(name, 2.0, hyper) / 2 for name in ("sigma", "omega")}
        found |= {"tau": self.scale("tau", hyper), "kappa": self.kappa(hyper)}
        return {name: found[name] for name in self.typical()}

    def log_density(self, departures: Rows, themes: Rows, hyper: Hyper) -> ByChain:
        kappa, total = (
            self.kappa(hyper),
            normal_log_density(themes[self.themes :], jnp.log(self.scale("tau", hyper))),
        )
        for name, effects in [("sigma", departures), ("omega", themes[: self.themes])][
            : 2 if self.themes else 1
        ]:
            undone, slope = arcsinh_of_sinh(
                effects / self.bound, self.bound * kappa / self.scale(name, hyper)
            )
            total += jnp.sum(jnp.log(slope / kappa) - (undone / kappa) ** 2 / 2, axis=0)
        return total

    def normal_approximation(self, hyper: Hyper) -> tuple[ByChain, Rows]:
        sigma, omega = (self.effect(name, 2.0, hyper) / 2 for name in ("sigma", "omega"))
        is_theme = np.arange(self.themes + self.factors)[:, None] < self.themes
        return jnp.log(sigma), jnp.log(jnp.where(is_theme, omega, self.scale("tau", hyper)))

    def likely_scales(self) -> Scales:
        normal, (floor, median, spread) = ndtri(even_chances(60)), SCALES["sigma"]
        core = (floor + median * np.exp(spread * normal))[:, None]
        kappa = LEAST_KAPPA + self.max_kappa * expit(KAPPA_SHIFT + normal)
        return {
            "sigma": self.bound * np.arcsinh(core * np.sinh(2 * kappa) / (BOUND * kappa)) / 2,
            "kappa": kappa,
        }

    def share_within(self, limit: float, scales: Scales) -> np.ndarray:
        kappa = scales.get("kappa", LEAST_KAPPA)
        at_limit, at_two = (
            np.sinh(np.minimum(size / self.bound, 300)) for size in (limit, 2 * scales["sigma"])
        )
        return erf(np.arcsinh(np.sinh(2 * kappa) * at_limit / at_two) / kappa / np.sqrt(2))


def arcsinh_of_sinh(value: Array, gain: Array) -> tuple[Array, Array]:
    """arcsinh(gain sinh(value)), and its slope."""
    inner = jnp.clip(value, -STRAIGHT_FROM, STRAIGHT_FROM)
    stretched = gain * jnp.sinh(inner)
    return jnp.arcsinh(stretched) + (value - inner), gain * jnp.cosh(inner) * jax.lax.rsqrt(1 + stretched**2)
