"""Wald's test of several terms at once, which is robust where there are clusters."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import jax
import numpy as np

from rrjax.core.checks import flag
from rrjax.core.compiling import compiled
from rrjax.core.text import counted, listed, suggestion
from rrjax.errors import SettingsError
from rrjax.matched.analyses.dose_response import curve_contrasts, observed_values, partners
from rrjax.matched.analyses.fitting import check_is_fit
from rrjax.matched.data.columns import Names, as_names
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.themes import compact
from rrjax.matched.methods.robust import joint_small_sample
from rrjax.matched.results.fit import Fit
from rrjax.matched.results.pooling.rules import pooled_wald_test

NEGLIGIBLE = 1e-9  # beside the largest singular value or eigenvalue
CURVE_POINTS = 1000

_joint_small_sample = compiled()(joint_small_sample)


class JointTest(NamedTuple):
    """The test that several coefficients, or combinations of them, are all zero.

    Attributes:
        hypothesis: What is tested, in words.
        statistic: Wald's, from the robust covariance if there are clusters or sampling weights.
        df: Its degrees of freedom.
        p_value: Its chi-squared tail probability. With clusters it is from an F distribution, which allows
            for their number as the p-values of `Fit.summary` do.
        uncorrected_p_value: The chi-squared tail probability, with or without clusters. For a pooled fit
            both p-values are from the F distribution of D1, which is the statistic over `df`.
    """

    hypothesis: str
    statistic: float
    df: int
    p_value: float
    uncorrected_p_value: float

    def __str__(self) -> str:
        robust = "" if self.p_value == self.uncorrected_p_value else ", robust and corrected for the clusters"
        figures = f"{self.statistic:.2f} on {counted(self.df, 'degree')} of freedom, p = {self.p_value:.2g}"
        return f"Wald test of {self.hypothesis}: {figures}{robust}."


def joint_test(fit: Fit, terms: Names, *, nonlinear: bool = False) -> JointTest:
    """Test that several terms all have no effect, or that a column's effect is a straight line.

    Args:
        fit: A fit of "full", or of "firth" with Wald intervals.
        terms: One name or several. Each is a row of `Fit.summary`; or else a term of the formula, such as
            "x:smoking" or "ns(x, df=3)"; or else a theme; or else a column, for all the terms that it enters.
        nonlinear: Take the names as columns, and test only how their curves depart from straight lines.

    Returns:
        The statistic and its p-value.

    Raises:
        SettingsError: If the fit is of another method, a name is unknown, a curve has nothing to test, or
            there are too few clusters for so many terms.
        EstimationError: If the fit has no estimate.
    """
    from scipy.special import chdtrc, fdtrc

    check_is_fit(fit)
    if fit.method.name not in ("full", "firth") or not fit.method.gives_wald_intervals:
        raise SettingsError("A joint test needs a fit of 'full' or 'firth' with interval='wald'.")
    data, names, estimate = fit.first_copy, as_names(terms), fit.values["estimate"]
    if not names:
        raise SettingsError("Name the terms to test.")
    if flag("nonlinear", nonlinear):
        contrasts = np.vstack([_bends(data, name) for name in dict.fromkeys(names)])
        hypothesis = f"non-linearity in {listed(names)}"
    else:
        chosen = sorted({place for name in names for place in _places(data, name)})
        contrasts, hypothesis = np.eye(len(estimate))[chosen], listed(data.terms[place] for place in chosen)

    if fit.is_pooled:
        ratio, denominator = pooled_wald_test(contrasts, fit._kept)
        p_value, df = float(fdtrc(len(contrasts), denominator, ratio)), len(contrasts)
        return JointTest(f"{hypothesis}, pooled over the copies", df * ratio, df, p_value, p_value)
    df, covariance = len(contrasts), contrasts @ fit.working("covariance") @ contrasts.T
    inflation, denominator = 1.0, np.inf
    if data.arrays.cluster is not None:
        with jax.enable_x64(True):
            whole = np.pad(contrasts, [(0, 0), (0, data.arrays.n_terms - len(estimate))])  # for any intercept
            correction = _joint_small_sample(
                data.arrays.groups, fit.working_coefficients(), data.arrays.cluster, whole
            )
        inflation, denominator = float(correction.inflation), float(correction.degrees_of_freedom) - df + 1
        spread = np.sqrt(np.diag(covariance))
        if not denominator > 0 or np.linalg.eigvalsh(covariance / np.outer(spread, spread))[0] < NEGLIGIBLE:
            raise SettingsError(
                f"Too few clusters bear on {hypothesis} for a test of them all. Test fewer terms."
            )
    effects = contrasts @ estimate
    statistic = float(effects @ np.linalg.solve(covariance, effects))
    p_value = uncorrected = float(chdtrc(df, statistic))
    if np.isfinite(denominator):  # Hotelling's T squared, which is exact for equal clusters
        ratio = statistic / inflation**2 * denominator / (df * (denominator + df - 1))
        p_value = float(fdtrc(df, denominator, ratio))
    return JointTest(hypothesis, statistic, df, p_value, uncorrected)


def _places(data: StudyData, name: Hashable) -> list[int]:
    """The estimates that a name stands for."""
    terms, kept, wanted = data.recipe.terms, data.recipe.aliased.kept, compact(str(name))
    made_of = [term for term, span in terms.spans.items() for column in span if kept[column]]
    factors = sorted(wanted.split(":"))  # x:z is z:x
    in_theme = data.themes.matrix[:, [theme == name for theme in data.themes.names]].any(axis=1)
    for matches in (
        [compact(term) == wanted for term in data.terms],
        [sorted(compact(":".join(map(str, term))).split(":")) == factors for term in made_of],
        in_theme,
        [name in terms.model.sources(term) for term in made_of],
    ):
        if np.any(matches):
            return np.flatnonzero(matches).tolist()
    known = [*(":".join(map(str, term)) for term in made_of), *data.terms, *data.themes.names]
    raise SettingsError(f"The fit has no estimate for {name!r}. {suggestion(name, known)}")


def _bends(data: StudyData, column: Hashable) -> np.ndarray:
    """Independent contrasts that are all zero exactly when the column's curve is straight."""
    grid = np.unique(observed_values(data, column))
    if others := partners(data, column):
        raise SettingsError(
            f"{column!r} interacts with {listed(others)}, so it has many curves. Name the terms that bend "
            "them, or use likelihood_ratio_test."
        )
    grid = grid[np.linspace(0, len(grid) - 1, min(len(grid), CURVE_POINTS)).astype(int)]
    curves, line = curve_contrasts(data, column, grid, grid[0], {}), grid - grid[0]
    lengths = np.linalg.norm(curves, axis=0)
    curves, line = curves / np.where(lengths > 0, lengths, 1), line / np.linalg.norm(line)
    _, sizes, directions = np.linalg.svd(curves - np.outer(line, line @ curves), full_matrices=False)
    bends = directions[sizes > NEGLIGIBLE] * lengths
    if not 0 < len(bends) < np.count_nonzero(lengths):
        raise SettingsError(
            f"A test of non-linearity needs terms that allow a straight line in {column!r} and something "
            f"more, such as ns({column}, df=3)."
        )
    return bends
