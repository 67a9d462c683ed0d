"""The settings of the joint model, checked, and the sizes of data that it accepts."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from rrjax.errors import DataError, SettingsError
from rrjax.factor.joint.chains import FIRST_THINNING, WARM_UP, kept_draws
from rrjax.factor.joint.model import Prior
from rrjax.sampling.diagnostics import Precision

DEFAULT_FACTORS = 3
MAX_FACTORS = 50
MAX_COLUMNS = 20_000
MAX_WORK = 2e9  # multiplications in a sweep
MAX_KEPT_VALUES = 200_000_000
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

    def __post_init__(self) -> None:
        if self.n_factors is not None:
            _check_range("n_factors", self.n_factors, 1, MAX_FACTORS, whole=True)
        for name in SWITCHES:
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise SettingsError(f"{name}={getattr(self, name)!r} must be True or False.")
        _check_range("slab_variance", self.slab_variance, 1e-6, 1e6)
        _check_range("ess", self.ess, 1, 100_000)
        _check_range("rhat", self.rhat, 1.0001, 2)
        least = WARM_UP + FIRST_THINNING * kept_draws(self.ess)
        _check_range("max_sweeps", self.max_sweeps, least, 10**9, whole=True)

    @property
    def target(self) -> Precision:
        return Precision(float(self.ess), float(self.rhat))

    @property
    def prior(self) -> Prior:
        return Prior(
            slab_variance=float(self.slab_variance), **{name: getattr(self, name) for name in SWITCHES}
        )

    def factors_for(self, labelled: int, unlabelled: int, columns: int) -> int:
        """The number of factors for data of this size, which must be within the limits."""
        short = min(labelled, columns)
        if columns > MAX_COLUMNS or short**2 * columns > MAX_WORK:
            raise DataError(
                f"X has {labelled:,} rows and {columns:,} columns. The full model takes up to "
                f"{MAX_COLUMNS:,} columns, with min(rows, columns)^2 x columns up to {MAX_WORK:,.0f}. Use "
                "fewer columns, or PartialFactorRegressor."
            )
        if 8 * kept_draws(self.ess) * columns > MAX_KEPT_VALUES:
            raise SettingsError(
                f"ess={self.ess!r} with {columns:,} columns would keep more than {MAX_KEPT_VALUES:,} "
                f"draws of coefficients. Use ess={MAX_KEPT_VALUES // 8 // columns // 50 * 50} or less."
            )
        rank = min(labelled + unlabelled - 1, columns)
        if self.n_factors is not None and self.n_factors > rank:
            raise SettingsError(
                f"n_factors={self.n_factors} is above the rank of X, which with {labelled + unlabelled} "
                f"rows and {columns} varying feature(s) is at most {rank}. Use fewer factors."
            )
        return min(DEFAULT_FACTORS, rank) if self.n_factors is None else int(self.n_factors)


def _check_range(name: str, value: Any, low: float, high: float, *, whole: bool = False) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral if whole else Real)
        or not low <= float(value) <= high
    ):
        kind = "a whole number" if whole else "a number"
        raise SettingsError(f"{name}={value!r} must be {kind} from {low:,} to {high:,}.")
