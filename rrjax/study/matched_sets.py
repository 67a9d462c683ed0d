"""The parts of a matched design, in pure JAX: choosing the cases, and making the arrays that methods take."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from rrjax.errors import SettingsError
from rrjax.matched.data.scaling import SAME_SIZE
from rrjax.matched.likelihood.base import Likelihood
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.likelihood.differences import ABSENT
from rrjax.matched.likelihood.many_cases import ManyCases
from rrjax.matched.likelihood.one_case import OneCase
from rrjax.matched.likelihood.pairs import Pairs

if TYPE_CHECKING:
    import pandas as pd

Members = Float[Array, "sets members terms"]


def split_key(key: PRNGKeyArray, count: int) -> PRNGKeyArray:
    """Philox keys, whose random numbers compile several times sooner than Threefry's."""
    return jax.random.split(jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl="philox4x32"), count)


def draw(sampler: Callable[..., Array], key: PRNGKeyArray, *shape: int) -> Array:
    """Single-precision random numbers, drawn flat because that compiles sooner on a CPU."""
    return sampler(key, (math.prod(shape),), "float32").reshape(shape)


def choose_case(key: PRNGKeyArray, log_odds: Float[Array, "sets members"]) -> Int[Array, " sets"]:
    """Each set's one case, drawn as the conditional logistic model has it. -inf marks an absent member."""
    return jnp.argmax(log_odds + draw(jax.random.gumbel, key, *log_odds.shape), axis=1)


def choose_cases(
    key: PRNGKeyArray, log_odds: Float[Array, "sets members"], cases: Int[Array, " sets"], most: int
) -> Bool[Array, "sets members"]:
    """A subset of each set, of a given size up to `most`, with chance proportional to its product of odds."""

    def one_set(log_odds: Array, count: Array, uniforms: Array) -> Array:
        def add_member(later: Array, own: Array) -> tuple[Array, Array]:
            """`later[k]` is the log of the summed odds of the subsets of size k among the later members."""
            with_member = own + jnp.concatenate([jnp.array([-jnp.inf]), later[:-1]])
            total = jnp.logaddexp(later, with_member)
            return total, jnp.where(with_member > -jnp.inf, jnp.exp(with_member - total), 0)

        def decide(needed: Array, member: tuple[Array, Array]) -> tuple[Array, Array]:
            chosen = member[1] < member[0][needed]
            return needed - chosen, chosen

        nobody = jnp.where(jnp.arange(most + 1) == 0, 0.0, -jnp.inf).astype(log_odds.dtype)
        _, chances = jax.lax.scan(add_member, nobody, log_odds, reverse=True)
        return jax.lax.scan(decide, count, (chances, uniforms))[1]

    return jax.vmap(one_set)(log_odds, cases, draw(jax.random.uniform, key, *log_odds.shape))


def working_unit(x: Members) -> Float[Array, " terms"]:
    """What `scale="auto"` divides each column by: a binary column's step, or twice the within-set SD."""
    low, high = x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True)
    spans = high - low
    largest = spans.max(axis=(0, 1))
    slack = SAME_SIZE * largest
    one_step = ((spans == 0) | (largest - spans <= slack)) & (jnp.minimum(x - low, high - x) <= slack)
    spread = 2 * jnp.sqrt(x.var(axis=1, ddof=1).mean(axis=0))
    return jnp.where(largest == 0, 1, jnp.where(one_step.all(axis=(0, 1)), largest, spread))


def matched_arrays(
    x: Members,
    case: Int[Array, " sets"] | Bool[Array, "sets members"],
    themes: Float[ArrayLike, "exposures themes"] | None = None,
    *,
    present: Bool[Array, "sets members"] | None = None,
    offset: Float[Array, "sets members"] | None = None,
) -> MatchedArrays:
    """What the matched methods take. `x` should be on the working scale: see `working_unit`.

    Args:
        x: Every member's exposures, then confounders.
        case: The place of each set's one case, or a mask of its cases.
        themes: W, with a row for each exposure. By default every column is an exposure, in no theme.
        present: The members who exist, where sets differ in size.
        offset: Added to each member's log odds.
    """
    x, case = jnp.asarray(x, float), jnp.asarray(case)
    if x.ndim != 3 or x.shape[1] < 2 or case.shape not in (x.shape[:1], x.shape[:2]):
        raise SettingsError(
            f"x must have shape (sets, members, terms) with at least 2 members, and case (sets,) or "
            f"(sets, members); these have {x.shape} and {case.shape}."
        )
    present = jnp.ones(x.shape[:2], bool) if present is None else present
    offset = jnp.zeros(x.shape[:2]) if offset is None else offset
    if case.ndim == 1:
        group = _one_case(x, case.astype(int), present, offset)
    else:
        group = ManyCases(
            _centred(x, present), _centred(offset[..., None], present)[..., 0], case != 0, present
        )
    return MatchedArrays(
        (group,), jnp.zeros((x.shape[2], 0)) if themes is None else jnp.asarray(themes, float)
    )


def _one_case(x: Members, case: Array, present: Array, offset: Array) -> Likelihood:
    sets, places = jnp.arange(len(x)), jnp.arange(x.shape[1] - 1)[:, None]
    controls = places + (places >= case)
    exists = present[sets, controls]
    differences = (x[sets, case] - x[sets, controls]) * exists[..., None]
    margins = jnp.where(exists, offset[sets, case] - offset[sets, controls], ABSENT)
    return Pairs(differences[0], margins[0]) if len(places) == 1 else OneCase(differences, margins)


def _centred(values: Members, present: Array) -> Members:
    shifted = (values - values[:, :1]) * present[..., None]  # exactly zero for a column constant in a set
    mean = shifted.sum(axis=1, keepdims=True) / present.sum(axis=1)[:, None, None]
    return (shifted - mean) * present[..., None]


def matched_frame(x: Any, case: Any, terms: Sequence[str], present: Any = None) -> pd.DataFrame:
    """A row for each member, with the columns `set`, `case` and the terms."""
    import pandas as pd

    x, case = np.asarray(x), np.asarray(case)
    sets, places = np.nonzero(np.ones(x.shape[:2], bool) if present is None else np.asarray(present))
    is_case = case[sets] == places if case.ndim == 1 else case[sets, places]
    people = pd.DataFrame({"set": sets, "case": is_case.astype(int)})
    return pd.concat([people, pd.DataFrame(x[sets, places], columns=list(terms))], axis=1)


def check_count(design: Any, name: str, least: int) -> None:
    value = getattr(design, name)
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise SettingsError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    object.__setattr__(design, name, int(value))


def check_number(design: Any, name: str, low: float = -math.inf, high: float = math.inf) -> None:
    """The bounds are not allowed values."""
    value = getattr(design, name)
    if not isinstance(value, Real) or isinstance(value, bool) or not low < float(value) < high:
        bounds = f" above {low:g}" * math.isfinite(low) + f" and below {high:g}" * math.isfinite(high)
        raise SettingsError(f"{name} must be a finite number{bounds}, not {value!r}.")
    object.__setattr__(design, name, float(value))
