"""`pool`: one result from the fits of several completed copies of a study."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import NormalDist

import numpy as np

from rrjax.core.checks import number
from rrjax.core.status import Status
from rrjax.core.text import listed
from rrjax.errors import DataError, EstimationError, SettingsError
from rrjax.matched.data.kinds.base import ONE_COPY
from rrjax.matched.data.kinds.copies import are_read_alike, may_be_copies
from rrjax.matched.data.kinds.words import UNMATCHED
from rrjax.matched.likelihood.unmatched import INTERCEPT
from rrjax.matched.results.codebook import Codebook, case_totals
from rrjax.matched.results.fit import Fit
from rrjax.matched.results.increments import Spread
from rrjax.matched.results.outputs import WITHOUT_ROWS, Saved
from rrjax.matched.results.pooling import rules
from rrjax.matched.results.pooling.method import PooledMethod

Arrays = dict[str, np.ndarray]
TOGETHER = "Pass the list of their data to fit, which reads them alike and pools them."


def pool(fits: Iterable[Fit], *, df: float | None = None) -> Fit:
    """Combine the fits of one model to completed copies of one study, whatever program imputed them.

    Bayesian fits are pooled by their draws. All others are pooled by Rubin's rules, as in R's mice.

    Args:
        fits: Two or more, by one method. They may have been loaded from files.
        df: The degrees of freedom had nothing been missing. By default, the cases or events less the
            coefficients; for unmatched data the people less the coefficients; and fewer with few clusters.

    Returns:
        A fit, with the first's working scale. Its summary adds `fmi`, the fraction of missing information,
            and under Rubin's rules `df`.

    Raises:
        SettingsError: If there are not two fits, their methods differ, or `df` is out of range.
        DataError: If their terms or their people differ.
        EstimationError: If some copy has no estimate, or no standard errors.
    """
    fits = _checked(fits)
    first, book = fits[0], fits[0].codebook
    if first.is_bayesian and df is not None:
        raise SettingsError("Bayesian fits are pooled by their draws, which have no degrees of freedom.")
    values, kept = _pool_draws(fits) if first.is_bayesian else _pool_estimates(fits, df)
    own_notes = [] if first.is_bayesian else [*dict.fromkeys(note for fit in fits for note in fit.notes)]
    method = PooledMethod(first.method, len(fits), rules.WITHIN in kept, own_notes)
    spreads = {
        name: Spread(*map(float, np.mean([fit.codebook.spreads[name] for fit in fits], axis=0)))
        for name in book.spreads
    }
    book = book._replace(notes=[note for note in book.notes if note != ONE_COPY], spreads=spreads)
    saved = Saved(book, first._recipe, first._saved.case_totals if first._saved else case_totals(first.data))
    return Fit(first._data, method, Status.OK, values, kept, saved)


def _checked(given: Iterable[Fit]) -> list[Fit]:
    fits = list(given) if isinstance(given, Iterable) else []
    if len(fits) < 2 or not all(isinstance(fit, Fit) and not fit.is_pooled for fit in fits):
        raise SettingsError("Pooling takes a list of two fits or more, one for each completed copy.")
    for place, fit in enumerate(fits, 1):
        copy = f"Copy {place} of {len(fits)}"
        if error := fit.error:
            raise type(error)(f"{copy} cannot be pooled, and the rest are not a fair sample. {error}")
        if fit.withheld or np.isnan(fit.values.get("se", np.nan)).all():
            raise EstimationError(f"{copy} has no standard errors to pool. {fit.withheld}".strip())
        if repr(fit.method) != repr(fits[0].method):
            raise SettingsError(f"{copy} was fitted by {fit.method!r}, and the first by {fits[0].method!r}.")
        _check_same_model(fits[0], fit, copy)
    return fits


def _check_same_model(first: Fit, fit: Fit, copy: str) -> None:
    def model(book: Codebook) -> tuple:
        themes = book.themes.names, (book.themes.matrix != 0).tolist()
        return book.exposures, book.confounders, themes, book.kind, book.robust, book.dichotomised

    if model(fit.codebook) != model(first.codebook):
        raise DataError(
            f"{copy} has other terms, themes or design than the first ({listed(fit.codebook.terms)} against "
            f"{listed(first.codebook.terms)}). Build every copy with the same arguments. {TOGETHER}"
        )
    same_people = fit.usage[:3] == first.usage[:3]
    if first._data and fit._data and fit._data.imputation == first._data.imputation != "":
        same_people = may_be_copies(first._data, fit._data)
    if not same_people:
        raise DataError(
            f"{copy} has other people or outcomes than the first ({fit.usage} The first: {first.usage}) "
            "Pooling is for completed copies of one study. To fit different studies, use fit_many."
        )
    if first._data and fit._data:
        if not are_read_alike(first._data, fit._data):
            raise DataError(
                f"{copy} has knots, medians or other summaries of its own, so its coefficients do not mean "
                f"what the first's do. {TOGETHER}"
            )
    elif fit._recipe is None or fit.codebook.dichotomised:
        raise SettingsError(
            f"{copy} may have knots or medians of its own, and lacks its rows. {WITHOUT_ROWS}"
        )


def _conversion(book: Codebook, first: Codebook) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the shift that take a fit's working coefficients to those of the first."""
    matrix, shift = np.diag(first.scale / book.scale), np.zeros(len(book.scale))
    if book.kind != UNMATCHED or not (book.origin and first.origin):
        return matrix, shift
    # The intercept is the log odds at a copy's own means.
    moved = (first.origin.terms - book.origin.terms) / book.scale / INTERCEPT
    matrix = np.block([[matrix, shift[:, None]], [moved, 1]])
    return matrix, np.append(shift, (first.origin.offset - book.origin.offset) / INTERCEPT)


def _pool_draws(fits: Sequence[Fit]) -> tuple[Arrays, Arrays]:
    """Each copy gives the same number of draws, as chains of its own."""
    first = fits[0]
    shape = min((fit._kept["coefficients"].shape[:2] for fit in fits), key=np.prod)

    def chains(fit: Fit, name: str) -> np.ndarray:
        draws = np.concatenate(fit._kept[name])
        draws = draws[np.linspace(0, len(draws) - 1, np.prod(shape)).astype(int).reshape(shape)]
        if name == "coefficients":
            matrix, shift = _conversion(fit.codebook, first.codebook)
            return draws @ matrix.T + shift
        return draws * (first.codebook.themes.scale / fit.codebook.themes.scale if name == "gamma" else 1)

    names = ["coefficients", *(name for name in first.draw_names if name in first._kept)]
    kept = {name: np.concatenate([chains(fit, name) for fit in fits]) for name in names}
    by_copy = kept["coefficients"].reshape(len(fits), np.prod(shape), -1)
    rubin = rules.rubins_rules(by_copy.mean(axis=1), by_copy.var(axis=1).mean(axis=0), np.inf, 0.95)
    values = {"fmi": rubin["fmi"]}
    for name, worst in [("ess", np.min), ("rhat", np.max)]:
        if name in first._values:
            values[name] = worst([fit._values[name] for fit in fits], axis=0)
    return values, kept | {name: first._kept[name] for name in ("sampler", "loadings") if name in first._kept}


def _pool_estimates(fits: Sequence[Fit], df: float | None) -> tuple[Arrays, Arrays]:
    first, level = fits[0], fits[0].method.level
    conversions = [_conversion(fit.codebook, first.codebook) for fit in fits]
    pairs = list(zip(fits, conversions, strict=True))
    estimates = np.array([matrix @ fit.working_coefficients() + shift for fit, (matrix, shift) in pairs])
    complete_df = np.full(
        estimates.shape[1], _residual_df(first) if df is None else number("df", df, 1, np.inf)
    )
    if first.codebook.robust and df is None:
        complete_df = np.minimum(complete_df, _cluster_df([fit._with_intercept for fit in fits], level))
    kept: Arrays = {}
    if "covariance" in first._kept:
        within = np.mean([matrix @ fit._kept["covariance"] @ matrix.T for fit, (matrix, _) in pairs], axis=0)
        total = within + (1 + 1 / len(fits)) * np.cov(estimates, rowvar=False)
        kept = {rules.BY_COPY: estimates, rules.WITHIN: within, rules.COMPLETE_DF: complete_df}
        kept["covariance"], variance = total, np.diag(within)
    else:
        variance = np.mean([matrix**2 @ _variance(fit) for fit, (matrix, _) in pairs], axis=0)
    if "theme_estimate" in first._kept:
        ratios = np.array([first.codebook.themes.scale / fit.codebook.themes.scale for fit in fits])
        effects, se = (ratios * [fit._kept[f"theme_{name}"] for fit in fits] for name in ("estimate", "se"))
        fewest = np.fmin.reduce(complete_df[: len(first.codebook.exposures)])
        themes = rules.rubins_rules(effects, np.mean(se**2, axis=0), fewest, level)
        kept |= {f"theme_{name}": value for name, value in themes.items()}
    return rules.rubins_rules(estimates, np.where(variance > 0, variance, np.nan), complete_df, level), kept


def _variance(fit: Fit) -> np.ndarray:
    """Empirical Bayes widens its intervals for bias, which the standard error alone would lose."""
    values = fit._with_intercept
    width = values.get("upper", np.nan) - values.get("lower", np.nan)
    return np.fmax(values["se"], width / 2 / NormalDist().inv_cdf((1 + fit.method.level) / 2)) ** 2


def _residual_df(fit: Fit) -> float:
    book = fit.codebook
    effects = book.themes.names if fit.method.name == "reduced" else book.exposures
    size = book.usage.rows - 1 if book.kind == UNMATCHED else book.usage.cases
    return max(size - len(effects) - len(book.confounders), 1.0)


def _cluster_df(values: Sequence[Arrays], level: float) -> np.ndarray:
    """Those of the t distribution that gives the copies' intervals, which allow for few clusters."""
    from scipy.special import stdtridf

    multiplier = np.mean([(each["upper"] - each["estimate"]) / each["se"] for each in values], axis=0)
    upper_tail = (1 + level) / 2
    return np.where(multiplier <= NormalDist().inv_cdf(upper_tail), np.inf, stdtridf(upper_tail, multiplier))
