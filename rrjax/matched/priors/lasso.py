"""The paper's lasso prior, with the local scales tau integrated out."""

from __future__ import annotations

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from rrjax.matched.priors.base import Hyper, Prior, Rows, Scales, even_chances, normal_log_density
from rrjax.matched.priors.ridge import gamma_quantiles, log_gamma_density
from rrjax.sampling.target import ByChain


@dataclass(frozen=True)
class Lasso(Prior):
    """Departures are Laplace(sigma / theta), and theme effects are N(0, sigma^2).

    1 / sigma^2 is Gamma(c1, rate c2), and theta^2 is Gamma(a, rate b).
    """

    c1: float
    c2: float
    a: float
    b: float

    def typical(self) -> dict[str, float]:
        return {"sigma": math.log(self.c2 / self.c1) / 2, "theta": math.log(self.a / self.b) / 2}

    def log_hyperprior(self, hyper: Hyper) -> ByChain:
        precision = log_gamma_density(-2 * hyper["sigma"], self.c1, self.c2)
        return precision + log_gamma_density(2 * hyper["theta"], self.a, self.b)

    def log_density(self, departures: Rows, themes: Rows, hyper: Hyper) -> ByChain:
        log_rate = hyper["theta"] - hyper["sigma"]
        laplace = len(departures) * log_rate - jnp.exp(log_rate) * jnp.abs(departures).sum(axis=0)
        return laplace + normal_log_density(themes, hyper["sigma"])

    def smoothed_log_density(self, departures: Rows, themes: Rows, hyper: Hyper, width: Rows) -> ByChain:
        # The absolute value, with a slope that passes from -1 to 1 in a straight line.
        fixed = jax.lax.stop_gradient(departures)
        rounded = jnp.abs(fixed) + jnp.clip(fixed / width, -1, 1) * (departures - fixed)
        return self.log_density(rounded, themes, hyper)

    def normal_approximation(self, hyper: Hyper) -> tuple[ByChain, ByChain]:
        return hyper["sigma"] - hyper["theta"] + math.log(2) / 2, hyper["sigma"]

    def likely_scales(self) -> Scales:
        precision = gamma_quantiles(self.c1, self.c2, even_chances(200))[:, None]
        return {"sigma": precision**-0.5, "theta": gamma_quantiles(self.a, self.b, even_chances(30)) ** 0.5}

    def share_within(self, limit: float, scales: Scales) -> np.ndarray:
        return -np.expm1(-limit * scales["theta"] / scales["sigma"])
