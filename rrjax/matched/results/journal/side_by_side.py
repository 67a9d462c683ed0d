"""Any fits, lined up term by term for one table or figure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from rrjax.core.text import repeated
from rrjax.errors import SettingsError
from rrjax.matched.data.kinds.words import Kind
from rrjax.matched.results import reports, tables
from rrjax.matched.results.codebook import Codebook, increments
from rrjax.matched.results.display import by_theme
from rrjax.matched.results.fit import Fit
from rrjax.matched.results.increments import Per, is_per_unit

Fits: TypeAlias = Fit | Sequence[Fit] | Mapping[str, Fit]
Labels: TypeAlias = Mapping[str, str] | None


class SideBySide(NamedTuple):
    """`rows` has each term in order, with its `heading`, its `name` to show and its increment's `per`."""

    fits: dict[str, Fit]
    rows: pd.DataFrame
    summaries: dict[str, pd.DataFrame]  # a row for each of those terms, empty where the fit lacks it
    units: str  # what the effects are for


def kind_of(fits: Mapping[str, Fit]) -> Kind:
    """The words for fits that `titled` has let stand together."""
    return next(iter(fits.values())).codebook.kind


def titled(fits: Fits) -> dict[str, Fit]:
    """Each fit under its label, or its method's title. Fits of one method are numbered."""
    given = list(
        fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Sequence) else [fits]
    )
    if not given or not all(isinstance(fit, Fit) for fit in given):
        raise SettingsError("Give a fit, a comparison, a list of fits, or a dict of fits by label.")
    labels = map(str, fits) if isinstance(fits, Mapping) else [fit.method.name for fit in given]
    titles = [
        reports.title(fit.method) if label == fit.method.name else label
        for label, fit in zip(labels, given, strict=True)
    ]
    if len({fit.codebook.kind.ratio for fit in given}) > 1:
        raise SettingsError("Some of these fits give hazard ratios, and some odds ratios. Show them apart.")
    twice = repeated(titles)
    return {
        f"{title} ({number})" if title in twice else title: fit
        for number, (title, fit) in enumerate(zip(titles, given, strict=True), 1)
    }


def side_by_side(
    fits: Fits, per: Per, labels: Labels, confounders: bool, standardised: bool = False
) -> SideBySide:
    """A variable's increment is the same in every fit: that of the first fit that has it."""
    named, labels = titled(fits), checked_labels(labels)
    books = [fit.codebook for fit in named.values()]
    if len({book.dichotomised for book in books}) > 1:
        raise SettingsError(
            "Fits with and without scale='median' have effects in different units. Show them apart."
        )
    merged = _merged(books, is_per_unit(per))
    amounts, words = increments(merged, per, standardised)
    rows = pd.DataFrame({"amount": amounts, "per": words}, merged.terms)
    rows["name"] = {
        term: _label(book, at, labels) for book in books[::-1] for at, term in enumerate(book.terms)
    }
    themes = {
        term: theme
        for book in books[::-1]
        for term, theme in zip(book.exposures, book.theme_of, strict=False)
    }
    rows = rows if confounders or not merged.exposures else rows.iloc[: len(merged.exposures)]
    rows = by_theme(rows, [themes.get(term, "confounder") for term in rows.index], len(merged.exposures))
    headings = rows.index.get_level_values(0) if rows.index.nlevels > 1 else [""] * len(rows)
    rows = rows.set_axis(rows.index.get_level_values(-1))
    rows["heading"] = [labels.get(name, name) for name in headings]

    summaries = {}
    for label, fit in named.items():
        terms = pd.Index(fit.codebook.terms)
        unit = fit.codebook.scale / rows["amount"].reindex(terms, fill_value=1.0).to_numpy()
        summaries[label] = tables.effect_table(fit.values, unit, terms, merged.kind).reindex(rows.index)
    return SideBySide(named, rows, summaries, reports.unit_text(merged, list(rows["per"])))


def _merged(books: Sequence[Codebook], plain: bool) -> Codebook:
    """Every fit's terms, each as the first fit that has it describes it. Themes are left out."""
    exposures = tuple(dict.fromkeys(term for book in books for term in book.exposures))
    terms = tuple(dict.fromkeys([*exposures, *(term for book in books for term in book.confounders)]))
    first = {term: (book, at) for book in books[::-1] for at, term in enumerate(book.terms)}
    places = [first[term] for term in terms]
    return books[0]._replace(
        exposures=exposures,
        confounders=terms[len(exposures) :],
        scale=np.array([book.scale[at] for book, at in places]),
        # A column may be numbers in one fit and categories in another.
        variables=[
            [name for name in book.variables[at] if plain or name in book.spreads] for book, at in places
        ],
        spreads={} if plain else {name: each for book in books[::-1] for name, each in book.spreads.items()},
    )


def checked_labels(labels: Labels) -> dict[str, str]:
    if not isinstance(labels, Mapping | pd.Series | None):
        raise SettingsError("Give labels as a dict from name to label, such as {'bmi': 'Body mass index'}.")
    return {} if labels is None else {str(name): str(label) for name, label in labels.items()}


def _label(codebook: Codebook, at: int, labels: Mapping[str, str]) -> str:
    """A term's own label, or else that of its variable, followed by its level."""
    term, variables = codebook.terms[at], codebook.variables[at]
    if term in labels or len(variables) != 1 or variables[0] not in labels:
        return labels.get(term, term)
    level = term.removeprefix(variables[0])[1:-1].removeprefix("T.")
    return f"{labels[variables[0]]}: {level}"
