"""From a file to spectra: which columns they are, and which rows can be used."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rrjax.cli.files.formats import Wanted, key
from rrjax.cli.files.reading import Reading, read_table
from rrjax.core.text import counted, listed, repeated, suggestion
from rrjax.errors import DataError, SettingsError
from rrjax.factor.fitted.wavelengths import FEWEST_COLUMNS, NAME
from rrjax.factor.ridge.regressor import PartialFactorRegressor
from rrjax.matched.data.columns import label

ID = re.compile(r"(sample)?[ _.-]?(id|name|no\.?|number|code)|sample")
NUMBER = re.compile(r"X?(\d{1,9}([.,]\d+)?)")
ROW_NAMES = "row name"  # R and pandas write them first, under no heading


class Roles(NamedTuple):
    """The columns that the user names, other than the predictors."""

    responses: list[str]
    covariates: list[str]
    id: str | None
    groups: str | None
    weights: str | None
    categorical: list[str]  # those of the covariates whose numbers are labels


class Spectra(NamedTuple):
    """Rows are labelled by their numbers in the file."""

    X: pd.DataFrame
    y: pd.DataFrame  # for new rows, those responses that the file happens to have
    ids: pd.Series | None
    groups: pd.Series | None = None
    weights: pd.Series | None = None
    unlabelled: pd.DataFrame | None = None
    notes: Sequence[str] = ()


def read_training(
    path: Path, reading: Reading, roles: Roles, columns: list[str], ignore: list[str]
) -> Spectra:
    """Rows with a gap are left out and named. Those that lack only the response are unlabelled."""
    named = [*roles.responses, *roles.covariates, *filter(None, [roles.groups, roles.weights])]
    if twice := repeated(map(key, [*roles.responses, *roles.covariates, *filter(None, [roles.weights])])):
        raise SettingsError(f"The column {twice[0]!r} is named twice. Give each column one role.")
    given = [*named, *filter(None, [roles.id])]
    first = read_table(path, _wanted([], given), reading)  # only for its header, and to see what is text
    _require(first, given, path)
    id_column = roles.id or _usual_id(first, [name for name in named if name != roles.groups])
    others = [name for name in first.columns if name not in (*named, id_column, ROW_NAMES)]
    chosen = _in_ranges(columns, others, "--columns") if columns else _likely_predictors(first, others)
    ignored = set(_in_ranges(ignore, others, "--ignore"))
    predictors = [name for name in chosen if name not in ignored]
    if not predictors:
        raise DataError(f"{path.name!r} has no columns of numbers left to predict from. Check its layout.")

    labels = [name for name in (id_column, roles.groups) if name and name not in roles.covariates]
    frame = _read(path, reading, [*predictors, *named], [*labels, *roles.categorical])
    spectra = _numbers(frame[predictors])
    frame = frame[spectra.notna().any(axis=1)]  # notes under the table have no spectrum
    covariates = [
        _category(frame[name]) if name in roles.categorical else _number_or_category(frame[name])
        for name in roles.covariates
    ]
    X = pd.concat([spectra.loc[frame.index], *covariates], axis=1)
    y = _numbers(frame[roles.responses])
    weights = _numbers(frame[[roles.weights]]).iloc[:, 0] if roles.weights else None
    groups = frame[roles.groups] if roles.groups else None
    if empty := [name for name, missing in X.isna().all().items() if missing]:
        raise DataError(f"{listed(empty)} in {path.name!r} has no values. Do not name it, or use --ignore.")

    whole, labelled = X.notna().all(axis=1), y.notna().any(axis=1)
    used = whole & labelled & pd.concat([whole, groups, weights], axis=1).notna().all(axis=1)
    unlabelled, left_out = (
        whole & ~labelled,
        spectra.index.difference(frame.index[used | (whole & ~labelled)]),
    )
    notes = [
        f"{counted(used.sum(), 'row')} and {counted(len(predictors), 'predictor')}, "
        f"from {predictors[0]!r} to {predictors[-1]!r}."
    ]
    if unused := sorted(set(others) - set(predictors) - ignored, key=others.index):
        notes.append(f"Columns not used: {listed(unused)}. Choose others with --columns.")
    for name, column in X[used].select_dtypes(exclude="number").items():  # so that a typing slip shows
        counts = ", ".join(f"{level!r} {count:,}" for level, count in column.value_counts().items())
        notes.append(f"Rows in each category of {name!r}: {counts}.")
    if slopes := list(X[roles.covariates].select_dtypes("number")):
        notes.append(f"Covariates with one slope: {listed(slopes)}. Name numbered groups in --categorical.")
    if unlabelled.any():
        notes.append(
            f"Used without a response, to learn the factors: rows {listed(frame.index[unlabelled])}."
        )
    if len(left_out):
        notes.append(f"Left out, for missing values: rows {listed(left_out)}.")
    if not used.any():
        raise DataError(
            f"No row of {path.name!r} has both a response and a whole spectrum. Check the columns."
        )
    ids = frame[id_column] if id_column else None
    ids, groups, weights = (None if part is None else part[used] for part in (ids, groups, weights))
    return Spectra(X[used], y[used], ids, groups, weights, X[unlabelled], notes)


def read_new(path: Path, reading: Reading, model: PartialFactorRegressor, id_column: str | None) -> Spectra:
    """The model's columns, found by name in any order. Rows with a gap are kept."""
    if "feature_names_in_" not in vars(model):
        raise SettingsError(
            "The model was fitted on columns without names. Fit it on a frame, and save again."
        )
    names, categories = list(model.feature_names_in_), list(model.categories_)
    # A spreadsheet writes the wavelength 850.0 as 850, and 852.5 as 852,5.
    spellings = {spelling: name for name in names for spelling in _spellings(name)} | {
        name: name for name in names
    }
    given = list(filter(None, [id_column]))
    first = read_table(path, _wanted([*spellings, *given], given), reading)
    _require(first, given, path)
    present = {spellings[name]: name for name in first.columns if name in spellings}
    if absent := [name for name in names if name not in present]:
        raise DataError(
            f"{path.name!r} lacks {len(absent):,} of the model's {len(names):,} columns: {listed(absent)}. "
            "Export the same wavelengths as for training."
        )
    responses = [name for name in model.response_names_ if key(name) in map(key, first.columns)]
    labels = list(filter(None, [id_column or _usual_id(first, [*present.values(), *responses])]))
    frame = _read(path, reading, [*present.values(), *responses], [*labels, *categories])
    frame = frame.rename(columns={spelled: name for name, spelled in present.items()})
    numbers = [name for name in names if name not in categories]
    frame = frame[frame[numbers].apply(_to_number).notna().any(axis=1) | frame[labels].notna().any(axis=1)]
    kinds = [_category(frame[name], known) for name, known in model.categories_.items()]
    X = pd.concat([_numbers(frame[numbers]), *kinds], axis=1)[names]
    if X.dropna().empty:
        raise DataError(f"No row of {path.name!r} has a whole spectrum. Fill or remove the gaps.")
    return Spectra(X, frame[responses].apply(_to_number), frame[labels[0]] if labels else None)


def of_known_categories(model: PartialFactorRegressor, X: pd.DataFrame) -> pd.DataFrame:
    """The whole rows that the model can predict."""
    for name, known in model.categories_.items():
        X = X[X[name].isin(known)]
    return X.dropna()


def _wanted(names: list[str], labels: list[str]) -> Wanted:
    """An index is quicker to search than a list."""
    return Wanted(pd.Index([*names, *labels]).unique(), labels, row_names=ROW_NAMES)


def _read(path: Path, reading: Reading, names: list[str], labels: list[str]) -> pd.DataFrame:
    frame = read_table(path, _wanted(names, labels), reading)
    if twice := set(repeated(frame.columns)) & {*names, *labels}:
        raise DataError(f"{path.name!r} has several columns named {listed(sorted(twice))}. Rename them.")
    return frame


def _require(frame: pd.DataFrame, names: list[str], path: Path) -> None:
    if frame.empty:
        raise DataError(f"{path.name!r} has no rows under its header. Export the spectra again.")
    for name in names:
        if name not in frame:
            raise DataError(f"{path.name!r} has no column {name!r}. {suggestion(name, frame.columns)}")


def _usual_id(frame: pd.DataFrame, taken: list[str]) -> str | None:
    """A column with a name such as "sample", or else a first column of text or of row names."""
    free = frame.columns.difference(taken, sort=False)
    names = [name for name in free if ID.fullmatch(key(name))]
    leading = frame.iloc[:, : 1 + (frame.columns[0] == ROW_NAMES)].dropna(axis=1, how="all")
    names += [str(name) for name, cells in leading.items() if name in free and not _mostly_numbers(cells)]
    names += [ROW_NAMES] if ROW_NAMES in leading else []
    return next(iter(names), None)


def _likely_predictors(frame: pd.DataFrame, names: list[str]) -> list[str]:
    """The spectrum, if most names differ only in a number: the rest are then other laboratory values."""
    parts = [NAME.fullmatch(key(name)) for name in names]
    families = [part and (part["before"], part["after"]) for part in parts]
    for family, count in Counter(filter(None, families)).most_common(1):
        if count >= FEWEST_COLUMNS and count > len(names) / 2:
            return [name for name, own in zip(names, families, strict=True) if own == family]
    others = frame.loc[:, frame.columns.isin(names)]
    return [str(name) for name, column in others.items() if _mostly_numbers(column)]


def _mostly_numbers(column: pd.Series) -> bool:
    cells = column.dropna()
    if cells.dtype.kind in "biuf":
        return len(cells) > 0
    return bool(cells.astype(str).str.fullmatch(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*").mean() > 0.5)


def _in_ranges(items: list[str], names: list[str], flag: str) -> list[str]:
    """The columns that names and ranges pick out, in the file's order."""
    places = {key(name): place for place, name in enumerate(names)}
    picked = np.zeros(len(names), bool)
    for item in items:
        ends = [item] if key(item) in places else item.split(":")
        if len(ends) <= 2 and all(key(end) in places for end in ends):
            low, *_, high = sorted(2 * [places[key(end)] for end in ends])
            picked[low : high + 1] = True
        elif len(ends) == 2 and (inside := _between(ends[0], ends[1], names)).any():
            picked |= inside
        else:
            raise SettingsError(f"{flag} has {item!r}, which picks no predictor. {suggestion(item, names)}")
    return [name for name, chosen in zip(names, picked, strict=True) if chosen]


def _between(first: str, last: str, names: list[str]) -> np.ndarray:
    """Which names hold a number in this range, so that 1100:1400 also finds "1102 nm"."""
    low, high = np.sort(_to_number(pd.Series([first, last])))
    numbers = pd.Series(names).str.extract(f"^{NAME.pattern}$")
    return _to_number(numbers["whole"] + "." + numbers["decimals"].fillna("0")).between(low, high).to_numpy()


def _spellings(name: str) -> list[str]:
    if not (number := NUMBER.fullmatch(name)):
        return []
    value = float(number[1].replace(",", "."))
    forms = [text for digits in range(7) if float(text := f"{value:.{digits}f}") == value]
    return [*forms, *(form.replace(".", ",") for form in forms), *(f"X{form}" for form in forms)]


def _to_number(column: pd.Series) -> pd.Series:
    return pd.to_numeric(column, errors="coerce").astype(float)


def _numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Floats, with NaN for an empty cell. A row with no number at all is a note, and counts as empty."""
    values = table.apply(_to_number)
    present = table.notna() & (table != "")
    notes = values.isna().all(axis=1) & (present.sum(axis=1) < table.shape[1] / 2)
    wrong = (present & ~np.isfinite(values)).to_numpy() & ~notes.to_numpy()[:, None]
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise DataError(
            f"Column {table.columns[column]!r} has {listed([table.iat[row, column]])} in row "
            f"{table.index[row]}, which is not a finite number. Correct it, or leave the cell empty."
        )
    return values


def _category(column: pd.Series, known: Sequence[str] = ()) -> pd.Series:
    """Cells that differ only in letter case get one spelling: the model's, or else the first."""
    cells = column.map(lambda cell: label(cell) or None, na_action="ignore")
    spellings = {key(cell): cell for cell in reversed([*known, *cells.dropna()])}
    return cells.map(lambda cell: cell if cell in known else spellings[key(cell)], na_action="ignore")


def _number_or_category(column: pd.Series) -> pd.Series:
    # Dates name days of measurement, whether they are typed as 05.01.2024 or stored as dates.
    are_numbers = column.dtype.kind not in "mM" and _to_number(column.dropna()).notna().mean() > 0.5
    return _numbers(column.to_frame()).iloc[:, 0] if are_numbers else _category(column)
