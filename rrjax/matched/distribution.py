"""The conditional likelihood as a NumPyro distribution, for priors of the user's own."""

from __future__ import annotations

from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from numpyro.distributions import Distribution, constraints

from rrjax.errors import DataError, SettingsError
from rrjax.matched.data.matched_data import MatchedData
from rrjax.matched.likelihood.conditional import Groups, log_likelihood

BISECTIONS = 40
MAX_ATTEMPTS = 20_000  # only stops predictors that are not finite from looping for ever


class _Study(NamedTuple):
    groups: Groups
    scale: Array
    x: Array
    offset: Array
    case: Array
    set_index: Array


class ConditionalLogistic(Distribution):
    """Which of the analysed rows are cases, given the number of cases in each set.

    Use it as `numpyro.sample("case", ConditionalLogistic(data, beta), obs=data.rows.case)`. It is exact for
    every kind of set, honours an offset, and can be sampled for predictive checks.

    Args:
        data: The study.
        coefficients: Log odds ratios for `data.terms`, per unit of the user's columns. For a prior on the
            working scale, pass `working_coefficients / data.scale`.
        validate_args: As for any NumPyro distribution.

    Raises:
        DataError: If the data are not matched, or there is not one coefficient for each term.
        SettingsError: If the data have counts, weights or clusters.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {"coefficients": constraints.real_vector}  # type: ignore[misc]
    support = constraints.independent(constraints.boolean, 1)
    pytree_data_fields = ("coefficients", "_study")
    pytree_aux_fields = ("_sets",)

    def __init__(
        self, data: MatchedData, coefficients: ArrayLike, *, validate_args: bool | None = None
    ) -> None:
        if not isinstance(data, MatchedData):
            raise DataError(f"ConditionalLogistic is for MatchedData, not {type(data).__name__}.")
        if data.has_counts or data.has_sampling_weights or data.has_clusters:
            raise SettingsError("ConditionalLogistic cannot honour set weights or clusters.")
        self.coefficients = jnp.asarray(coefficients)
        if self.coefficients.shape[-1:] != (len(data.terms),):
            raise DataError(
                f"The data have {len(data.terms)} terms (exposures, then confounders), but the coefficients "
                f"have shape {self.coefficients.shape}."
            )
        rows = data.rows
        parts = (data.arrays.groups, data.scale, rows.x, rows.offset, rows.case, rows.set_index)
        self._study, self._sets = _Study(*jax.tree.map(jnp.asarray, parts)), data.usage.sets
        super().__init__(self.coefficients.shape[:-1], rows.case.shape, validate_args=validate_args)

    def _by_set(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self._study.set_index, self._sets)

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        """The log probability of a choice of cases.

        Args:
            value: 1 for each case and 0 for each control, on the last axis.
            intermediates: Unused; part of NumPyro's interface.

        Returns:
            Minus infinity where a set has another number of cases than in the data.
        """
        study = self._study

        @partial(jnp.vectorize, signature="(terms),(rows)->()")
        def one(working: Array, case: Array) -> Array:
            # Every choice of cases shares the observed one's denominator.
            moved = case.astype(float) - study.case
            total = log_likelihood(study.groups, working) + moved @ study.x @ working + moved @ study.offset
            return jnp.where((self._by_set(moved) == 0).all(), total, -jnp.inf)

        with jax.default_matmul_precision("highest"):
            return one(self.coefficients * study.scale, value)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw each set's cases, as many as it has in the data.

        Args:
            key: A JAX key.
            sample_shape: The shape of the independent draws.

        Returns:
            1 for each case and 0 for each control, on the last axis.
        """
        assert key is not None
        shape = sample_shape + self.batch_shape
        working = self.coefficients * self._study.scale
        working = jnp.broadcast_to(working, shape + working.shape[-1:]).reshape(-1, working.shape[-1])
        drawn = jax.vmap(self._draw)(jax.random.split(key, len(working)), working)
        return drawn.reshape(shape + self.event_shape)

    def _draw(self, key: PRNGKeyArray, working: Array) -> Array:
        """Independent outcomes, drawn again in each set until it has its number of cases."""
        study, rows = self._study, self._study.set_index
        predictor, cases = study.x @ working + study.offset, self._by_set(study.case.astype(int))

        # A shift of a whole set changes no conditional chance; this one makes the right total likely.
        def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bounds[0] + bounds[1]) / 2
            too_many = self._by_set(jax.nn.sigmoid(predictor + middle[rows])) > cases
            return jnp.where(too_many, bounds[0], middle), jnp.where(too_many, middle, bounds[1])

        reach = jax.ops.segment_max(jnp.abs(predictor), rows, self._sets) + jnp.log(len(rows) + 1.0)
        shift, _ = jax.lax.fori_loop(0, BISECTIONS, halve, (-reach, reach))
        chance = jax.nn.sigmoid(predictor + shift[rows])

        def wrong(case: Array) -> Array:
            return self._by_set(case) != cases

        def redraw(state: tuple[Array, Array]) -> tuple[Array, Array]:
            attempt, case = state
            fresh = jax.random.bernoulli(jax.random.fold_in(key, attempt), chance).astype(int)
            return attempt + 1, jnp.where(wrong(case)[rows], fresh, case)

        def unfinished(state: tuple[Array, Array]) -> Array:
            attempt, case = state
            return wrong(case).any() & (attempt < MAX_ATTEMPTS)

        start = (jnp.zeros((), "int32"), jnp.zeros(len(rows), int))
        return jax.lax.while_loop(unfinished, redraw, start)[1]
