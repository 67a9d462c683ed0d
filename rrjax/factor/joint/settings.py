"""The settings of the joint model, checked, and the sizes of data that it accepts."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import jax.numpy as jnp
from jaxtyping import ArrayLike

from rrjax.core.checks import flag, number, whole_number
from rrjax.errors import DataError, SettingsError
from rrjax.factor.joint.chains import CHUNK
from rrjax.factor.joint.model import Prior, Rows
from rrjax.factor.joint.moves import jumps
from rrjax.factor.settings import check_rank
from rrjax.sampling.diagnostics import Precision

CHAINS = 4
WARM_UP = 1000
FIRST_THINNING = 3
LEAST_DRAWS = 400  # of a chain; fewer would give noisy diagnostics
DEFAULT_FACTORS = 3
MAX_FACTORS = 50
MAX_COLUMNS = 20_000
MAX_WORK = 2e9  # multiplications in a sweep
MAX_KEPT_VALUES = 100_000_000
SWITCHES = ("sparse_loadings", "sparse_factor_effects", "sparse_direct_effects")


@dataclass(frozen=True)
class JointSettings:
    """The arguments that `BayesianPartialFactor` documents."""

    n_factors: int | None = None
    sparse_loadings: bool = True
    sparse_factor_effects: bool = True
    sparse_direct_effects: bool = True
    slab_variance: float = 1.0
    ess: float = 1000
    rhat: float = 1.01
    max_sweeps: int = 200_000
    max_direct_effects: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.n_factors is not None:
            whole_number("n_factors", self.n_factors, 1, MAX_FACTORS)
        if self.max_direct_effects is not None:
            whole_number("max_direct_effects", self.max_direct_effects, 1, 10**9)
        for name in SWITCHES:
            flag(name, getattr(self, name))
        number("slab_variance", self.slab_variance, 1e-6, 1e6)
        number("ess", self.ess, 1, 100_000)
        number("rhat", self.rhat, 1.0001, 2)
        whole_number("max_sweeps", self.max_sweeps, self.least_sweeps, 10**9)

    @property
    def kept_draws(self) -> int:
        """How many draws a chain keeps. Longer runs are thinned more, so memory does not grow."""
        return CHUNK * math.ceil(max(self.ess, LEAST_DRAWS) / CHUNK)

    @property
    def least_sweeps(self) -> int:
        """The sweeps of the warm-up and the first round."""
        return WARM_UP + FIRST_THINNING * self.kept_draws

    @property
    def target(self) -> Precision:
        """What every reported quantity must reach."""
        return Precision(float(self.ess), float(self.rhat))

    def prior_for(self, rows: Rows, reliability: ArrayLike, unique: ArrayLike) -> Prior:
        """The priors, given each column's reliability and the residuals' `unique_share`."""
        # Among near copies, countless sets of several own effects fit alike, each a mode of its own.
        supported = jnp.maximum(jnp.ceil(unique * min(rows.x.shape)), 1)
        prior = Prior(
            slab_variance=float(self.slab_variance),
            max_own=float(self.max_direct_effects) if self.max_direct_effects else supported,
            **{name: getattr(self, name) for name in SWITCHES},
        )
        return prior.with_reliability(reliability, rows.count)

    def can_jump(self, k: int) -> bool:
        """Whether jumps between orientations apply to a model with k factors."""
        return bool(self.sparse_loadings) and 1 < k <= jumps.MAX_FACTORS

    def factors_for(self, labelled: int, unlabelled: int, columns: int) -> int:
        """The number of factors for data of this size, which must be within the limits."""
        short = min(labelled, columns)
        if columns > MAX_COLUMNS or short**2 * columns > MAX_WORK:
            raise DataError(
                f"X has {labelled:,} rows and {columns:,} columns. The full model takes up to "
                f"{MAX_COLUMNS:,} columns, with min(rows, columns)^2 x columns up to {MAX_WORK:,.0f}. Use "
                "fewer columns, or PartialFactorRegressor."
            )
        if self.kept_draws > (most_draws := MAX_KEPT_VALUES // CHAINS // columns):
            raise SettingsError(
                f"ess={self.ess!r} with {columns:,} columns would keep more than {MAX_KEPT_VALUES:,} "
                f"draws of coefficients. Use ess={most_draws // CHUNK * CHUNK} or less."
            )
        if self.n_factors is None:
            return min(DEFAULT_FACTORS, labelled + unlabelled - 1, columns)
        check_rank(self.n_factors, labelled + unlabelled, columns)
        return int(self.n_factors)
