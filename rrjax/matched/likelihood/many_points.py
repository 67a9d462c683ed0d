"""The likelihood at many coefficient vectors at once, laid out as columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from rrjax.matched.likelihood.conditional import Groups, information, score

Tree = TypeVar("Tree")
Columns = Float[Array, "terms chain"]
FLOAT32_ROWS = 50_000  # a float32 sum of this many log likelihoods is still right to about 0.01
TRIAL_POINTS = 32
MOST_MISFIT = 0.5  # a quadratic that errs by this much costs about a quarter of the proposals


def sampling_dtype(groups: Groups) -> str:
    """Float32 while its rounding stays far below the changes in density that a Metropolis test compares."""
    few_rows = sum(group.offset.size for group in groups) <= FLOAT32_ROWS
    few_counts = all(group.weight is None or group.weight.dtype == "float32" for group in groups)
    return "float32" if few_rows and few_counts and all(g.suits_float32 for g in groups) else "float64"


def with_small_counts(groups: Groups) -> Groups:
    """Counts in float32, if the repeated rows would be sampled in it. Takes NumPy arrays, stacked or not.

    A sampler's precision is chosen while tracing, when the type of the counts is known and their size is not.
    """
    counts = [group.weight for group in groups if group.weight is not None]
    if len(counts) < len(groups):
        return groups
    pairs = list(zip(groups, counts, strict=True))
    rows = sum(count.sum(axis=-1) * (group.offset.size // count.size) for group, count in pairs)
    if np.max(rows) > FLOAT32_ROWS:
        return groups
    return tuple(group.replace(weight=count.astype("float32")) for group, count in pairs)


def cast(tree: Tree, dtype: str) -> Tree:
    """The same pytree, with its floating-point arrays in another precision."""
    return jax.tree.map(lambda a: a.astype(dtype) if jnp.issubdtype(a.dtype, jnp.floating) else a, tree)


def likelihood(groups: Groups) -> Callable[[Columns], tuple[Array, Columns]]:
    """A function for each chain's log likelihood and score. Whichever goes unused is compiled away."""
    groups = cast(groups, sampling_dtype(groups))
    # The barrier keeps the transposes as arrays of their own, which multiply faster.
    transposes = jax.lax.optimization_barrier([g.x.reshape(-1, g.x.shape[-1]).T for g in groups])

    def evaluate(coefficients: Columns) -> tuple[Array, Columns]:
        values, scores = [], []
        for group, transpose in zip(groups, transposes, strict=True):
            value, residual = group.value_and_residual(group.x @ coefficients + group.offset[..., None])
            values.append(value)
            scores.append(transpose @ residual.reshape(-1, residual.shape[-1]))
        return sum(values[1:], values[0]), sum(scores[1:], scores[0])

    return evaluate


class Quadratic(NamedTuple):
    """The log likelihood to second order about `middle`, and whether that is close enough to steer by."""

    is_close: Bool[Array, ""]
    middle: Float[Array, "terms 1"]
    slope: Float[Array, "terms 1"]
    curvature: Float[Array, "terms terms"]


def quadratic_near(
    groups: Groups, centre: Float[Array, " terms"], root: Float[Array, "terms any"]
) -> Quadratic | None:
    """For a posterior near the normal with this centre and covariance root, or None if scores are cheap."""
    if not any(group.is_costly for group in groups):
        return None
    normals = np.random.default_rng(0).normal(size=(root.shape[1], TRIAL_POINTS))
    parts = (centre[:, None], score(groups, centre)[:, None], information(groups, centre), root @ normals)
    middle, slope, curvature, moves = cast(parts, sampling_dtype(groups))
    misfit = likelihood(groups)(middle + moves)[0] - jnp.sum((slope - curvature @ moves / 2) * moves, axis=0)
    return Quadratic(misfit.std() < MOST_MISFIT, middle, slope, curvature)


def guiding_score(groups: Groups, quadratic: Quadratic | None) -> Callable[[Columns], Columns]:
    """What steers a trajectory: the quadratic's score if that is close, or else the likelihood's.

    The Metropolis test uses the likelihood itself, so the choice bears only on speed.
    """
    exact = likelihood(groups)
    if quadratic is None:
        return lambda coefficients: exact(coefficients)[1]
    return lambda coefficients: jax.lax.cond(
        quadratic.is_close,
        lambda: quadratic.slope - quadratic.curvature @ (coefficients - quadratic.middle),
        lambda: exact(coefficients)[1],
    )
