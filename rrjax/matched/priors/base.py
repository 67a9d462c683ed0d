"""The Prior interface, and the model that a prior is put on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rrjax.matched.likelihood.conditional import Groups
from rrjax.sampling.target import ByChain

Hyper = Mapping[str, ByChain]  # a prior's hyperparameters by name, each free to take any value
Scales = Mapping[str, np.ndarray]
Rows = Float[Array, "effects chain"]


class Prior(ABC):
    """A prior for effects on the working scale: beta = W gamma + departures. Make it a frozen dataclass.

    The last axis of every array runs over chains, and densities are up to a constant. Confounders are no
    part of it. Fit it with `rrjax.Bayes(prior=...)`.

    Attributes:
        is_normal: Whether departures and theme effects are normal with the one standard deviation that
            `normal_approximation` gives for both. The sampler then saves two matrix products.
    """

    is_normal: ClassVar[bool] = False

    @abstractmethod
    def typical(self) -> dict[str, float]:
        """A typical value of each hyperparameter, by name: one to three, the overall scale first."""

    @abstractmethod
    def log_hyperprior(self, hyper: Hyper) -> ByChain:
        """The log density of the hyperparameters. By default they are the logs of the scales."""

    @abstractmethod
    def log_density(self, departures: Rows, themes: Rows, hyper: Hyper) -> ByChain:
        """The log density of the departures and the theme effects, summed over their first axes.

        It must include every factor that depends on the hyperparameters.
        """

    @abstractmethod
    def normal_approximation(self, hyper: Hyper) -> tuple[ByChain, ByChain | Rows]:
        """The log standard deviations of normals that resemble the departures and the theme effects.

        A poor approximation costs time, and never accuracy.
        """

    def scales(self, hyper: Hyper) -> dict[str, ByChain]:
        """What users see of each hyperparameter, under its name, in `Fit.draws`."""
        return {name: jnp.exp(value) for name, value in hyper.items()}

    def smoothed_log_density(self, departures: Rows, themes: Rows, hyper: Hyper, width: Rows) -> ByChain:
        """`log_density` with any kink rounded over `width` of each departure. Only its gradient is used."""
        return self.log_density(departures, themes, hyper)

    def likely_scales(self) -> Scales | None:
        """In NumPy, equally likely values of `scales` before the data. A printed fit states its prior as a
        range of odds ratios if this and `share_within` are given."""
        return None

    def share_within(self, limit: float, scales: Scales) -> np.ndarray:
        """In NumPy, the chance that a departure is within `limit` of zero, for each value of the scales."""
        raise NotImplementedError("A prior that gives `likely_scales` must give `share_within` too.")

    def limit_of(self, share: float, scales: Scales) -> float:
        """The size that this share of the departures stay under, averaged over these values of the scales."""
        low, high = -30.0, 30.0
        for _ in range(40):
            middle = (low + high) / 2
            too_small = self.share_within(np.exp(middle), scales).mean() < share
            low, high = (middle, high) if too_small else (low, middle)
        return float(np.exp(high))


def even_chances(count: int) -> np.ndarray:
    """The middles of `count` equal parts of the interval from 0 to 1."""
    return (np.arange(count) + 0.5) / count


def normal_log_density(values: Rows, log_sd: ByChain | Rows | float) -> ByChain:
    """Of independent normals about zero, up to a constant."""
    return -jnp.sum((values * jnp.exp(-log_sd)) ** 2 / 2 + log_sd, axis=0)


class Model(NamedTuple):
    """One data set's regression, in which the exposures' effects are `centre + shared @ gamma + departures`.

    Its latent vector holds the departures, then gamma, then the confounders' effects.
    """

    groups: Groups
    shared: Float[Array, "exposures shared"]  # the themes, then any other directions
    themes: int
    centre: Float[Array, " exposures"]
    confounder_sd: float

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The lengths of the latent vector's three parts."""
        exposures, shared = self.shared.shape
        return exposures, shared, self.groups[0].x.shape[-1] - exposures

    @property
    def mixing(self) -> Float[Array, "terms latent"]:
        """The coefficients are `origin + mixing @ latent`."""
        exposures, _, confounders = self.sizes
        identity = np.eye(exposures + confounders)
        shared = jnp.pad(self.shared, [(0, confounders), (0, 0)])
        return jnp.hstack([identity[:, :exposures], shared, identity[:, exposures:]])

    @property
    def origin(self) -> Float[Array, " terms"]:
        return jnp.pad(self.centre, (0, self.sizes[2]))

    def split(self, latent: Array) -> tuple[Array, Array, Array]:
        exposures, shared, _ = self.sizes
        return latent[:exposures], latent[exposures : exposures + shared], latent[exposures + shared :]

    def log_sds(self, prior: Prior, hyper: Hyper) -> Float[Array, "latent chain"]:
        """The prior's normal approximation, for each latent coordinate."""
        parts = (*prior.normal_approximation(hyper), np.log(self.confounder_sd))
        chains = next(iter(hyper.values()))
        spread = [
            jnp.broadcast_to(part, (size, len(chains))) for part, size in zip(parts, self.sizes, strict=True)
        ]
        return jnp.vstack(spread).astype(chains.dtype)

    def log_prior(self, prior: Prior, latent: Array, hyper: Hyper, width: Array | None = None) -> ByChain:
        """Of the latent vector and the hyperparameters. With a `width`, the prior's kinks are rounded."""
        departures, shared, confounders = self.split(latent)
        if width is None:
            shrunk = prior.log_density(departures, shared, hyper)
        else:
            shrunk = prior.smoothed_log_density(departures, shared, hyper, width)
        return (
            shrunk
            + prior.log_hyperprior(hyper)
            - jnp.sum((confounders / self.confounder_sd) ** 2, axis=0) / 2
        )


def reported_scales(prior: Prior, hyper: Hyper) -> list[ByChain]:
    scales = prior.scales(hyper)
    return [scales[name] for name in prior.typical()]


def named(prior: Prior, hyper: Float[Array, "hyper chain"]) -> Hyper:
    return {name: hyper[row] for row, name in enumerate(prior.typical())}
