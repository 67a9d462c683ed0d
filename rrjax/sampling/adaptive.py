"""Runs split HMC until the draws are as precise as was asked.

Every round keeps the same number of draws, so one compiled program serves them all. A round that falls short
tells the next one how finely to step and how much to thin.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from rrjax.sampling.diagnostics import Precision, Sample, diagnose_rows
from rrjax.sampling.split_hmc import Position, State, Target, draw_noise, jump, transition

WARMUP = 12  # kept draws; the chains start from the normal that the target is close to
ACCEPTANCE = 0.8
MAX_STEPS = 64
MAX_ROUNDS = 12
STRICT_ROUNDS, STRICT_SHARE = 5, 0.65
FARTHEST = 10
LOST_MARGIN = 50  # in log density, with one more for each dimension
# The most gradients that a round may spend on each kept draw, as a multiple of the first round's.
CONTINUED_BUDGET, THOROUGH_BUDGET = 5, 2000


class Effort(Enum):
    """How far one call goes to reach the precision."""

    ONCE = "one round of fixed work"
    DOUBLED = "one round of fixed work, twice as long and with finer steps"
    CONTINUED = "a few rounds"
    THOROUGH = "many rounds, which also learn the target's location and scale, and jump; slower to compile"


@dataclass(frozen=True)
class Schedule:
    """The shape of every round, and the trajectory of the first."""

    chains: int
    draws: int
    steps: int
    thinning: int
    angle: float
    effort: Effort


class _Round(NamedTuple):
    """Where a round starts. It moves in coordinates x, for the target's `shift + scale * x`."""

    state: State
    shift: Float[Array, "dimension 1"]
    scale: Float[Array, "dimension 1"]
    steps: Any
    thinning: Any
    number: Any


def sample(
    key: PRNGKeyArray,
    target: Target,
    observe: Callable[[Position], Float[Array, "quantity chain"]],
    shape: jax.ShapeDtypeStruct,
    schedule: Schedule,
    precision: Precision,
) -> Sample:
    """Draw the quantities that `observe` makes from positions. `shape` describes one chain's position."""
    # Philox is quicker than JAX's default generator, to compile and to run.
    key = jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl="philox4x32")
    thorough = schedule.effort is Effort.THOROUGH
    origin = jnp.zeros((*shape.shape, 1), shape.dtype)
    # The first proposal, a draw from about the standard normal, is accepted against a density of zero.
    start = State(jnp.repeat(origin, schedule.chains, 1), jnp.full(schedule.chains, -jnp.inf, shape.dtype))
    first = _Round(start, origin, origin + 1, schedule.steps, schedule.thinning, 0)

    def run(current: _Round) -> tuple[Sample, State, Position, Array]:
        adapted = _in_coordinates(target, current.shift, current.scale) if thorough else target
        state, positions, acceptance = _run_chains(key, adapted, current, schedule)
        draws = observe(current.shift + current.scale * positions if thorough else positions)
        draws = draws.reshape(-1, schedule.draws, schedule.chains)
        return Sample(draws, diagnose_rows(draws)), state, positions, acceptance

    if schedule.effort is Effort.ONCE:
        return run(first)[0]
    if schedule.effort is Effort.DOUBLED:
        return run(first._replace(steps=first.steps + 1, thinning=2 * first.thinning))[0]

    def run_and_plan(carry: tuple[_Round, Sample, Array]) -> tuple[_Round, Sample, Array]:
        current = carry[0]
        result, state, positions, acceptance = run(current)
        # A posterior that needs more than the first try is skewed. Its rank-normalised R-hat, which ArviZ
        # reports, is then higher than ours, so a few rounds aim lower.
        hard = ((current.number > 0) | thorough) & (current.number < STRICT_ROUNDS)
        aim = precision._replace(rhat=1 + (precision.rhat - 1) * jnp.where(hard, STRICT_SHARE, 1))
        following = _retune(current, aim.shortfall(result.diagnostics), acceptance, thorough)
        following = following._replace(state=state)
        if thorough:
            following = _restandardise(following, positions)
        budget = (THOROUGH_BUDGET if thorough else CONTINUED_BUDGET) * schedule.steps * schedule.thinning
        go_on = (following.steps * following.thinning <= budget) & (following.number < MAX_ROUNDS)
        return following, result, go_on & ~aim.is_met(result.diagnostics)

    nothing = Sample.blank(jax.eval_shape(observe, origin), schedule.draws, schedule.chains)
    first = first._replace(
        steps=jnp.int32(first.steps), thinning=jnp.int32(first.thinning), number=jnp.int32(0)
    )
    return jax.lax.while_loop(lambda carry: carry[2], run_and_plan, (first, nothing, jnp.array(True)))[1]


def _run_chains(
    key: PRNGKeyArray, target: Target, start: _Round, schedule: Schedule
) -> tuple[State, Position, Array]:
    """The last state, the kept positions side by side, and each chain's share of accepted moves."""
    length, like = WARMUP + schedule.draws, start.state.position
    step_size = jnp.asarray(schedule.angle / start.steps, like.dtype)
    jumps = schedule.effort is Effort.THOROUGH

    def run_segment(segment: Array, carry: Any) -> Any:
        segment_key = jax.random.fold_in(key, segment * MAX_ROUNDS + jnp.uint32(start.number))
        noise = draw_noise(segment_key, length, like, step_size, jumps)

        def advance(offset: Array, carry: Any) -> Any:
            state, kept, moves = carry
            now = jax.tree.map(lambda all_: jax.lax.dynamic_index_in_dim(all_, offset, keepdims=False), noise)
            state, moved = transition(now, state, target, start.steps)
            state = jump(now, state, target) if jumps else state
            # Thinning is by overwriting: a slot ends up with the last of its transitions.
            slot = jax.lax.div(segment * length + offset, jnp.uint32(start.thinning))
            return state, jax.lax.dynamic_update_index_in_dim(kept, state.position, slot, 1), moves + moved

        return jax.lax.fori_loop(jnp.uint32(0), jnp.uint32(length), advance, carry)

    kept = jnp.zeros((len(like), length, schedule.chains), like.dtype)
    carry = (start.state, kept, jnp.zeros(schedule.chains, like.dtype))
    state, kept, moves = jax.lax.fori_loop(jnp.uint32(0), jnp.uint32(start.thinning), run_segment, carry)
    return state, kept[:, WARMUP:].reshape(len(like), -1), moves / (length * start.thinning)


def _retune(last: _Round, shortfall: Array, acceptance: Array, thorough: bool) -> _Round:
    # The worst chain counts, since one that sticks has found where the target is stiffest.
    rejection = 1 - (acceptance.mean() + acceptance.min()) / 2
    finer = jnp.clip(jnp.sqrt(rejection / (1 - ACCEPTANCE)), 0.7, 3)
    steps = jnp.clip(jnp.round(last.steps * finer), 2, MAX_STEPS).astype("int32")
    # A round with a poor step or scale says little about how long a good one must be.
    settled = (steps < 1.6 * last.steps) & ((last.number > 0) | (not thorough))
    longer = jnp.where(settled, jnp.clip(jnp.nan_to_num(1.2 * shortfall, nan=2), 1.3, 6), 1)
    return last._replace(
        steps=steps, thinning=jnp.ceil(last.thinning * longer).astype("int32"), number=last.number + 1
    )


def _restandardise(last: _Round, positions: Position) -> _Round:
    # Under heavy tails one far draw would set the shift, and the bulk would be lost to rounding beside it.
    positions = jnp.clip(positions, -FARTHEST, FARTHEST)
    mean = jnp.nan_to_num(positions.mean(axis=1, keepdims=True))
    sd = jnp.clip(jnp.nan_to_num(positions.std(axis=1, keepdims=True), nan=1), 0.25, 4)
    # A chain that was flung far out at the start may never return, and says nothing about the target.
    position, log_density = last.state
    best = jnp.argmax(log_density)
    lost = ~(log_density > log_density[best] - LOST_MARGIN - len(position))
    mean, sd = jnp.where(lost.any(), 0, mean), jnp.where(lost.any(), 1, sd)
    position = jnp.where(lost, position[:, best, None], position)
    state = State((position - mean) / sd, jnp.where(lost, log_density[best], log_density))
    return last._replace(state=state, shift=last.shift + last.scale * mean, scale=last.scale * sd)


def _in_coordinates(target: Target, shift: Array, scale: Array) -> Target:
    def slide(position: Position, distance: Array) -> tuple[Position, Array]:
        moved, log_jacobian = target.slide(shift + scale * position, scale[0] * distance)
        return (moved - shift) / scale, log_jacobian

    return Target(
        lambda position: target.log_density(shift + scale * position),
        lambda position, step_size: scale * target.force(shift + scale * position, step_size),
        slide,
    )
