"""From a method's outputs on the working scale to frames of effects in the user's units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from rrjax.core.text import suggestion
from rrjax.errors import DataError
from rrjax.matched.data import columns
from rrjax.matched.data.kinds.words import MATCHED, Kind
from rrjax.matched.methods.base import Outputs

IN_UNITS = ("estimate", "se", "lower", "upper")
UNIT_FREE = ("p_value", "p_positive", "association", "ess", "rhat", "df", "fmi")


def effect_table(
    values: Outputs,
    unit: np.ndarray | float,
    index: pd.Index,
    kind: Kind = MATCHED,
    **more: np.ndarray | ExtensionArray,
) -> pd.DataFrame:
    """The columns that `Fit.summary` describes. A limit or an error that the method lacks is NaN.

    `unit` divides each effect. It is negative for the effect of a fall. `more` are further columns.
    """
    table = {name: np.asarray(values.get(name, np.nan), float) / unit for name in IN_UNITS}
    falls, limits = np.asarray(unit) < 0, (table["lower"], table["upper"])
    table["lower"], table["upper"] = np.where(falls, *limits[::-1]), np.where(falls, *limits)
    table["se"] = np.abs(table["se"])
    with np.errstate(over="ignore"):
        ratios = (np.exp(table[source]) for source in ("estimate", "lower", "upper"))
        table |= zip(kind.ratio_columns, ratios, strict=True)
    if "median" in values:
        table["median"] = values["median"] / unit
    if "p_positive" in values:
        positive = np.where(falls, 1 - values["p_positive"], values["p_positive"])
        values = {**values, "p_positive": positive, "association": np.maximum(positive, 1 - positive)}
    table |= {name: values[name].astype(float) for name in UNIT_FREE if name in values}
    table |= more
    frame = pd.DataFrame(dict(enumerate(table.values())), index, copy=False)
    frame.columns = text_index(tuple(table)).view()
    return frame


@lru_cache(64)
def text_index(labels: tuple[str, ...]) -> pd.Index:
    """Copy it before use. It is kept because pandas takes longer to read text than a small fit takes."""
    return pd.Index(labels)


def summarise_draws(draws: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """The posterior summaries of each quantity on the last axis."""
    pooled, tail = draws.reshape(-1, draws.shape[-1]), (1 - level) / 2
    lower, median, upper = np.quantile(pooled, [tail, 0.5, 1 - tail], axis=0)
    return {
        "estimate": pooled.mean(axis=0),
        "se": pooled.std(axis=0, ddof=1),
        "lower": lower,
        "upper": upper,
        "median": median,
        "p_positive": (pooled > 0).mean(axis=0),
    }


def wald_contrasts(
    contrasts: np.ndarray, values: Outputs, covariance: np.ndarray, level: float = 0.95
) -> dict[str, np.ndarray]:
    """Wald intervals and p-values for the rows of `contrasts`, from the terms' own intervals at `level`."""
    from scipy.special import ndtr, ndtri, stdtr, stdtridf

    estimate, variance = contrasts @ values["estimate"], np.sum(contrasts @ covariance * contrasts, axis=1)
    # `reduced` fixes some contrasts, such as the difference of two members of a theme.
    fixed = variance <= 1e-12 * (np.abs(contrasts) @ np.nan_to_num(values["se"])) ** 2
    se = np.sqrt(np.where(fixed, np.nan, variance))
    # With clusters each term has a multiplier of its own. A contrast takes the largest among its terms'.
    multipliers = (values["upper"] - values["estimate"]) / np.where(values["se"] > 0, values["se"], np.nan)
    involved = (contrasts != 0) & ~np.isnan(values["se"])
    multiplier = np.where(involved, multipliers, 0).max(axis=1)
    # The p-value agrees with the interval: it is from the t distribution that has that multiplier.
    upper_tail, statistic = (1 + level) / 2, -np.abs(estimate) / se
    is_normal = multiplier <= ndtri(upper_tail) * (1 + 1e-6)
    tail = np.where(is_normal, ndtr(statistic), stdtr(stdtridf(upper_tail, multiplier), statistic))
    limits = {"lower": estimate - multiplier * se, "upper": estimate + multiplier * se}
    return {"estimate": estimate, "se": se, **limits, "p_value": 2 * tail}


def contrast_vector(weights: Mapping[str, float], terms: Sequence[str]) -> np.ndarray:
    """A user's weights, checked, with one for each term."""
    if not isinstance(weights, Mapping | pd.Series):
        raise DataError("Give a contrast as a dict from term to weight, such as {'lead': 1, 'cadmium': -1}.")
    given = pd.Series(weights, name="contrast", dtype=object)
    if unknown := [name for name in given.index if name not in terms]:
        raise DataError(f"There is no term {unknown[0]!r}. {suggestion(unknown[0], terms)}")
    vector = pd.Series(columns.numbers(given), given.index).reindex(terms, fill_value=0).to_numpy()
    if np.isnan(vector).any() or not vector.any():
        raise DataError("A contrast needs a number for each of its terms, and one that is not zero.")
    return vector


def theme_contrasts(themes: np.ndarray) -> np.ndarray:
    """For each theme, the contrast of the exposures that gives gamma wherever beta = W gamma.

    That is least squares of beta on W, which for a theme that overlaps no other is its members' mean effect.
    A theme that is a combination of others has no gamma of its own, and gets that mean.
    """
    least_squares, means = np.linalg.pinv(themes), (themes / np.sum(themes**2, axis=0)).T
    alone = np.count_nonzero(themes.T @ themes, axis=1) == 1
    identified = np.isclose(np.diag(least_squares @ themes), 1)
    return np.where((identified & ~alone)[:, None], least_squares, means)
