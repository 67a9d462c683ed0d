"""The parts of a design without matching, in pure JAX: the arrays that methods take, and frames."""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Bool, Float

from rrjax.errors import SettingsError
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.likelihood.risk_sets import RiskSets
from rrjax.matched.likelihood.running_sums import Chains
from rrjax.matched.likelihood.unmatched import Unmatched
from rrjax.study.engine.python.data_sets import Frames
from rrjax.study.matched_sets import checked_themes

People = Float[Array, "people terms"]
Themes = Float[ArrayLike, "exposures themes"] | None


def cohort_arrays(
    x: People, time: Float[Array, " people"], event: Bool[Array, " people"], themes: Themes = None
) -> MatchedArrays:
    """Make the arrays for Cox regression, for people who are all at risk from the start.

    Args:
        x: Everyone's exposures, then confounders, on the working scale: `working_unit(x[None])` gives it.
        time: Of the event or of censoring. No two events may be tied, so draw continuous times.
        event: Which it was.
        themes: W, with a row for each exposure. By default every column is an exposure, in no theme.

    Returns:
        The data for a design to return.

    Raises:
        SettingsError: If the shapes do not agree.
    """
    x, time, event = _checked(x, time, event)
    order, places = jnp.lexsort((event, -time)), jnp.arange(len(x), dtype="int32")
    cohort = RiskSets(
        x=(x - x.mean(axis=0))[order],
        offset=jnp.zeros(len(x)),
        present=jnp.ones(len(x), bool),
        chains=Chains((places,), places == 0),
        events=places,
        is_event=event[order] != 0,
        comparisons=jnp.asarray(len(x) - 1, float),
    )
    return MatchedArrays((cohort,), checked_themes(themes, x.shape[1]))


def unmatched_arrays(x: People, case: Bool[Array, " people"], themes: Themes = None) -> MatchedArrays:
    """Make the arrays for logistic regression. Methods estimate one more term, the last: the intercept.

    Args:
        x: Everyone's exposures, then confounders, on the working scale: `working_unit(x[None])` gives it.
        case: A mask of the cases.
        themes: W, with a row for each exposure. By default every column is an exposure, in no theme.

    Returns:
        The data for a design to return. The intercept's column is 10, so its divisor in a `Truth` is 0.1.

    Raises:
        SettingsError: If the shapes do not agree.
    """
    x, case = _checked(x, case)
    people = Unmatched.of(x, case != 0, jnp.zeros(len(x)), jnp.ones(len(x), bool))
    return MatchedArrays((people,), checked_themes(themes, x.shape[1]))


def _checked(*arrays: ArrayLike) -> list[Array]:
    x, *outcomes = (jnp.asarray(each, float) for each in arrays)
    if x.ndim != 2 or any(each.shape != x.shape[:1] for each in outcomes):
        shapes = ", ".join(str(np.shape(each)) for each in arrays)
        raise SettingsError(
            f"x must have shape (people, terms), and the outcomes (people,); these have {shapes}."
        )
    return [x, *outcomes]


def people_frames(terms: Sequence[str], x: np.ndarray, **outcomes: np.ndarray) -> Frames:
    """A row for each person, with the outcomes and then the terms. Axis 0 runs over data sets."""
    long = pd.DataFrame({name: each.ravel() for name, each in outcomes.items()})
    long = pd.concat([long, pd.DataFrame(x.reshape(len(long), -1), columns=list(terms))], axis=1)
    return Frames(long, np.full(len(x), x.shape[1]))
