"""What a person sees of a run: its tables, why it fell short, and the draws for ArviZ."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rrjax import __version__
from rrjax.errors import ConvergenceError
from rrjax.factor.joint.results import BY_COLUMN, QUANTILES, Means, Results

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from xarray import DataTree

    from rrjax.factor.joint.sampler import Posterior
    from rrjax.factor.joint.settings import JointSettings


def axis_of(name: str, columns: np.ndarray, k: int) -> tuple[str, list[str] | list[int]] | None:
    """The name and the labels of a quantity's own axis, if it has one."""
    if name in BY_COLUMN:
        return "predictor", columns.tolist()
    if name == "factor_used":
        return "rank", list(range(1, k + 1))
    return ("count", list(range(k + 1))) if name in ("n_factors_used", "dimension") else None


def diagnostics_table(ess: ArrayLike, rhat: ArrayLike, columns: np.ndarray, k: int) -> pd.DataFrame:
    """A row for every quantity that must reach the targets."""
    axes = {name: axis_of(name, columns, k) for name in Means._fields}
    rows = [(name, str(label)) for name, axis in axes.items() for label in (axis[1] if axis else [""])]
    index = pd.MultiIndex.from_tuples(rows, names=["quantity", "element"])
    return pd.DataFrame({"ess": ess, "rhat": rhat}, index, dtype=float)


def summary_table(
    results: Results, diagnostics: pd.DataFrame, columns: np.ndarray, tails: tuple[float, float]
) -> pd.DataFrame:
    """A row for each column of X, with a credible interval between the quantiles at `tails`."""
    means, units = results.means, results.units
    ends = np.transpose([np.interp(tails, QUANTILES, column) for column in results.coef_quantiles.T])
    coef = {"estimate": means.coef, "se": results.coef_sd, "lower": ends[0], "upper": ends[1]}
    chances = {"p_direct": means.direct, "p_loading": means.loads, "p_via_factor": means.loads_on_used}
    table = {name: units.restore("coef", values) for name, values in coef.items()}
    table |= {name: units.widen(values) for name, values in chances.items()}
    found = np.stack([diagnostics.loc[name].to_numpy() for name in BY_COLUMN])
    table["ess"] = units.widen(found[..., 0].min(0), np.nan)
    table["rhat"] = units.widen(found[..., 1].max(0), np.nan)
    return pd.DataFrame(table, pd.Index(columns, name="predictor"))


def as_datatree(draws: dict[str, np.ndarray], columns: np.ndarray, k: int) -> DataTree:
    import xarray

    variables = {}
    for name, values in draws.items():
        axes = [("chain", range(len(values))), ("draw", range(values.shape[1])), axis_of(name, columns, k)]
        numbers = values.astype("int8") if values.dtype == bool else values
        variables[name] = xarray.DataArray(numbers, axes[: values.ndim])
    about = {"inference_library": "rrjax", "inference_library_version": __version__}
    return xarray.DataTree.from_dict({"posterior": xarray.Dataset(variables, attrs=about)})


def convergence_error(
    posterior: Posterior, columns: np.ndarray, settings: JointSettings, k: int
) -> ConvergenceError:
    """Names the worst quantity, and the ways out."""
    table = diagnostics_table(*posterior.diagnostics, columns, k)
    short = pd.Series(settings.target.shortfalls(posterior.diagnostics), table.index)
    (name, element), (ess, rhat) = short.idxmax(), table.iloc[short.argmax()]
    by_chain = np.atleast_3d(posterior.kept.draws[name])[..., short[name].argmax()].mean(axis=1)
    enough = int(min(short.max(), 1e3) * 2 + 1) * int(posterior.sweeps)
    ways = [f"raise max_sweeps (about {max(enough, 2 * settings.max_sweeps):,} may do)"]
    if settings.sparse_loadings and k > 1:
        ways.append("set sparse_loadings=False, as zeros among the loadings often make separate modes")
    if settings.sparse_direct_effects and settings.max_direct_effects != 1:
        ways.append("lower max_direct_effects, as sets of correlated predictors can be separate modes")
    ways.append(f"change n_factors from {k}, as too few can make separate modes")
    label = f"{name}[{element!r}]" if element else name
    return ConvergenceError(
        f"After {posterior.sweeps:,} sweeps of each chain, {label} has an effective sample size of "
        f"{ess:.0f} and an R-hat of {rhat:.3f}, against targets of "
        f"{settings.ess:g} and {settings.rhat:g}. "
        f"The chains put it at {', '.join(f'{mean:.3g}' for mean in by_chain)}. "
        f"Short of the targets: {', '.join(short[short > 1].index.unique('quantity'))}. "
        f"You can {'; '.join(ways)}; or, for prediction alone, use PartialFactorRegressor."
    )
