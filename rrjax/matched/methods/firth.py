"""Firth's penalised conditional likelihood, whose maximum is finite even under separation.

The penalty rewards information, and a row with a wild value has a great deal of it while its linear predictor
is near zero. So the surface can have one peak where that row is fitted with ease, and another where it is
held near zero. In sparse data any row can be such a row.
"""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrjax.core.status import Status
from rrjax.matched.likelihood.conditional import Groups, log_likelihood
from rrjax.matched.likelihood.newton import Maximum, maximise
from rrjax.matched.methods.climbing import Climb, climb, given
from rrjax.matched.methods.mle import LikelihoodMethod
from rrjax.matched.methods.profile import Summit, Surface

START_SCALES = (1.0, 0.0, 0.5, 0.2, 0.1, 0.05)  # multiples of the unpenalised estimate
# Along a row's predictor the penalty bends up by at most 1/8, where the likelihood bends down by twice the
# predictor's precision. So a row makes a second peak only if that variance is over 16. This leaves a margin.
WILD_VARIANCE = 8.0
# In small data with wild rows, a profile has ridges that lead to no peak. Its searches then start from
# multiples of their point too. Small means few informative rows, in all or for each term.
FEW_ROWS, FEW_ROWS_PER_TERM, SPARSE_SCALES = 300, 8, (0.0, 0.5, 2.0, 4.0)
PINNED = 0.25  # a coefficient with this share of its usual variance is being held by a wild row
MAX_NEIGHBOURS = 24  # tried from each new highest peak
MAX_PEAKS = 8
SAME_HEIGHT = 1e-6
ESTIMATE_DECREMENT, PROFILE_DECREMENT = 1e-14, 1e-8  # a profile needs only the height, whose error this is


@dataclass(frozen=True)
class Firth(LikelihoodMethod):
    """The full model, with half the log determinant of the information added to its log likelihood.

    Where that has several peaks, the estimate is the highest, and a profile interval spans all that are high
    enough.

    Attributes:
        level: The coverage of the intervals.
        interval: "profile" for limits and p-values from the penalised likelihood, or "wald", which is quicker
            but poor near separation.
    """

    interval: Literal["wald", "profile"] = "profile"

    name: ClassVar[str] = "firth"
    title: ClassVar[str] = "Firth"

    @property
    def takes_clusters(self) -> bool:
        return False

    def _surface(self, groups: Groups) -> Surface:
        unpenalised = maximise(groups)
        identified = unpenalised.status != Status.NOT_IDENTIFIED
        tame = _variances(groups, unpenalised.covariance).max() < WILD_VARIANCE
        tame &= unpenalised.status == Status.OK
        count = jnp.where(tame, 1, len(START_SCALES)) * identified
        starts = jnp.outer(jnp.array(START_SCALES), unpenalised.coefficients)
        # A peak matters if it may be high enough to lie in an interval.
        reach = NormalDist().inv_cdf((1 + self.level) / 2) ** 2 / 2
        zero = jnp.zeros_like(unpenalised.coefficients)
        found = _explore(groups, starts, count, zero, reach, ESTIMATE_DECREMENT)

        top, known = found.best, jnp.isfinite(found.heights)
        rows = sum(group.x.any(axis=-1).sum() for group in groups)
        sparse = ~tame & (rows < max(FEW_ROWS, FEW_ROWS_PER_TERM * len(zero)))
        worth_trying = jnp.concatenate([known & (known.sum() > 1), jnp.full(len(SPARSE_SCALES), sparse)])

        def highest_given(start: Array, contrast: Array) -> Summit:
            others = jnp.vstack([found.peaks, jnp.outer(jnp.array(SPARSE_SCALES), start)])
            others += jnp.outer((start - others) @ contrast, contrast / (contrast @ contrast))
            starts = jnp.vstack([start, others[jnp.argsort(~worth_trying)]])
            best = _explore(
                groups, starts, 1 + worth_trying.sum(), contrast, 0, PROFILE_DECREMENT, found.usual
            ).best
            return Summit(best.point + best.step, best.summit_height, best.gradient)

        status = jnp.where(jnp.isfinite(top.height), Status.OK, Status.NOT_CONVERGED)
        status = jnp.where(identified, status, Status.NOT_IDENTIFIED).astype("int32")
        best = Maximum(status, top.point, top.covariance, log_likelihood(groups, top.point), zero)
        return Surface(best, found.peaks, found.heights, highest_given)


class _Exploration(NamedTuple):
    best: Climb
    usual: Climb  # the peak beside the unpenalised estimate, where the penalty holds no row near zero
    peaks: Float[Array, "peaks terms"]  # the highest first
    heights: Float[Array, " peaks"]
    turn: Array  # counts the given starts, and then the neighbours of `best`
    start: Float[Array, " terms"]
    more: Array


def _explore(
    groups: Groups,
    starts: Array,
    count: Array,
    held: Array,
    reach: float,
    tolerance: float,
    usual: Climb | None = None,
) -> _Exploration:
    """Climb from the first `count` starts, then from the highest peak's neighbours, until none leads higher.

    The contrast `held` stays as it is at the starts. A neighbour is tried if its peak may lie within `reach`
    of the highest. Unless it is given, the usual peak is the one that the first start leads to.
    """

    def advance(old: _Exploration) -> _Exploration:
        # Under `vmap` a search that is done stays in the loop. From NaN its climb ends at once.
        end = climb(groups, jnp.where(old.more, old.start, jnp.nan), held, tolerance)
        higher = end.height > old.best.height + SAME_HEIGHT
        best, first_peak = end.where(higher, old.best), usual or end.where(old.turn == 0, old.usual)
        seen = (jnp.abs(old.heights - end.height) <= SAME_HEIGHT).any()
        heights = jnp.append(old.heights, jnp.where(seen, -jnp.inf, end.height))
        heights, order = jax.lax.top_k(heights, MAX_PEAKS)
        peaks = jnp.vstack([old.peaks, end.point])[order]

        turn = jnp.where(higher, jnp.minimum(old.turn + 1, count), old.turn + 1)
        neighbour, gain = _neighbour(groups, best, first_peak, held, turn - count)
        start = jnp.where(turn < count, starts[turn], neighbour)
        more = (turn < count) | ((gain > -reach) & (turn < count + MAX_NEIGHBOURS))
        return _Exploration(best, first_peak, peaks, heights, turn, start, more)

    size = len(held)
    peaks, heights = jnp.zeros((MAX_PEAKS, size)), jnp.full(MAX_PEAKS, -jnp.inf, held.dtype)
    nothing = Climb.before(starts[0])
    first = _Exploration(
        nothing, usual or nothing, peaks, heights, jnp.zeros_like(count), starts[0], count > 0
    )
    return jax.lax.while_loop(lambda state: state.more, advance, first)


def _neighbour(groups: Groups, peak: Climb, usual: Climb, held: Array, rank: Array) -> tuple[Array, Array]:
    """A start from which a nearby peak may be reached, and roughly how much higher that peak may be.

    Either a pinned coefficient goes back to its usual value, which is always worth trying, or a wild row's
    predictor is brought to zero, which gains what the row adds to the penalty less what the move costs the
    likelihood. Neighbours are ranked by their gain.
    """
    pinned = (jnp.diag(peak.covariance) < PINNED * jnp.diag(usual.covariance)) & (held == 0)
    covariance = given(peak.covariance, held)
    rows = jnp.vstack([group.x.reshape(-1, len(held)) for group in groups])
    predictor = jnp.concatenate([group.predictor(peak.point).ravel() for group in groups])
    variance = _variances(groups, covariance)
    wild = (variance > WILD_VARIANCE) & (jnp.abs(predictor) > jnp.log(variance))
    gain = jnp.where(wild, jnp.log(variance / 4) / 2 - predictor**2 / (2 * variance), -jnp.inf)
    gain = jnp.concatenate([gain, jnp.where(pinned & jnp.isfinite(usual.height), jnp.inf, -jnp.inf)])
    gain, order = jax.lax.top_k(gain, min(MAX_NEIGHBOURS, len(gain)))
    row, term = order[rank], order[rank] - len(rows)
    on_ridge = peak.point - covariance @ rows[row] * predictor[row] / variance[row]
    point = jnp.where(term < 0, on_ridge, peak.point.at[term].set(usual.point[term]))
    return point, jnp.where((rank < len(gain)) & jnp.isfinite(peak.height), gain[rank], -jnp.inf)


def _variances(groups: Groups, covariance: Array) -> Float[Array, " rows"]:
    """The variance of each row's linear predictor."""
    return jnp.concatenate([jnp.sum(group.x @ covariance * group.x, axis=-1).ravel() for group in groups])
