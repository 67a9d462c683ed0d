"""Rounds of a kernel on a standardised target, each of which tunes the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from rrjax.sampling import native
from rrjax.sampling.diagnostics import Draws, Precision, Sample, diagnose_rows
from rrjax.sampling.driver import Outcome, run_until_precise
from rrjax.sampling.target import ByChain, NativeForm, Position, Target

WARMUP = 12  # in kept draws. Few are needed: the chains start from the normal that the target is close to
JITTER = 0.15  # steps vary by this share, so that no trajectory keeps returning to where it began
JUMP_SCALE = 0.65  # of a logistic distribution, a little wider than the standard normal
# One trajectory in eight is a third as long, which frees a chain from a place too stiff for the others.
SHORT_SHARE, SHORTENING = 1 / 8, 3
ACCEPTANCE = 0.8
MAX_STEPS = 64
FARTHEST = 10  # draws are clipped here when a round is measured, or under heavy tails one would set the shift
LOST_MARGIN = 50  # in log density below the best chain, with one more for each dimension


class Effort(NamedTuple):
    """How far one call goes to reach the precision.

    Attributes:
        budget: The gradients that all its rounds may take, as a multiple of the first round's.
        adapts: Whether it also learns the target's location and scale, and jumps. It is slower to compile.
        doubled: Whether the first round is twice as long, with one more step in each trajectory.
        starts_plain: Whether the native loop leaves the jumps out of its first round.
    """

    budget: int
    adapts: bool = False
    doubled: bool = False
    starts_plain: bool = False


ONCE, DOUBLED, CONTINUED, THOROUGH = Effort(1), Effort(1, doubled=True), Effort(10), Effort(4000, adapts=True)
# Adapting costs the native loop nothing to compile, so this takes the place of CONTINUED there.
ADAPTING = Effort(400, adapts=True, starts_plain=True)


class Schedule(NamedTuple):
    """The shape of every round, and the trajectories of the first: `steps` that add up to `angle`."""

    chains: int
    draws: int
    steps: int
    thinning: int
    angle: float
    effort: Effort


class Chains(NamedTuple):
    """Where a round starts. It moves in coordinates x, for the target's `shift + scale * x`."""

    position: Position
    log_density: ByChain
    shift: Float[Array, "dimension 1"]
    scale: Float[Array, "dimension 1"]
    steps: int | Array
    number: int | Array = 0  # of the round, which picks its random numbers


class Round(NamedTuple):
    """Where a round ended, what it kept, and the mean and standard deviation of its positions."""

    position: Position
    log_density: ByChain
    draws: Draws
    acceptance: ByChain
    mean: Float[Array, "dimension 1"]
    sd: Float[Array, "dimension 1"]


Runner = Callable[
    [PRNGKeyArray, Target, Chains, Array, Schedule], Round
]  # its fourth argument is the thinning


def run_natively(
    form: NativeForm, key: PRNGKeyArray, target: Target, start: Chains, thinning: Array, schedule: Schedule
) -> Round:
    """One round of split HMC in the native loop. `kernels.run_split_hmc` is its definition."""
    adapts = start.number > 0 if schedule.effort.starts_plain else schedule.effort.adapts
    counts = (start.number, WARMUP, schedule.draws, thinning, start.steps, adapts)
    numbers = map(float, (schedule.angle, JITTER, JUMP_SCALE, SHORT_SHARE, SHORTENING, FARTHEST))
    by_chain, by_coordinate = start.log_density.shape, start.shift.shape
    draws = (target.quantities, schedule.draws, schedule.chains)
    shapes = [start.position.shape, by_chain, draws, by_chain, by_coordinate, by_coordinate]
    arrays = (start.position, start.log_density, start.shift, start.scale, *form.arguments)
    return Round(*native.call(form.handler, shapes, jax.random.key_data(key)[:2], *counts, *numbers, *arrays))


def sample(
    key: PRNGKeyArray, target: Target, runner: Runner, schedule: Schedule, precision: Precision
) -> Sample:
    """Draw the target's quantities, to the precision if the schedule's effort allows."""
    effort, origin = schedule.effort, jnp.zeros((target.dimension, 1), target.dtype)
    steps, thinning = schedule.steps, schedule.thinning
    if effort.doubled:
        steps, thinning = steps + 1, 2 * thinning
    # The first proposal, a draw from about the standard normal, is accepted against a density of zero.
    nowhere = jnp.full(schedule.chains, -jnp.inf, target.dtype)
    first = Chains(jnp.repeat(origin, schedule.chains, 1), nowhere, origin, origin + 1, steps)
    if effort.budget == 1:  # with nothing to decide, every loop has a fixed length
        draws = runner(key, target, first, jnp.int32(thinning), schedule).draws
        return Sample(draws, diagnose_rows(draws))

    def run_round(
        state: tuple[Chains, Sample], number: Array, thinning: Array
    ) -> Outcome[tuple[Chains, Sample]]:
        # Under `vmap` a fit that is done stays in the loop, and must not set the others' trip counts.
        start = state[0]._replace(steps=jnp.where(thinning > 0, state[0].steps, 0), number=number)
        done = runner(key, target, start, thinning, schedule)
        found = diagnose_rows(done.draws)
        shortfall = precision.shortfall(found)
        following = start._replace(
            position=done.position, log_density=done.log_density, steps=_retuned(start.steps, done.acceptance)
        )
        # A round with a poor step or scale says little about how long a good one must be.
        retuned = following.steps >= 1.6 * start.steps
        if effort.adapts:
            following = _restandardised(following, done.mean, done.sd)
            retuned |= (number == 0) & (shortfall > 2)
        state = (following, Sample(done.draws, found))
        return Outcome(state, shortfall, following.steps / steps, retuned)

    blank = Sample.blank(target.quantities, schedule.draws, schedule.chains, target.dtype)
    state = (first._replace(steps=jnp.int32(steps), number=jnp.int32(0)), blank)
    return run_until_precise(run_round, state, thinning, effort.budget * thinning).state[1]


def _retuned(steps: int | Array, acceptance: ByChain) -> Array:
    """Rejections grow as the square of the step. The worst chain found the stiffest place, so it counts."""
    rejection = 1 - (acceptance.mean() + acceptance.min()) / 2
    finer = jnp.clip(jnp.sqrt(rejection / (1 - ACCEPTANCE)), 1, 3)  # one round is not trusted further
    return jnp.minimum(jnp.round(steps * finer), MAX_STEPS).astype("int32")


def _restandardised(chains: Chains, mean: Array, sd: Array) -> Chains:
    mean, sd = jnp.nan_to_num(mean), jnp.clip(jnp.nan_to_num(sd, nan=1), 0.25, 4)
    # A chain that was flung far out at the start may never return, and says nothing about the target.
    best = jnp.argmax(chains.log_density)
    lost = ~(chains.log_density > chains.log_density[best] - LOST_MARGIN - len(mean))
    mean, sd = jnp.where(lost.any(), 0, mean), jnp.where(lost.any(), 1, sd)
    return chains._replace(
        position=(jnp.where(lost, chains.position[:, best, None], chains.position) - mean) / sd,
        log_density=jnp.where(lost, chains.log_density[best], chains.log_density),
        shift=chains.shift + chains.scale * mean,
        scale=chains.scale * sd,
    )
