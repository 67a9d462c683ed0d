"""Why a fit failed, in terms of the user's columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rrjax.core.status import Status
from rrjax.core.text import listed
from rrjax.errors import ConvergenceError, EstimationError, NotIdentifiedError, SeparationError
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.kinds.words import COHORT, MATCHED
from rrjax.matched.data.scaling import SetLayout
from rrjax.matched.methods.base import MatchedMethod


def explain(
    data: StudyData, method: MatchedMethod, status: Status, direction: np.ndarray | None
) -> EstimationError:
    """The error for a status other than OK. `direction` is the one in which a separated fit ran off."""
    x, names, model = data.rows.x, list(data.terms), "full"
    if status in (Status.SEPARATED, Status.NOT_IDENTIFIED):
        # Where the full model has an estimate, the reduced one lacks it only if its themes are dependent.
        full_failed = "full" in method.rests_on and (status == Status.SEPARATED or _dependent(x, names))
        if "reduced" in method.rests_on and not full_failed:
            count = len(data.exposures)
            x = np.column_stack([x[:, :count] @ data.themes.matrix, x[:, count:]])
            names, model = [*data.themes.names, *data.confounders], "reduced"
    opening = f"Method {method.name!r} has no estimate:"

    if status == Status.SEPARATED:
        culprits = _separating(data, x, names, direction)
        what = "each event from the others at risk" if data.kind == COHORT else "cases from controls"
        return SeparationError(
            f"{opening} in the {model} model, {culprits} separates {what}, so the likelihood "
            "has no finite maximum. The methods 'firth', 'ridge' and 'lasso' give finite estimates."
        )
    if status == Status.NOT_IDENTIFIED:
        comparisons = len(data.rows.x) - data.rows.blocks.max() - 1
        if len(names) > comparisons:
            units = "sets" if data.kind == MATCHED else "rows"
            cause = f"the {model} model has {len(names)} terms, but the {units} allow only "
            cause += f"{comparisons} comparisons"
        else:
            kind = "columns" if model == "full" else "themes and confounders"
            cause = f"the {kind} {listed(_dependent(x, names), 20)} are linearly dependent {data.kind.within}"
        return NotIdentifiedError(f"{opening} {cause}. Remove some of them, or use 'ridge' or 'lasso'.")
    if status == Status.NOT_CONVERGED:
        return ConvergenceError(
            f"{opening} {status.message}. Look for extreme values or separation in the data. Columns in very "
            "different units need scale='auto', and separated data need a prior that is not too vague."
        )
    return EstimationError(f"{opening} {status.message}. Look for extreme values, and keep scale='auto'.")


def _dependent(x: np.ndarray, names: Sequence[str]) -> list[str]:
    """The columns that take part in a linear dependence."""
    x = x - x.mean(axis=0)
    standard = x / np.maximum(np.linalg.norm(x, axis=0), np.finfo(float).tiny)
    variances, directions = np.linalg.eigh(standard.T @ standard)
    share = np.linalg.norm(directions[:, variances < 1e-10], axis=1)
    return [name for name, part in zip(names, share, strict=True) if part > 1e-4]


def _separating(data: StudyData, x: np.ndarray, names: Sequence[str], direction: np.ndarray | None) -> str:
    layout, case = SetLayout(data.rows.blocks), data.rows.case[:, None]

    def cases_lead(values: np.ndarray) -> np.ndarray:
        lowest_case = layout.reduce(np.minimum, np.where(case, values, np.inf))
        highest_control = layout.reduce(np.maximum, np.where(case, -np.inf, values))
        return (lowest_case >= highest_control - 1e-12 * np.abs(values).max(axis=0)).all(axis=0)

    # In a cohort, someone who has an event is among the others at each earlier one.
    if data.kind != COHORT and (alone := cases_lead(x) | cases_lead(-x)).any():
        return ("each of " if alone.sum() > 1 else "") + listed(np.array(names, object)[alone])
    if direction is None:
        return "a combination of the terms"
    size = np.abs(direction[: len(names)]) * np.linalg.norm(x, axis=0)
    moving = [names[term] for term in np.argsort(-size) if size[term] > 1e-3 * size.max()]
    return ("a combination of " if len(moving) > 1 else "") + listed(moving)
