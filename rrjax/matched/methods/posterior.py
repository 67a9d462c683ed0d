"""What every Bayesian method shares: the precision that it promises, its samplers, and its summaries."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from importlib import import_module
from numbers import Real
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rrjax.core.method import Estimates
from rrjax.core.status import Status
from rrjax.errors import SettingsError
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.likelihood.many_points import sampling_dtype
from rrjax.matched.methods.base import MatchedMethod, Outputs
from rrjax.sampling.adaptive import Effort, Schedule
from rrjax.sampling.diagnostics import Precision, Sample, quantiles

CHAINS = 16
MAX_ESS = 1_000_000
MIN_RHAT = 1.0001


class Model(NamedTuple):
    """One data set's posterior, for each sampler. The quantities are the coefficients, `gamma`, then logs of
    the scales."""

    sample: Callable[[PRNGKeyArray, Schedule, Precision], Sample]
    program: Callable[[], None]
    themes: int
    scales: tuple[str, ...]
    status: Any = Status.OK  # of what had to be estimated first
    constants: dict[str, Array] | None = None  # kept with the draws


@dataclass(frozen=True, kw_only=True)
class BayesianMethod(MatchedMethod):
    """Settings that every Bayesian method has.

    Attributes:
        ess: the effective sample size that every coefficient, theme effect and scale must reach.
        rhat: the largest split R-hat that any of them may have.
        sampler: "auto" runs split HMC, for longer if need be, and then NUTS. "nuts" runs NUTS alone.
        level: the probability inside each equal-tailed interval.
        confounder_sd: the prior standard deviation of a confounder's effect, on the working scale.
    """

    ess: float = 1000
    rhat: float = 1.01
    sampler: Literal["auto", "nuts"] = "auto"
    level: float = 0.95
    confounder_sd: float = 2.5
    attempt: int = field(default=0, repr=False)

    sequential: ClassVar[bool] = True
    left_to_draws: ClassVar[tuple[str, ...]] = ("lower", "median", "upper")

    def __post_init__(self) -> None:
        if self.sampler not in ("auto", "nuts"):
            raise SettingsError(f"sampler={self.sampler!r} is not known. Use 'auto' or 'nuts'.")
        ranges = {"ess": (100, MAX_ESS), "rhat": (MIN_RHAT, 1.1), "level": (0.01, 0.999)}
        for setting in fields(self):
            value, (low, high) = getattr(self, setting.name), ranges.get(setting.name, (1e-6, 1e6))
            if setting.type == "float" and not (isinstance(value, Real) and low <= float(value) <= high):
                raise SettingsError(
                    f"{setting.name}={value!r} is out of range. Give a number from {low:g} to {high:g}."
                )

    def model(self, data: MatchedArrays) -> Model:
        raise NotImplementedError

    def schedule(self, data: MatchedArrays, draws: int, effort: Effort) -> Schedule:
        """The first round of split HMC, given how many independent draws each chain would need."""
        raise NotImplementedError

    def efforts(self) -> tuple[Effort, ...]:
        """What each attempt with split HMC spends. An accelerator runs a batch in lockstep, so there the fits
        that fall short are gathered first."""
        if jax.default_backend() == "cpu":
            return (Effort.CONTINUED, Effort.THOROUGH)
        return (Effort.ONCE, Effort.DOUBLED, Effort.THOROUGH)

    def retry(self) -> Self | None:
        if self.sampler == "nuts":
            return None
        last = self.attempt + 1 == len(self.efforts())
        return replace(self, sampler="nuts") if last else replace(self, attempt=self.attempt + 1)

    def workspace(self, data: MatchedArrays) -> int:
        size = data.n_terms + data.themes.shape[1] + 6
        rows = sum(group.working_cells for group in data.groups)
        draws = CHAINS * self.schedule(data, self._draws, Effort.ONCE).draws
        floats = 10 * draws * size + rows * (6 * size + 8 * CHAINS) + 30 * size**2
        return floats * np.dtype(sampling_dtype(data.groups)).itemsize

    @property
    def _draws(self) -> int:
        return 8 * math.ceil(max(3.2 * self.ess / CHAINS, 2 / (self.rhat - 1)) / 8 - 1e-6)

    @property
    def interval_kind(self) -> str:
        return "credible"

    def notes(self, values: Outputs) -> list[str]:
        return [
            f"{self.name}: effective sample size at least {values['ess'].min():,.0f}, "
            f"R-hat at most {values['rhat'].max():.3f}."
        ]

    def estimate(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        model, precision = self.model(data), Precision(self.ess, self.rhat)
        if self.sampler == "nuts":
            from rrjax.sampling.nuts import sample_nuts

            def observe(sites: dict[str, Array]) -> Array:
                scales = [jnp.log(sites[name]) for name in model.scales]
                return jnp.hstack([sites["coefficients"], sites.get("gamma", jnp.zeros(0)), *scales])

            sample = sample_nuts(key, model.program, observe, 5 * self._draws, precision)
        else:
            schedule = self.schedule(data, self._draws, self.efforts()[self.attempt])
            sample = model.sample(key, schedule, precision)
        status = jnp.where(precision.is_met(sample.diagnostics), Status.OK, Status.NOT_CONVERGED)
        status = jnp.where(model.status == Status.OK, status, model.status)
        return Estimates(status, self._summarise(sample, data.n_terms), _named(sample, data.n_terms, model))

    def _summarise(self, sample: Sample, terms: int) -> dict[str, Array]:
        draws = sample.draws[:terms].reshape(terms, -1)
        mean = draws.mean(axis=1)
        sd = jnp.sqrt(jnp.sum((draws - mean[:, None]) ** 2, axis=1) / (draws.shape[1] - 1))
        lower, median, upper = quantiles(draws, mean, sd, [(1 - self.level) / 2, 0.5, (1 + self.level) / 2])
        values = {
            "estimate": mean,
            "se": sd,
            "lower": lower,
            "upper": upper,
            "median": median,
            "p_positive": jnp.sum(draws > 0, axis=1, dtype=draws.dtype).astype("float64") / draws.shape[1],
            "ess": sample.diagnostics.ess[:terms],
            "rhat": sample.diagnostics.rhat[:terms],
        }
        return {name: value.astype("float64") for name, value in values.items()}


def lazy_program(name: str, *arguments: object) -> Callable[[], None]:
    """NumPyro is imported only if NUTS runs."""
    return lambda: getattr(import_module("rrjax.matched.programs"), name)(*arguments)


def _named(sample: Sample, terms: int, model: Model) -> dict[str, Array]:
    draws, scales_start = sample.draws.transpose(2, 1, 0), terms + model.themes
    named = {"coefficients": draws[..., :terms], **(model.constants or {})}
    if model.themes:
        named["gamma"] = draws[..., terms:scales_start]
    return named | {name: jnp.exp(draws[..., scales_start + i]) for i, name in enumerate(model.scales)}
