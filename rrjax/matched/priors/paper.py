"""The paper's priors, with the local scales tau integrated out.

The latent vector holds each exposure's departure from its centre, then the theme effects, then the
confounders' effects. `hyper` holds logs of scales, the first being the departures' standard deviation.
Densities are up to a constant, and the last axis runs over chains or grid points.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Latent = Float[Array, "latent chain"]
Hyper = Float[Array, "hyper chain"]


class Blocks(NamedTuple):
    """How long each part of the latent vector is."""

    exposures: int
    themes: int
    confounders: int

    def split(self, latent: Any) -> tuple[Any, Any, Any]:
        shrunk = self.exposures + self.themes
        return latent[: self.exposures], latent[self.exposures : shrunk], latent[shrunk:]

    def choose(self, exposure: Any, theme: Any, confounder: Any) -> Array:
        """A column with one of three values for each latent coordinate."""
        block = np.repeat(range(3), self)[:, None]
        return jnp.where(block == 0, exposure, jnp.where(block == 1, theme, confounder))


@dataclass(frozen=True)
class Ridge:
    """Departures and theme effects are N(0, sigma^2), and 1 / sigma^2 is Gamma(c1, rate c2)."""

    blocks: Blocks
    c1: float
    c2: float
    confounder_sd: float

    def start(self) -> np.ndarray:
        return np.array([math.log(self.c2 / self.c1) / 2])

    def scales(self, hyper: Hyper) -> dict[str, Array]:
        """The logs of the scales that users see."""
        return {"sigma": hyper[0]}

    def log_hyperprior(self, hyper: Hyper) -> Array:
        return _log_gamma_density(-2 * self.scales(hyper)["sigma"], self.c1, self.c2)

    def log_sd(self, hyper: Hyper) -> Latent:
        return self.blocks.choose(hyper[0], self.scales(hyper)["sigma"], math.log(self.confounder_sd))


@dataclass(frozen=True)
class Lasso(Ridge):
    """Departures are Laplace(sigma / theta), and theta^2 is Gamma(a, rate b). `hyper[1]` is log theta."""

    a: float
    b: float

    def start(self) -> np.ndarray:
        log_theta = math.log(self.a / self.b) / 2
        return np.array([super().start()[0] - log_theta + math.log(2) / 2, log_theta])

    def scales(self, hyper: Hyper) -> dict[str, Array]:
        return {"sigma": hyper[0] + hyper[1] - math.log(2) / 2, "theta": hyper[1]}

    def log_hyperprior(self, hyper: Hyper) -> Array:
        return super().log_hyperprior(hyper) + _log_gamma_density(2 * hyper[1], self.a, self.b)

    def log_densities(self, latent: Latent, hyper: Hyper, blur: Array) -> Latent:
        """`blur` is how far a step moves each coordinate. It smooths the gradient, never the density."""
        laplace = math.sqrt(2) * jnp.exp(-hyper[0]) * _blurred_absolute(latent, blur)
        normal = latent**2 / 2
        theme = normal * jnp.exp(-2 * self.scales(hyper)["sigma"])
        return -self.blocks.choose(laplace, theme, normal / self.confounder_sd**2) - self.log_sd(hyper)


def _log_gamma_density(log_value: Array, shape: float, rate: float) -> Array:
    """The density of a gamma variable's log, centred at its mode so that float32 holds for any shape."""
    from_mode = log_value - math.log(shape / rate)
    return shape * (from_mode - jnp.expm1(from_mode))


@jax.custom_jvp
def _blurred_absolute(value: Array, blur: Array) -> Array:
    return jnp.abs(value)


@_blurred_absolute.defjvp
def _blurred_absolute_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    value, blur = primals
    return jnp.abs(value), jnp.clip(value * (1 / blur), -1, 1) * tangents[0]
