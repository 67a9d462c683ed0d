"""The paper's ridge prior."""

from __future__ import annotations

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from scipy.special import erf, gammaincinv

from rrjax.matched.priors.base import Hyper, Prior, Rows, Scales, even_chances, normal_log_density
from rrjax.sampling.target import ByChain


@dataclass(frozen=True)
class Ridge(Prior):
    """Departures and theme effects are N(0, sigma^2), and 1 / sigma^2 is Gamma(c1, rate c2)."""

    c1: float
    c2: float

    is_normal = True

    def typical(self) -> dict[str, float]:
        return {"sigma": math.log(self.c2 / self.c1) / 2}

    def log_hyperprior(self, hyper: Hyper) -> ByChain:
        return log_gamma_density(-2 * hyper["sigma"], self.c1, self.c2)

    def log_density(self, departures: Rows, themes: Rows, hyper: Hyper) -> ByChain:
        return normal_log_density(departures, hyper["sigma"]) + normal_log_density(themes, hyper["sigma"])

    def normal_approximation(self, hyper: Hyper) -> tuple[ByChain, ByChain]:
        return hyper["sigma"], hyper["sigma"]

    def likely_scales(self) -> Scales:
        return {"sigma": gamma_quantiles(self.c1, self.c2, even_chances(4000)) ** -0.5}

    def share_within(self, limit: float, scales: Scales) -> np.ndarray:
        return erf(limit / scales["sigma"] / math.sqrt(2))


def gamma_quantiles(shape: float, rate: float, chances: np.ndarray) -> np.ndarray:
    return np.maximum(gammaincinv(shape, chances) / rate, np.finfo(float).tiny)


def log_gamma_density(log_value: ByChain, shape: float, rate: float) -> ByChain:
    """The density of a gamma variable's log, centred at its mode so that float32 holds for any shape."""
    from_mode = log_value - math.log(shape / rate)
    return shape * (from_mode - jnp.expm1(from_mode))
