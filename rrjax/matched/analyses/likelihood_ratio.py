"""Likelihood-ratio tests: of two nested fits, or of the themes against the full model."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from rrjax.core.checks import flag
from rrjax.core.compiling import compiled
from rrjax.core.text import counted, listed
from rrjax.errors import SettingsError
from rrjax.matched.analyses.fitting import check_is_data, fit, free_directions
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.likelihood.conditional import Groups, information, reparametrise
from rrjax.matched.results.codebook import people_per_row
from rrjax.matched.results.fit import Fit

MAX_DIRECTIONS = 64  # with more terms, Bartlett's factor is averaged over this many fixed random directions
NESTED = 1e-6  # the most of a smaller model's column, by length, that the larger model may leave unexplained


class LikelihoodRatioTest(NamedTuple):
    """The test of a smaller model against a larger one.

    Attributes:
        statistic: Twice the gain in log likelihood.
        df: The degrees of freedom: how many more coefficients the larger model has.
        p_value: The chi-squared tail probability of `statistic / correction`.
        correction: Bartlett's factor, by which the statistic runs high with few cases for each term. It is 1
            if none is applied.
        uncorrected_p_value: The tail probability of `statistic` itself, which R's `anova` gives.
    """

    statistic: float
    df: int
    p_value: float
    correction: float
    uncorrected_p_value: float

    def __str__(self) -> str:
        return f"Likelihood-ratio test: {self._figures()}."

    def _figures(self) -> str:
        text = f"{self.statistic:.2f} on {counted(self.df, 'degree')} of freedom, p = {self.p_value:.2g}"
        if self.correction == 1:
            return text
        without = f"{self.uncorrected_p_value:.2g} without it"
        return f"{text} after Bartlett's correction by {self.correction:.2f} ({without})"


class ThemeTest(LikelihoodRatioTest):
    """The test of `reduced` against `full`."""

    def __str__(self) -> str:
        return f"Likelihood-ratio test of the themes against the full model: {self._figures()}."


def likelihood_ratio_test(
    smaller: Fit | StudyData, larger: Fit | None = None, *, bartlett: bool | None = None
) -> LikelihoodRatioTest:
    """Test whether a larger model fits better than one that it contains. A small p-value says it does.

    Args:
        smaller: A fit of "full" or "reduced". Or, alone, a study with themes, to test whether every
            exposure's effect is what its themes imply.
        larger: Another such fit, of the same rows. The models are compared by what they can express, so a
            straight line is nested in a spline.
        bartlett: Whether to correct `p_value` for the size of the sample. By default the test of themes is
            corrected, and that of two fits is R's `anova`.

    Returns:
        The statistic and its p-value.

    Raises:
        SettingsError: If the fits are not by maximum likelihood, not of the same rows, not nested or the same
            model; if a study has no themes; or if there are clusters or sampling weights.
        EstimationError: If either model has no estimate.
    """
    corrected = larger is None if bartlett is None else flag("bartlett", bartlett)
    if larger is not None:
        return _compare(smaller, larger, corrected)
    if isinstance(smaller, Fit):
        raise SettingsError(
            "Give two fits, the smaller and the larger. To test terms of one, use joint_test."
        )
    check_is_data(smaller)
    _refuse_clusters(smaller)
    fits = fit(smaller, "reduced"), fit(smaller, "full")
    if len(smaller.exposures) == len(smaller.themes.names):
        raise SettingsError("There are as many themes as exposures, so the two models are the same.")
    return ThemeTest(*_compare(*fits, corrected))


def _refuse_clusters(data: StudyData) -> None:
    if data.sets.cluster is not None:
        raise SettingsError(
            "A likelihood-ratio test cannot honour clusters or sampling weights. Use joint_test, which can."
        )


def _compare(first: object, second: object, corrected: bool) -> LikelihoodRatioTest:
    from scipy.special import chdtrc

    if not (isinstance(first, Fit) and isinstance(second, Fit)):
        raise SettingsError("Give two results of fit, such as fit(data, 'full'), or one study with themes.")
    models = [(each, free_directions(each, "A likelihood-ratio test")) for each in (first, second)]
    (smaller, few), (larger, many) = sorted(models, key=lambda model: model[1].shape[1])
    _refuse_clusters(smaller.data)
    _refuse_clusters(larger.data)

    # The smaller model's columns, and then its fitted predictor, as combinations of the larger one's columns.
    order, rows = _same_rows(smaller.data, larger.data), larger.data.rows
    x, offset = smaller.data.matrix[order], smaller.data.rows.offset[order] - rows.offset
    wanted = np.column_stack([x @ few, x @ smaller.working_coefficients() + offset])
    available = larger.data.matrix @ many
    lengths = np.linalg.norm(available, axis=0)
    weights = np.linalg.lstsq(available / lengths, wanted)[0] / lengths[:, None]
    lacking = np.linalg.norm(wanted - available @ weights, axis=0) > NESTED * np.linalg.norm(wanted, axis=0)
    if lacking.any():
        terms = np.array(smaller.data.terms, object)[few[: len(smaller.data.terms), lacking[:-1]].any(axis=1)]
        raise SettingsError(
            f"The models are not nested: the larger cannot express {listed(terms) or 'the other offset'}. "
            "Add that to it, or compare the fits by their aic."
        )
    if (df := many.shape[1] - few.shape[1]) == 0:
        raise SettingsError("The two fits are of the same model, so there is nothing to test.")

    statistic, correction = max(2 * (larger.log_likelihood - smaller.log_likelihood), 0.0), 1.0
    if corrected:
        inner, truth = many @ weights[:, :-1], many @ weights[:, -1]
        with jax.enable_x64(True):
            correction += max(float(_excess_of_mean(larger.data.arrays.groups, inner, many, truth)), 0) / df
    p_value, uncorrected = chdtrc(df, [statistic / correction, statistic]).tolist()
    return LikelihoodRatioTest(statistic, df, p_value, correction, uncorrected)


def _same_rows(first: StudyData, second: StudyData) -> np.ndarray:
    """The place in `first` of each row of `second`: by the rows' labels, or else by their order."""
    ours, theirs = first.rows, second.rows

    def agree(order: np.ndarray) -> bool:
        pairings = len(np.unique(ours.blocks[order] * len(order) + theirs.blocks))
        same_sets = pairings == ours.blocks.max() + 1 == theirs.blocks.max() + 1
        return same_sets and np.array_equal(_outcomes(first)[order], _outcomes(second))

    same_model = (first.kind, first.recipe.roles.ties) == (second.kind, second.recipe.roles.ties)
    if not same_model:
        raise SettingsError("The fits have different likelihoods: the kind of data, or the ties, differ.")
    if len(ours.labels) == len(theirs.labels):
        orders = [np.arange(len(ours.labels))]
        if ours.labels.is_unique and theirs.labels.is_unique:
            orders.insert(0, ours.labels.get_indexer(theirs.labels))
        for order in orders:
            if (order >= 0).all() and agree(order):
                return order
    raise SettingsError(
        f"The fits are not of the same rows, sets and outcomes: one has {first.usage.rows:,} rows and the "
        f"other {second.usage.rows:,}. Fit both to one table, without the rows that either model lacks."
    )


def _outcomes(data: StudyData) -> np.ndarray:
    """For each row, whether it is a case, its count, and in a cohort the number of its risk sets."""
    rows, outcomes = data.rows, [data.rows.case, people_per_row(data)]
    if rows.follow_up is not None:
        start, stop = rows.follow_up.ranges(rows.case)
        outcomes.append(stop - start)
    return np.column_stack(outcomes)


@compiled()
def _excess_of_mean(groups: Groups, smaller: Array, larger: Array, truth: Float[Array, " terms"]) -> Array:
    """How far the statistic's mean exceeds its degrees of freedom, if the smaller model holds at `truth`."""
    return _excess(groups, larger, truth) - _excess(groups, smaller, truth)


def _excess(groups: Groups, model: Float[Array, "terms free"], truth: Array) -> Array:
    """Lawley's term of order 1/n in the mean of one model's statistic against the truth.

    In coordinates with unit information it is a sum, over the axes, of the information's first two
    derivatives, which are the score's third and fourth cumulants.
    """
    size = model.shape[1]
    factor = jnp.linalg.cholesky(model.T @ information(groups, truth) @ model)
    standard = reparametrise(groups, solve_triangular(factor, model.T, lower=True).T, truth)

    def along(direction: Array) -> Array:
        def slope(at: Array) -> Array:
            return jax.jvp(lambda point: information(standard, point), (at,), (direction,))[1]

        third, fourth = jax.jvp(slope, (jnp.zeros(size),), (direction,))
        return (3 * jnp.trace(third) ** 2 + 2 * jnp.sum(third**2) - 3 * jnp.trace(fourth)) / 12

    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(size, min(size, MAX_DIRECTIONS))))[0]
    return size * jax.lax.map(along, directions.T).mean()
