"""The user's own choices, restated for whoever reads the results."""

from __future__ import annotations

import numpy as np

from rrjax.core.text import counted, listed
from rrjax.matched.data.assembly import Recipe
from rrjax.matched.data.kinds.words import MATCHED, UNMATCHED
from rrjax.matched.data.selection import Roles, Selection

FEW_CLUSTERS = 30


def design_notes(recipe: Recipe, used: Selection) -> list[str]:
    terms, roles, kind = recipe.terms, recipe.roles, recipe.roles.kind
    notes = _model_notes(roles, used)
    if references := [f"{name} = {level}" for name, level in terms.references.items()]:
        notes.append(f"Reference levels: {', '.join(references)}.")
    if matched_on := [terms.names[column] for column in np.flatnonzero(recipe.aliased.matched_on)]:
        notes.append(f"No estimate for {listed(matched_on)} alone: it is constant {kind.within}.")
    if terms.model.offsets:
        notes.append("The model has an offset.")
    noun = "set" if kind == MATCHED else "row"
    if roles.counts is not None:
        distinct = counted(len(used.labels), noun)
        notes.append(f"The totals count each of {distinct} as many times as {roles.counts!r} says.")
    if roles.weights is not None:
        notes.append(f"{noun.capitalize()}s are weighted by {roles.weights!r}, read as sampling weights.")
    if used.cluster is not None:
        count = int(used.cluster.max()) + 1
        notes.append(f"Standard errors are robust to dependence within {counted(count, 'cluster')}.")
        if count < FEW_CLUSTERS:
            notes[-1] += " With so few they are too small, which the limits and p-values allow for."
    return notes


def _model_notes(roles: Roles, used: Selection) -> list[str]:
    if roles.kind == UNMATCHED:
        return ["Logistic regression, with an intercept and no matching."]
    if used.follow_up is None:
        return []
    model = f"Cox regression on {roles.time!r}, with {roles.ties.capitalize()}'s handling of ties"
    if roles.strata:
        model += f" and a baseline hazard for each value of {listed(roles.strata)}"
    if roles.entry is None:
        return [f"{model}."]
    entry = f"Rows are at risk after {roles.entry!r}."
    if not (roles.id or roles.cluster):
        entry += " Each is taken for a different person; if people have several, name their id."
    return [f"{model}.", entry]
