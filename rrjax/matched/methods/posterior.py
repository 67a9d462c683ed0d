"""What every Bayesian method shares: the precision that it promises, its samplers, and its summaries."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from rrjax.core import checks
from rrjax.core.devices import on_cpu
from rrjax.core.method import Estimates, Method
from rrjax.core.status import Status
from rrjax.errors import SettingsError
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.likelihood.many_points import sampling_dtype, with_small_counts
from rrjax.matched.likelihood.unmatched import with_flat_intercept
from rrjax.matched.methods.base import MatchedMethod, Outputs
from rrjax.matched.priors.base import Model, Prior
from rrjax.matched.priors.description import describe
from rrjax.matched.priors.native import HANDLERS, has_likelihood
from rrjax.matched.priors.non_centred import NonCentredPosterior
from rrjax.matched.priors.standard import StandardPosterior
from rrjax.sampling import native, rounds
from rrjax.sampling.diagnostics import Precision, Sample
from rrjax.sampling.rounds import Effort, Schedule
from rrjax.sampling.summaries import summarise
from rrjax.sampling.target import Target

if TYPE_CHECKING:
    from rrjax.sampling.kernels import Kernel

CHAINS = 16
MAX_KEPT_VALUES = 50_000_000  # draws of all quantities in one fit, which then needs about 2 GB
BRIEF_TERMS = 100
SAMPLERS = ("split HMC (native loop)", "split HMC (JAX)", "NUTS", "the given kernel")


class Problem(NamedTuple):
    """One data set's posterior."""

    model: Model
    prior: Prior
    status: ArrayLike = Status.OK  # of what had to be estimated first
    constants: Mapping[str, Array] = MappingProxyType({})  # kept with the draws


@dataclass(frozen=True, kw_only=True)
class BayesianMethod(MatchedMethod):
    """Settings that every Bayesian method has.

    Attributes:
        ess: The bulk and tail effective sample size that each coefficient, theme effect and scale needs.
        rhat: The largest rank-normalised R-hat that any of them may have.
        sampler: "auto" runs split HMC, for longer if need be, and then NUTS. "nuts" runs NumPyro's NUTS
            alone. A BlackJAX `Kernel`, such as `blackjax.hmc`, runs on the standardised posterior.
        level: The probability inside each equal-tailed interval.
        confounder_sd: The prior standard deviation of a confounder's effect, on the working scale.

    Raises:
        SettingsError: If a setting is out of range.
    """

    ess: float = 1000
    rhat: float = 1.01
    sampler: Literal["auto", "nuts"] | Kernel = "auto"
    level: float = 0.95
    confounder_sd: float = 2.5

    sequential: ClassVar[bool] = True
    left_to_draws: ClassVar[tuple[str, ...]] = ("estimate", "se", "lower", "median", "upper", "p_positive")
    takes_counts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        checks.number("ess", self.ess, 100, 1_000_000)
        checks.number("rhat", self.rhat, 1.0001, 1.1)
        checks.number("level", self.level, 0.01, 0.999)
        self._check_positive("confounder_sd")
        if callable(self.sampler):
            from rrjax.sampling.kernels import as_function

            object.__setattr__(self, "sampler", as_function(self.sampler))
        elif self.sampler not in ("auto", "nuts"):
            raise SettingsError(f"sampler must be 'auto', 'nuts' or a BlackJAX kernel, not {self.sampler!r}.")

    def _check_positive(self, *names: str) -> None:
        for name in names:
            checks.number(name, getattr(self, name), 1e-6, 1e6)

    @abstractmethod
    def make_prior(self) -> Prior:
        """The prior that these settings stand for."""

    def problem(self, data: MatchedArrays) -> Problem:
        """The regression and the prior for one data set."""
        centre = jnp.zeros(data.n_exposures)
        model = Model(data.groups, data.themes, data.themes.shape[1], centre, self.confounder_sd)
        return Problem(model, self.make_prior())

    def standardised(self, problem: Problem, effort: Effort) -> Target:
        """The posterior in coordinates that make it nearly a standard normal."""
        return StandardPosterior(problem.model, problem.prior)

    def schedule(self, data: MatchedArrays, draws: int, effort: Effort) -> Schedule:
        """The first round of split HMC, given how many nearly independent draws each chain would need.

        These figures suit a prior that is not normal. They were tuned for the lasso, on the paper's design.
        """
        return Schedule(CHAINS, 2 * draws, steps_for(data, at_twenty=2, growth=0.35), 1, 1.62, effort)

    def efforts(self) -> tuple[Effort, ...]:
        """What each attempt with split HMC spends.

        An accelerator runs a batch in lockstep, so there the fits that fall short are gathered first.
        """
        first = (rounds.CONTINUED,) if on_cpu() else (rounds.ONCE, rounds.DOUBLED)
        return (*first, rounds.THOROUGH)

    def prepared(self, data: MatchedArrays) -> MatchedArrays:
        return data._replace(groups=with_small_counts(data.groups))

    def runs_briefly(self, data: MatchedArrays) -> bool:
        """With the native loop, XLA is left only the set-up."""
        natively = (
            self.sampler == "auto" and type(self.make_prior()) in HANDLERS and has_likelihood(data.groups)
        )
        return natively and native.serves(sampling_dtype(data.groups)) and data.n_terms < BRIEF_TERMS

    def estimate(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        return self.attempt(key, data, self._attempts()[0])

    def retry(self) -> Method | None:
        return _Retry(self, 0).retry()

    def _attempts(self) -> tuple[Effort | None, ...]:
        """None stands for NUTS."""
        if self.sampler == "auto":
            return (*self.efforts(), None)
        return (None,) if self.sampler == "nuts" else (rounds.THOROUGH,)

    def attempt(self, key: PRNGKeyArray, data: MatchedArrays, effort: Effort | None) -> Estimates:
        """Sample with this effort, or with NUTS for None."""
        data, stretch = with_flat_intercept(data, self.confounder_sd)
        problem, precision = self.problem(data), Precision(self.ess, self.rhat)
        if effort is None:
            from rrjax.sampling import nuts

            target: Target = NonCentredPosterior(problem.model, problem.prior)
            sampler, sample = (
                "NUTS",
                nuts.sample_nuts(key, target, nuts.draws_for(CHAINS * self._draws), precision),
            )
        else:
            target = self.standardised(problem, effort)
            sampler, runner, effort = self._plan(target, effort)
            sample = rounds.sample(key, target, runner, self.schedule(data, self._draws, effort), precision)
        if stretch != 1:
            sample = sample._replace(draws=sample.draws.at[data.n_terms - 1].multiply(stretch))
        status = jnp.where(precision.shortfall(sample.diagnostics) <= 1, Status.OK, Status.NOT_CONVERGED)
        status = jnp.where(problem.status == Status.OK, status, problem.status)
        kept = _by_name(sample, problem) | {"sampler": jnp.int32(SAMPLERS.index(sampler))}
        return Estimates(status, self._summarise(sample, data.n_terms), kept)

    def _plan(self, target: Target, effort: Effort) -> tuple[str, rounds.Runner, Effort]:
        """The sampler's name, what runs a round of it, and the effort to spend."""
        if self.sampler == "auto" and native.serves(target.dtype) and (form := target.native()):
            effort = rounds.ADAPTING if effort is rounds.CONTINUED else effort
            return "split HMC (native loop)", partial(rounds.run_natively, form), effort
        from rrjax.sampling import kernels  # BlackJAX is slow to import

        if callable(self.sampler):
            return "the given kernel", partial(kernels.run_kernel, self.sampler), effort
        return "split HMC (JAX)", kernels.run_split_hmc, effort

    @property
    def _draws(self) -> int:
        """For each chain, in eights.

        A draw's square is worth about a third of an independent one. R-hat exceeds 1 by about 1 / draws for
        each such dependence, so half of its allowance is kept for chance.
        """
        return 8 * math.ceil(max(3.2 * self.ess / CHAINS, 2 / (self.rhat - 1)) / 8 - 1e-6)

    def _kept_values(self, data: MatchedArrays) -> int:
        return (
            CHAINS
            * self.schedule(data, self._draws, rounds.ONCE).draws
            * (sum(data.themes.shape) + data.n_confounders + 4)
        )

    def check(self, data: MatchedArrays) -> None:
        super().check(data)
        if (excess := self._kept_values(data) / MAX_KEPT_VALUES) > 1:
            raise SettingsError(
                f"ess={self.ess:,g} and rhat={self.rhat:g} with {data.n_terms:,} terms would keep "
                f"{excess * MAX_KEPT_VALUES:,.0f} values; the limit is {MAX_KEPT_VALUES:,}. Ask for "
                f"{math.ceil(excess)} times less precision."
            )

    @property
    def interval_kind(self) -> str:
        return "credible"

    def notes(self, values: Outputs) -> list[str]:
        return [
            f"{self.name}: effective sample size at least {values['ess'].min():,.0f}, "
            f"R-hat at most {values['rhat'].max():.3f}, by {SAMPLERS[values['sampler']]}.",
            f"{self.name}: {describe(self.make_prior(), values)}",
        ]

    def _summarise(self, sample: Sample, terms: int) -> dict[str, Array]:
        draws = sample.draws[:terms].reshape(terms, -1)
        found = summarise(draws, [(1 - self.level) / 2, 0.5, (1 + self.level) / 2])
        values = {
            "estimate": found.mean,
            "se": found.sd,
            **dict(zip(["lower", "median", "upper"], found.quantiles, strict=True)),
            "p_positive": found.positive.astype("float64") / draws.shape[1],
            "ess": sample.diagnostics.ess[:terms],
            "rhat": sample.diagnostics.rhat[:terms],
        }
        return {name: value.astype("float64") for name, value in values.items()}


@dataclass(frozen=True)
class _Retry(Method):
    """One of a method's later attempts."""

    method: BayesianMethod
    number: int

    sequential: ClassVar[bool] = True
    left_to_draws: ClassVar[tuple[str, ...]] = BayesianMethod.left_to_draws

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.method.name)

    def __call__(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        return self.method.attempt(key, data, self.method._attempts()[self.number])

    def retry(self) -> Method | None:
        return (
            _Retry(self.method, self.number + 1) if self.number + 1 < len(self.method._attempts()) else None
        )


def steps_for(data: MatchedArrays, at_twenty: int, growth: float) -> int:
    """A trajectory's error adds up over the coordinates, so more exposures than twenty need finer steps."""
    return max(at_twenty, round(at_twenty * math.pow(data.n_exposures / 20, growth)))


def _by_name(sample: Sample, problem: Problem) -> dict[str, Array]:
    draws, terms, themes = sample.draws.transpose(2, 1, 0), len(problem.model.origin), problem.model.themes
    named = {"coefficients": draws[..., :terms], **problem.constants}
    if themes:
        named["gamma"] = draws[..., terms : terms + themes]
    return named | {
        name: draws[..., terms + themes + row] for row, name in enumerate(problem.prior.typical())
    }
