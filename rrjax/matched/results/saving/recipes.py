"""How a saved fit reads new rows: its columns, levels and formula terms, as plain JSON."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NotRequired, TypedDict

import numpy as np
import pandas as pd

from rrjax.matched.data.aliasing import Aliased
from rrjax.matched.data.assembly import Recipe, Scale
from rrjax.matched.data.formula.functions import SUMMARIES
from rrjax.matched.data.formula.model import REMEMBERING, FormulaModel
from rrjax.matched.data.formula.syntax import Node
from rrjax.matched.data.kinds.words import Kind
from rrjax.matched.data.selection import Roles, Ties
from rrjax.matched.data.terms import Model, Terms, Values


class SavedRecipe(TypedDict):
    """A column's name may be a number, so what goes by name is a list of pairs."""

    columns: list[tuple[Hashable, bool]]  # and whether each holds categories
    expressions: dict[str, list] | None  # of a formula's variables: [kind, value, arguments, keywords]
    levels: list[tuple[Hashable, list[str]]]  # the reference first
    exposures: list[list[Hashable]]  # each term's variables
    confounders: list[list[Hashable]]
    offsets: list[Hashable]
    case: Hashable
    strata: list[Hashable]
    weights: Hashable
    counts: Hashable
    cluster: list[Hashable]
    scale: Scale
    cutoffs: list[float] | None
    left_out: list[list[bool]]  # for each column of the terms: matched on, constant, dependent
    cohort: NotRequired[tuple[Hashable, Hashable, list[Hashable], Ties]]  # time, entry, id and ties


def saved_recipe(recipe: Recipe | None) -> SavedRecipe | None:
    """None for a formula that learned from the rows. Its knots or limits may be some person's values."""
    if recipe is None:
        return None
    terms, roles, model, aliased = recipe.terms, recipe.roles, recipe.terms.model, recipe.aliased
    if not all(isinstance(name, str | int | np.integer) for name in [*model.categorical, *roles.names]):
        return None
    expressions = None
    if isinstance(model, FormulaModel):
        if model.contrasts or not all(_needs_no_rows(node, model) for node in model.variables.values()):
            return None
        expressions = {str(name): _as_list(node) for name, node in model.variables.items()}
    return SavedRecipe(
        columns=list(model.categorical.items()),
        expressions=expressions,
        levels=list(terms.levels.items()),
        exposures=list(map(list, model.exposures)),
        confounders=list(map(list, model.confounders)),
        offsets=model.offsets,
        case=roles.case,
        strata=list(roles.strata),
        weights=roles.weights,
        counts=roles.counts,
        cluster=list(roles.cluster),
        scale=recipe.scale,
        cutoffs=None if recipe.cutoffs is None else recipe.cutoffs.tolist(),
        left_out=np.column_stack([aliased.matched_on, aliased.constant, aliased.dependent]).tolist(),
        cohort=(roles.time, roles.entry, list(roles.id), roles.ties),
    )


def loaded_recipe(saved: SavedRecipe, kind: Kind) -> Recipe:
    exposures, confounders = list(map(tuple, saved["exposures"])), list(map(tuple, saved["confounders"]))
    model = Model(exposures, confounders, saved["offsets"], dict(saved["columns"]), {})
    levels = dict(saved["levels"])
    if (expressions := saved["expressions"]) is not None:
        model = FormulaModel(exposures, confounders, model.offsets, model.categorical, {})
        model.variables = {name: _as_node(tree) for name, tree in expressions.items()}
        model.memories = {
            model.variables[name]: {"levels": np.array(each, object)} for name, each in levels.items()
        }
        # A column's levels are those of the variable that is made of it.
        model.seen_levels = {
            source: each for name, each in levels.items() for source in model.sources((name,))
        }
    else:
        model.seen_levels = dict(levels)
    values: Values = {name: np.zeros(1) for term in [*exposures, *confounders] for name in term}
    values |= {name: pd.Categorical(each, each) for name, each in levels.items()}
    design = (saved["case"], saved["strata"], None, saved["weights"], saved["counts"], saved["cluster"])
    roles = Roles(*design, kind, *saved.get("cohort", (None, None, [], "efron")))
    cutoffs = None if saved["cutoffs"] is None else np.array(saved["cutoffs"])
    return Recipe(
        Terms(model, values, 1), roles, saved["scale"], cutoffs, Aliased(*np.array(saved["left_out"]).T)
    )


def _needs_no_rows(variable: Node, model: FormulaModel) -> bool:
    """A column, a factor of one, or arithmetic on each row's own numbers."""
    inner = variable.arguments[0] if variable.value == "factor" and len(variable.arguments) == 1 else variable
    return inner.kind == "name" or not any(
        model.categorical.get(part.value)
        if part.kind == "name"
        else part.kind == "text" or part.value in REMEMBERING | SUMMARIES
        for part in variable.walk()
    )


def _as_list(node: Node) -> list:
    return [node.kind, node.value, list(map(_as_list, node.arguments)), list(node.keywords)]


def _as_node(tree: list) -> Node:
    kind, value, arguments, keywords = tree
    return Node(kind, value, tuple(map(_as_node, arguments)), tuple(keywords))
