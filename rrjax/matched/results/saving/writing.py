"""Write a fit. Only what is listed here is saved, so no value of a person or a set can slip in."""

from __future__ import annotations

import dataclasses
import io
import json
from collections.abc import Hashable, Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from rrjax import __version__
from rrjax.core.files import write_atomically
from rrjax.core.text import counted
from rrjax.errors import SettingsError
from rrjax.matched.data.assembly import Recipe
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.methods.base import MatchedMethod, OwnMethod
from rrjax.matched.results.codebook import case_totals
from rrjax.matched.results.outputs import FitOutputs
from rrjax.matched.results.pooling import rules
from rrjax.matched.results.saving import FOLLOW_UP, FORMAT, VERSION
from rrjax.matched.results.saving.recipes import saved_recipe

SUMMARIES = (
    "estimate",
    "se",
    "lower",
    "upper",
    "median",
    "p_value",
    "p_positive",
    "ess",
    "rhat",
    "df",
    "fmi",
)
OUTPUTS = ("coefficients", "gamma", "covariance", "log_likelihood", "loadings")
POOLED = (rules.BY_COPY, rules.WITHIN, rules.COMPLETE_DF)


def write_fit(fit: FitOutputs, path: str | PathLike[str], with_data: bool) -> None:
    book, method, kept = fit.codebook, fit.method, fit._kept
    arrays = {f"values.{name}": value for name, value in fit._with_intercept.items() if name in SUMMARIES}
    scales = [name for name in fit.draw_names if name in kept and kept[name].ndim == 2]
    outputs = {*OUTPUTS, *POOLED, *scales, *(f"theme_{name}" for name in SUMMARIES)}
    arrays |= {f"outputs.{name}": value for name, value in kept.items() if name in outputs}
    arrays |= {"scale": book.scale, "themes.weights": book.themes.matrix, "themes.scale": book.themes.scale}

    recipe, private = saved_recipe(fit._recipe), [] if fit._data is None else fit._data.cautions
    if with_data:
        arrays |= {f"rows.{name}": value for name, value in _row_arrays(fit.data).items()}
        if recipe is None:
            raise SettingsError(
                "These rows cannot be saved with the fit, since its formula has splines, summaries or "
                "recoded factors. Save it without them, and load it with load_fit(path, data=data)."
            )
    elif fit._recipe and (unfitted := _unfitted_factors(fit._recipe)):
        recipe = None  # it would list their levels, which may be ids
        references = [f"{name} = {fit._recipe.terms.levels[name][0]}" for name in unfitted]
        private = [note for note in book.notes if note in private or any(each in note for each in references)]
    notes = [note for note in book.notes if note not in private]
    if private and not with_data:
        notes.append(
            f"Not saved, since it may quote the data: {counted(len(private), 'note')} on wild values, levels "
            "or terms with no estimate."
        )
    header = {
        "format": FORMAT,
        "version": VERSION,
        "rrjax": __version__,
        "arrays": list(arrays),
        "method": {
            "name": method.name,
            "title": method.title,
            "settings": _settings(method),
            "level": method.level,
            "interval": method.interval_kind,
            "wald": method.gives_wald_intervals,
            "pilot": method.pilot() is not None,
            "sampler": fit.sampler if "sampler" in kept else "",
            "notes": fit.notes,
            "withheld": fit.withheld,
        },
        "exposures": book.exposures,
        "confounders": book.confounders,
        "themes": book.themes.names,
        "variables": book.variables,
        "spreads": {name: [each.sd, each.iqr, each.step] for name, each in book.spreads.items()},
        "entangled": book.entangled,
        "dichotomised": book.dichotomised,
        "robust": book.robust,
        "kind": book.kind.name,
        "origin": book.origin and [book.origin.terms, book.origin.offset],
        "used": [book.usage.rows, book.usage.sets, book.usage.cases],
        "left_out": {reason: [each.rows, each.sets] for reason, each in book.usage.left_out.items()},
        "case_totals": fit._saved.case_totals if fit._saved else case_totals(fit.data),
        "notes": notes,
        "recipe": recipe,
        "rows": _rows(fit.data) if with_data else None,
    }
    content = io.BytesIO()
    np.savez(content, header=np.array(json.dumps(header, default=_plain).encode()), **arrays)  # type: ignore[arg-type]
    write_atomically(Path(path), content.getvalue(), "Give a file in a writable folder.")


def _unfitted_factors(recipe: Recipe) -> set[Hashable]:
    """The categorical variables that have levels on which the sets say nothing."""
    terms, constant = recipe.terms, recipe.aliased.constant
    return {name for term, span in terms.spans.items() if constant[span].any() for name in term} & set(
        terms.levels
    )


def _settings(method: MatchedMethod) -> str:
    if isinstance(method, OwnMethod):  # a function's text could show the data that are bound to it
        return repr(method.given) if dataclasses.is_dataclass(method.given) else method.name
    return repr(method)


def _plain(value: object) -> object:
    """NumPy's numbers as Python's, and ids of other kinds, such as dates, as text."""
    return value.tolist() if isinstance(value, np.ndarray | np.number | np.bool_) else str(value)


def _rows(data: StudyData) -> Mapping[str, object]:
    columns = data.rows.columns.values()
    return {
        "labels": data.rows.labels.to_list(),
        "sets": data.set_labels.to_list(),
        "levels": [list(each.categories) if isinstance(each, pd.Categorical) else None for each in columns],
        "cautions": data.cautions,
    }


def _row_arrays(data: StudyData) -> dict[str, np.ndarray]:
    rows, sets = data.rows, data.sets
    columns = [each.codes if isinstance(each, pd.Categorical) else each for each in rows.columns.values()]
    arrays = {
        "x": rows.x,
        "offset": rows.offset,
        "case": rows.case,
        "set": rows.set_index,
        "order": sets.order,
    }
    optional = {"weight": sets.weight, "cluster": sets.cluster, "block": rows.block}
    arrays |= {name: value for name, value in optional.items() if value is not None}
    if rows.follow_up is not None:
        arrays |= dict(zip(FOLLOW_UP, rows.follow_up, strict=True))
    return arrays | {"columns": np.array(columns, float)}
