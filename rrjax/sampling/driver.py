"""The one loop that runs a sampler until its draws are as precise as was asked.

Every round keeps the same number of draws, so one compiled program serves them all and memory does not grow.
A round that falls short becomes warm-up, and tells the next one how much to thin.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

State = TypeVar("State")

MAX_ROUNDS = 12
# A shortfall is a noisy estimate, so a round aims past it. Growth is bounded below because a small step would
# fall short again by chance, and above because chains that are far from precise overstate their shortfall.
OVERSHOOT, LEAST_GROWTH, MOST_GROWTH = 1.2, 1.3, 6.0


class Outcome(NamedTuple, Generic[State]):
    """What a sampler reports after one round.

    Attributes:
        state: All that the sampler carries on: its chains, its tuning and this round's draws.
        shortfall: About how many times longer the chains had to be. At most 1 when they are precise enough.
        cost: What a transition of the next round will cost, in units of the budget. Infinity ends the run.
        retuned: Whether the sampler changed so much that this round says little about the next one's length.
    """

    state: State
    shortfall: ArrayLike
    cost: ArrayLike = 1.0
    retuned: ArrayLike = False


class Run(NamedTuple, Generic[State]):
    """The sampler's last state and shortfall, and the plan for a further round."""

    state: State
    shortfall: Array
    rounds: Array
    thinning: Array  # zero once the run is over
    spent: Array  # for each kept draw, the planned round included


def run_until_precise(
    run_round: Callable[[State, Array, Array], Outcome[State]],
    state: State,
    thinning: int,
    budget: float,
    *,
    traced: bool = True,
) -> Run[State]:
    """Call `run_round(state, number, thinning)` until a round is precise or the budget is spent.

    Args:
        thinning: The transitions for each kept draw in the first round. Each of them costs 1.
        budget: The most that all rounds together may cost, for each kept draw.
        traced: True for a loop inside `jit`. False for a Python loop, whose rounds may use threads.
    """
    xp = jnp if traced else np

    def advance(run: Run[State]) -> Run[State]:
        state, shortfall, cost, retuned = run_round(run.state, run.rounds, run.thinning)
        shortfall, cost = xp.asarray(shortfall, "float32"), xp.asarray(cost, "float32")
        growth = xp.clip(OVERSHOOT * xp.where(xp.isnan(shortfall), 2, shortfall), LEAST_GROWTH, MOST_GROWTH)
        wanted = xp.ceil(run.thinning * xp.where(retuned, 1, growth))
        following = xp.minimum(wanted, xp.floor((budget - run.spent) / cost))
        go_on = ~(shortfall <= 1) & (following >= run.thinning) & (run.rounds + 1 < MAX_ROUNDS)
        following = xp.where(go_on, following, 0)
        spent = run.spent + following * xp.where(go_on, cost, 0)
        return Run(state, shortfall, run.rounds + 1, following.astype("int32"), spent.astype("float32"))

    first = (np.float32(np.inf), np.int32(0), np.int32(thinning), np.float32(thinning))
    run = Run(state, *map(xp.asarray, first))
    if traced:
        return jax.lax.while_loop(lambda run: run.thinning > 0, advance, run)
    while run.thinning > 0:
        run = advance(run)
    return run
