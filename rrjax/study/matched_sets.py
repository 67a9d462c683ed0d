"""The parts of a matched design, in pure JAX: choosing the cases, and making the arrays that methods take."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from rrjax.core.checks import whole_number
from rrjax.errors import SettingsError
from rrjax.matched.data.packing import group_of_sets
from rrjax.matched.data.wild_values import working_unit as working_unit
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.study.engine.design import assign
from rrjax.study.engine.python.data_sets import Frames

Members = Float[Array, "sets members terms"]


def split_key(key: PRNGKeyArray, count: int) -> PRNGKeyArray:
    """Philox keys, whose random numbers compile several times sooner than Threefry's."""
    return jax.random.split(jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl="philox4x32"), count)


def draw(sampler: Callable[..., Array], key: PRNGKeyArray, *shape: int) -> Array:
    """Single-precision random numbers, drawn flat because that compiles sooner on a CPU."""
    return sampler(key, (math.prod(shape),), "float32").reshape(shape)


def choose_case(key: PRNGKeyArray, log_odds: Float[Array, "sets members"]) -> Int[Array, " sets"]:
    """Draw each set's one case, as the conditional logistic model has it.

    Args:
        key: The source of the random numbers.
        log_odds: Each member's log odds, with -inf for one who is absent.

    Returns:
        The case's place in each set.
    """
    return jnp.argmax(log_odds + draw(jax.random.gumbel, key, *log_odds.shape), axis=1)


def choose_cases(
    key: PRNGKeyArray, log_odds: Float[Array, "sets members"], cases: Int[Array, " sets"], most: int
) -> Bool[Array, "sets members"]:
    """Draw several cases in each set. A subset's chance is proportional to the product of its odds.

    Args:
        key: The source of the random numbers.
        log_odds: Each member's log odds, with -inf for one who is absent.
        cases: The number of cases in each set.
        most: A constant that no set's number of cases exceeds.

    Returns:
        A mask of the cases.
    """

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


def matched_arrays(
    x: Members,
    case: Int[Array, " sets"] | Bool[Array, "sets members"],
    themes: Float[ArrayLike, "exposures themes"] | None = None,
    *,
    present: Bool[Array, "sets members"] | None = None,
    offset: Float[Array, "sets members"] | None = None,
) -> MatchedArrays:
    """Make the arrays that the matched methods take.

    Args:
        x: Every member's exposures, then confounders, on the working scale: see `working_unit`.
        case: The place of each set's one case, or a mask of its cases.
        themes: W, with a row for each exposure. By default every column is an exposure, in no theme.
        present: The members who exist, where sets differ in size.
        offset: Added to each member's log odds.

    Returns:
        The data for a design to return.

    Raises:
        SettingsError: If the shapes do not agree.
    """
    x, case = jnp.asarray(x, float), jnp.asarray(case)
    if x.ndim != 3 or x.shape[1] < 2 or case.shape not in (x.shape[:1], x.shape[:2]):
        raise SettingsError(
            f"x must have shape (sets, members, terms) with at least 2 members, and case (sets,) or "
            f"(sets, members); these have {x.shape} and {case.shape}."
        )
    present = jnp.ones(x.shape[:2], bool) if present is None else jnp.asarray(present)
    offset = jnp.zeros(x.shape[:2]) if offset is None else jnp.asarray(offset)
    return MatchedArrays(
        (group_of_sets(x, case.astype(int), present, offset),), checked_themes(themes, x.shape[2])
    )


def checked_themes(themes: Float[ArrayLike, "exposures themes"] | None, terms: int) -> Array:
    matrix = jnp.zeros((terms, 0)) if themes is None else jnp.asarray(themes, float)
    if matrix.ndim != 2 or len(matrix) > terms:
        raise SettingsError(f"themes needs a row for each exposure in x, and its shape is {matrix.shape}.")
    return matrix


def matched_frames(
    terms: Sequence[str], x: np.ndarray, case: np.ndarray, present: np.ndarray | None = None
) -> Frames:
    """A row for each member, with the columns `set`, `case` and the terms. Axis 0 runs over data sets."""
    present = np.ones(x.shape[:3], bool) if present is None else present
    sets = np.nonzero(present)[1]
    is_case = case[present] if case.ndim == 3 else (case[..., None] == np.arange(x.shape[2]))[present]
    people = pd.DataFrame({"set": sets, "case": is_case.astype(int)})
    long = pd.concat([people, pd.DataFrame(x[present], columns=list(terms))], axis=1)
    return Frames(long, present.sum(axis=(1, 2)))


def check_counts(design: object, **least: int) -> None:
    """Check that these fields are whole numbers, each no less than its bound."""
    assign(design, **{name: whole_number(name, getattr(design, name), low) for name, low in least.items()})
