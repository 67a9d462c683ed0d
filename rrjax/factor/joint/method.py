"""The joint model as a method of one data set, for `run_batch` and `simulate`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from rrjax.core.devices import map_rows
from rrjax.core.method import Estimates
from rrjax.core.status import Status
from rrjax.factor.joint import chains
from rrjax.factor.joint.model import Prior, Rows, State, contrast_rows
from rrjax.factor.joint.moves.jumps import chart, find_frame
from rrjax.factor.joint.precision import diagnose_block, shortfalls
from rrjax.factor.joint.settings import DEFAULT_FACTORS, JointSettings
from rrjax.factor.joint.summaries import identified
from rrjax.factor.scaling import find_scaling

PLAIN_ROUNDS = 4  # before a fit is handed on to the attempt with jumps


class _Round(NamedTuple):
    number: Array
    sweeps: Array
    states: State
    draws: dict[str, Array]
    positions: Array
    ess: Array
    rhat: Array
    shortfall: Array


@dataclass(frozen=True)
class BayesianPartialFactorMethod(JointSettings):
    """`BayesianPartialFactor` in pure JAX, for many data sets of one shape.

    The data are (X, y, unlabelled). The values are `estimate`, `se` and `intercept` in the data's units;
    `p_pure_factor`, `p_dense`, `direct_inclusion`, `loading_inclusion`, `via_factor_inclusion`,
    `factor_inclusion` and `n_factors_used`; and the worst `ess` and `rhat`. A fit that falls short is run
    again, with jumps between orientations, for as long as `max_sweeps` allows.
    """

    jumps: bool = field(default=False, repr=False)
    name: ClassVar[str] = "bayesian_partial_factor"
    sequential: ClassVar[bool] = True

    def retry(self) -> BayesianPartialFactorMethod | None:
        return replace(self, jumps=True) if self._leaves_room() else None

    def _leaves_room(self) -> bool:
        """Whether a later attempt could use jumps."""
        return not self.jumps and chains.can_jump(self.n_factors or DEFAULT_FACTORS, self.sparse_loadings)

    def workspace(self, data: Any) -> int:
        x, _, unlabelled = data
        kept = chains.CHAINS * chains.kept_draws(self.ess) * 4 * x.shape[1]
        return 40 * kept + 8 * chains.SCOUTS * (x.size + unlabelled.size)

    def __call__(self, key: PRNGKeyArray, data: Any) -> Estimates:
        x, y, unlabelled = data
        k = self.factors_for(len(x), len(unlabelled), x.shape[1])
        scaling, y_scaling = find_scaling(jnp.vstack([x, unlabelled])), find_scaling(y[:, None])
        y_scale = y_scaling.scale[0]
        rows = contrast_rows(scaling.apply(x), y / y_scale, scaling.apply(unlabelled), k)
        last = self._sample(key, rows, k, self.prior.doubting(scaling.reliability, rows.count))
        draws = last.draws

        coef = draws["coef"] * (scaling.used * y_scale / scaling.scale)
        means = {name: values.mean((0, 1), dtype=float) for name, values in draws.items()}
        values = {
            "estimate": coef.mean((0, 1)),
            "se": coef.std((0, 1)),
            "intercept": y.mean() - x.mean(0) @ coef.mean((0, 1)),
            "p_pure_factor": means["pure_factor"],
            "p_dense": means["dense"],
            "direct_inclusion": means["direct"] * scaling.used,
            "loading_inclusion": means["loads"] * scaling.used,
            "via_factor_inclusion": means["loads_on_used"] * scaling.used,
            "factor_inclusion": means["factor_used"],
            "n_factors_used": means["n_factors_used"],
            "ess": last.ess,
            "rhat": last.rhat,
        }
        status = jnp.select(
            [y_scaling.constant[0] | ~scaling.used.any(), ~jnp.isfinite(coef).all(), last.shortfall > 1],
            [Status.NOT_IDENTIFIED, Status.NUMERICAL_FAILURE, Status.NOT_CONVERGED],
            Status.OK,
        )
        return Estimates(status, values, {"coefficients": coef})

    def _sample(self, key: PRNGKeyArray, rows: Rows, k: int, prior: Prior) -> _Round:
        """Rounds of doubling length, each of which is the next one's warm-up, until one is precise enough."""
        length = chains.kept_draws(self.ess)
        start_key, scout_key, key = jax.random.split(key, 3)
        frame, scouts = jnp.eye(k, rows.x.shape[1]), None

        def run(key: PRNGKeyArray, states: State, gaps: Array, atlas: Any = None) -> Any:
            return map_rows(
                lambda key, state: chains.advance(key, state, gaps, rows, prior, frame, atlas),
                jax.random.split(key, len(states.sigma2)),
                states,
            )

        states = chains.start_chains(
            start_key, rows, prior, k, chains.SCOUTS if self.jumps else chains.CHAINS
        )
        positions = jnp.zeros((chains.CHAINS, length, k * (k + 2)))
        if self.jumps:
            frame = find_frame(jax.tree.map(lambda leaf: leaf[0], states), rows)
            gaps = jnp.full(chains.SCOUT_DRAWS, chains.SCOUT_THINNING).at[0].set(chains.WARM_UP // 2)
            states, (_, scouts) = run(scout_key, states, gaps)
            states = jax.tree.map(lambda leaf: leaf[: chains.CHAINS], states)
            positions = jnp.resize(scouts, positions.shape)

        def gaps_of(number: Array) -> Array:
            return jnp.full(length, chains.FIRST_THINNING << number).at[0].add(chains.WARM_UP * (number == 0))

        def go_on(last: _Round) -> Array:
            allowed = last.sweeps + gaps_of(last.number).sum() <= self.max_sweeps
            allowed &= (last.number < PLAIN_ROUNDS) | (not self._leaves_room())
            return (last.shortfall > 1) & allowed & jnp.isfinite(last.states.sigma2).all()

        def next_round(last: _Round) -> _Round:
            atlas = None if scouts is None else chart(frame, scouts, last.positions)
            gaps = gaps_of(last.number)
            states, (draws, positions) = run(jax.random.fold_in(key, last.number), last.states, gaps, atlas)
            found = diagnose_block(jnp.dstack([values.astype("float32") for values in draws.values()]))
            worst = (found.ess.min(), found.rhat.max(), shortfalls(found, self.target).max())
            return _Round(last.number + 1, last.sweeps + gaps.sum(), states, draws, positions, *worst)

        one = jax.eval_shape(lambda: identified(jax.tree.map(lambda leaf: leaf[0], states), prior))
        blank = jax.tree.map(lambda leaf: jnp.zeros((chains.CHAINS, length, *leaf.shape), leaf.dtype), one)
        zero, unknown = jnp.zeros((), int), jnp.full((), jnp.inf, "float32")
        return jax.lax.while_loop(
            go_on, next_round, _Round(zero, zero, states, blank, positions, *[unknown] * 3)
        )
