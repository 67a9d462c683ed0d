"""Whether a cohort's hazard ratios stay the same over time: Grambsch and Therneau's score test."""

from __future__ import annotations

from typing import Literal, NamedTuple, cast, get_args

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from rrjax.core.checks import choice
from rrjax.core.compiling import compiled
from rrjax.errors import SettingsError
from rrjax.matched.analyses.fitting import check_is_fit
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.kinds.follow_up import FollowUp
from rrjax.matched.likelihood.risk_sets import RiskSets
from rrjax.matched.results.fit import Fit

Transform = Literal["km", "rank", "log", "identity"]
GLOBAL = "GLOBAL"
NEGLIGIBLE = 1e-9  # the share of a trend's information that the terms themselves may leave to it


class _Extended(NamedTuple):
    """The model with a trend over time for each term, at trends of zero. The trends come last."""

    scores: Float[Array, "units 2*terms"]  # weighted
    information: Float[Array, "2*terms 2*terms"]


def proportional_hazards_test(fit: Fit, *, transform: Transform = "km") -> pd.DataFrame:
    """Test each term for a log hazard ratio that drifts over time, as R's `cox.zph` does.

    With clusters or sampling weights the variance is robust, where R's is not.

    Args:
        fit: A fit of "full" to a cohort.
        transform: The scale of time on which a drift is a straight line: "km" for the Kaplan-Meier estimate
            of the share who have had the event, "rank", "log" or "identity".

    Returns:
        A row for each term, with the levels of a category or the parts of a spline together, and the row
            "GLOBAL" for all at once. Each has the `statistic`, its `df` and its `p_value`; a small one says
            that hazards are not proportional. A term of one column has a `trend`, "rising" or "falling".
            The statistic is NaN where too few times, or too few clusters, bear on a trend.

    Raises:
        SettingsError: If the fit is of another method or not of a cohort, or `transform` cannot be used.
        EstimationError: If the fit has no estimate.
    """
    from scipy.special import chdtrc

    check_is_fit(fit)
    choice("transform", transform, get_args(Transform))
    data = fit.data
    if data.rows.follow_up is None or fit.method.name != "full":
        raise SettingsError("The test of proportional hazards needs a fit of 'full' to CohortData.")
    cohort, clock = (
        cast(RiskSets, data.arrays.groups[0]),
        _clock(data.rows.follow_up, data.rows.case, transform),
    )
    with jax.enable_x64(True):
        padded = np.pad(clock, (0, len(cohort.events) - len(clock)))
        extended = jax.device_get(_extend(cohort, fit.working_coefficients(), padded[:, None]))

    count, rows = len(data.terms), {}
    information = extended.information
    explained = np.linalg.solve(information[:count, :count], information[:count, count:])
    scores = extended.scores[:, count:] - extended.scores[:, :count] @ explained
    score, variance = (
        scores.sum(axis=0),
        information[count:, count:] - information[count:, :count] @ explained,
    )
    spread = np.sqrt(np.maximum(np.diag(information)[count:], np.finfo(float).tiny))
    if (cluster := data.arrays.cluster) is not None:
        by_cluster = pd.DataFrame(scores).groupby(np.asarray(cluster)).sum().to_numpy()
        variance = by_cluster.T @ by_cluster
    score, variance = score / spread, variance / spread / spread[:, None]
    for name, places in [*_terms(data).items(), (GLOBAL, list(range(count)))]:
        sizes, axes = np.linalg.eigh(variance[np.ix_(places, places)])
        testable = sizes[0] > NEGLIGIBLE and (cluster is None or cluster.max() >= len(places))
        statistic = np.sum((score[places] @ axes) ** 2 / sizes) if testable else np.nan
        trend = ("rising" if score[places[0]] > 0 else "falling") if testable and len(places) == 1 else ""
        rows[name] = statistic, len(places), chdtrc(len(places), statistic), trend
    return pd.DataFrame(rows.values(), pd.Index(rows, name="term"), ["statistic", "df", "p_value", "trend"])


def _terms(data: StudyData) -> dict[str, list[int]]:
    """The columns of each term that has any."""
    kept = data.recipe.aliased.kept
    places, found = np.cumsum(kept) - 1, {}
    for term, span in data.recipe.terms.spans.items():
        name = ":".join(map(str, term))
        if own := [int(places[column]) for column in span if kept[column]]:
            found[f"{name} (term)" if name == GLOBAL else name] = own
    return found


def _clock(follow_up: FollowUp, event: np.ndarray, transform: Transform) -> np.ndarray:
    """The transformed and centred time of each event, in the likelihood's order of events."""
    time = follow_up.time[event]
    time = time[np.lexsort((-time, follow_up.stratum[event]))]
    if transform == "log":
        if not time.all():
            raise SettingsError("An event is at time 0, which has no log. Use transform='km' or 'rank'.")
        time = np.log(time)
    elif transform == "rank":
        exits = np.sort(follow_up.time)
        time = (exits.searchsorted(time) + exits.searchsorted(time, "right")) / 2
    elif transform == "km":
        distinct, places, events = np.unique(time, return_inverse=True, return_counts=True)
        entered, left = (np.sort(ends).searchsorted(distinct) for ends in (follow_up.entry, follow_up.time))
        time = 1 - np.append(1, np.cumprod(1 - events / (entered - left)))[places]  # just before each
    return time - time.mean() if np.ptp(time) else 0 * time


@compiled()
def _extend(
    cohort: RiskSets, coefficients: Float[Array, " terms"], clock: Float[Array, "events 1"]
) -> _Extended:
    predictor, powers = cohort.predictor(coefficients), clock ** jnp.arange(3)[:, None, None]
    plain, once, twice = jax.lax.map(lambda emphasis: cohort.information(predictor, emphasis), powers)
    scores = jnp.hstack(jax.lax.map(lambda emphasis: cohort.unit_scores(predictor, emphasis), powers[:2]))
    return _Extended(cohort.weighted(scores.T).T, jnp.block([[plain, once], [once, twice]]))
