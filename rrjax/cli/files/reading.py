"""From the user's files to a study's data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypedDict, Unpack

import pandas as pd

from rrjax.cli.files import formats, number_marks
from rrjax.cli.files.formats import Wanted, key
from rrjax.core.checks import choice
from rrjax.core.text import suggestion
from rrjax.errors import DataError, RrjaxError, SettingsError
from rrjax.matched.data.assembly import Scale
from rrjax.matched.data.columns import VALUE_LABELS, Names, as_names, label
from rrjax.matched.data.formula.functions import CONSTANTS
from rrjax.matched.data.formula.syntax import parse
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.kinds.classes import CLASSES
from rrjax.matched.data.kinds.words import MATCHED, Kind
from rrjax.matched.data.themes import GivenThemes, named_exposures

TEXT, EXCEL = (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm", ".xls")
LABELLED = {".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav"}
LABELLED |= {".sas7bdat": "read_sas7bdat", ".xpt": "read_xport"}
SUFFIXES = (*TEXT, *EXCEL, ".parquet", *LABELLED)
THEMES = Wanted(["exposure", "exposures", "theme", "themes"], others_too=True)
ROUNDED_ID = r"\d([.,]\d+)?E\+(1[1-9]|[2-9]\d)"  # how Excel writes a long number
ID_ROLES = ("strata", "cluster", "id")
DESIGN_ROLES = ("case", "event", "time", "entry", *ID_ROLES, "weights", "counts")


class Reading(NamedTuple):
    """What a file may leave in doubt."""

    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None


class Options(TypedDict, total=False):
    """Arguments of `from_frame` or `from_formula`. Each kind of study takes some of them."""

    scale: Scale
    reference: Mapping[str, object]
    weights: str | None
    cluster: Names
    strata: Names
    case: str
    case_value: object
    counts: str | None
    time: str
    event: str
    entry: str
    event_value: object
    ties: str
    id: Names


class Source(NamedTuple):
    """A file's table, and how a study's data are built from it."""

    frame: pd.DataFrame
    columns: list[str]  # those that the model's terms are made from
    options: Options
    build: Callable[[pd.DataFrame], StudyData]

    def data(self) -> StudyData:
        return self.build(self.frame)


def read_by_columns(
    path: Path,
    reading: Reading,
    kind: Kind = MATCHED,
    *,
    exposures: Names = None,
    confounders: Names = (),
    offset: str | None = None,
    themes: Path | GivenThemes = None,
    also: Sequence[str] = (),
    **options: Unpack[Options],
) -> Source:
    """For `from_frame`. `themes` may be a file too, and `also` names further columns to read."""
    themes = read_themes(themes, reading)
    exposures = as_names(exposures) or [label(name) for name in named_exposures(themes)]
    names = list(map(str, [*exposures, *as_names(confounders), *as_names(offset)]))
    frame, options = read_study_table(path, Wanted([*names, *also]), reading, kind, options)
    build: Callable[..., StudyData] = CLASSES[kind].from_frame
    build = partial(build, exposures=exposures, confounders=confounders, offset=offset, themes=themes)
    return Source(frame, names, options, partial(build, **options))


def read_by_formula(
    path: Path,
    reading: Reading,
    formula: str,
    kind: Kind = MATCHED,
    *,
    themes: Path | None = None,
    rows_of: StudyData | None = None,
    also: Sequence[str] = (),
    **options: Unpack[Options],
) -> Source:
    """For `from_formula`. With `rows_of`, only the rows that those data analyse are used."""
    parsed = parse(formula)
    inside = parsed.role("strata", [])
    names = [node.value for node in parsed.walk() if node.kind == "name" and node.value not in CONSTANTS]
    # F may be fluoride, and lead.abs() uses lead.
    possible = [node.value for node in parsed.walk() if node.kind == "name" and node.value in CONSTANTS]
    possible += [node.value.rpartition(".")[0] for node in parsed.walk() if node.kind == "call"]
    ids = list(map(str, [*inside, *parsed.role("cluster", [])]))
    wanted = Wanted(
        [*parsed.outcomes, *names, *ids, *also], ids, others_too="." in names, if_present=possible
    )
    frame, options = read_study_table(path, wanted, reading, None if inside else kind, options)
    if rows_of is not None and parsed.case in frame:
        # The other rows lose their outcome and stay, so that a spline gets the same knots as it has there.
        frame[parsed.case] = frame[parsed.case].where(frame.index.isin(rows_of.rows.labels))
    build: Callable[..., StudyData] = CLASSES[kind].from_formula
    design = {*parsed.outcomes, *ids, *design_columns(options)}
    used = [name for name in frame if name not in design and ("." in names or name in [*names, *possible])]
    return Source(
        frame, used, options, partial(build, formula, themes=read_themes(themes, reading), **options)
    )


def read_study_table(
    path: Path, model: Wanted, reading: Reading, kind: Kind | None, options: Options
) -> tuple[pd.DataFrame, Options]:
    """The model's columns and the design's. If nothing names a matched study's sets, they are `set`."""
    guessed = kind == MATCHED and not options.get("strata")
    options = options | Options(strata=["set"]) if guessed else options
    ids = [*model.ids, *design_columns(options, ID_ROLES)]
    wanted = model._replace(names=[*design_columns(options), *model.names], ids=ids)
    frame = read_table(path, wanted, reading)
    if guessed and "set" not in frame:
        raise DataError(
            f"There is no column 'set'. {suggestion('set', frame.columns)} Name the sets' column with "
            "--strata. With no matching, use --unmatched; for a cohort, --time and --event."
        )
    return frame, options


def design_columns(options: Options, roles: Iterable[str] = DESIGN_ROLES) -> list[str]:
    """The columns that the options name in these roles."""
    return [str(name) for role in roles for name in as_names(options.get(role))]


def read_themes(themes: Path | GivenThemes, reading: Reading) -> GivenThemes:
    return read_table(themes, THEMES, reading._replace(sheet=None)) if isinstance(themes, Path) else themes


def read_table(path: Path, wanted: Wanted, reading: Reading) -> pd.DataFrame:
    """The file's rows, with its columns spelled as they are wanted and its numbers read as numbers."""
    if reading.decimal is not None:
        choice("--decimal", reading.decimal, [".", ","])
    frame = _read(path, wanted, reading)
    for name, ids in frame.loc[:, frame.columns.isin(wanted.ids)].items():
        if ids.dtype.kind == "O" and len(long := ids[ids.astype(str).str.fullmatch(ROUNDED_ID, na=False)]):
            raise DataError(
                f"Column {name!r} has the id {long.iloc[0]!r} in row {long.index[0]}. A spreadsheet has "
                "rounded it, so different ids may have become equal. Store the ids as text, and save again."
            )
    # A name that is there twice is refused later, if it is used.
    single = frame.columns[~frame.columns.duplicated(keep=False)]
    used = [name for name in single if wanted.uses(name) and name not in wanted.ids]
    texts = {name: number_marks.text_cells(frame[name]) for name in used}
    if reading.decimal == "," or any(map(number_marks.has_marks, texts.values())):
        if path.suffix.lower() in TEXT:  # 1.250 has been read as a fraction, and may be none
            as_written = _read(path, wanted, reading, as_text=True)
            texts = {name: number_marks.text_cells(as_written[name]) for name in used}
        mark = number_marks.decimal_mark(texts, reading.decimal)
        for name, cells in texts.items():
            frame[name] = number_marks.in_plain_form(frame[name], cells, mark)
    return frame


def _read(path: Path, wanted: Wanted, reading: Reading, as_text: bool = False) -> pd.DataFrame:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise DataError(f"Cannot tell the format of {path.name!r}. Save it as one of {', '.join(SUFFIXES)}.")
    if reading.sheet is not None and suffix not in EXCEL:
        raise SettingsError(f"--sheet applies to Excel files, and {path.name!r} is not one.")
    try:
        if suffix in TEXT:
            frame = formats.read_text(path, wanted, reading.encoding, as_text)
        elif suffix in EXCEL:
            frame = formats.read_excel(path, wanted, reading.sheet)
        elif suffix in LABELLED:
            frame = formats.read_labelled(path, LABELLED[suffix], reading.encoding)
        else:
            frame = formats.read_parquet(path)
    except RrjaxError:
        raise
    except UnicodeError as error:
        raise DataError(
            f"{path.name!r} is not {reading.encoding or 'UTF-8'} text ({error}). Save it as UTF-8, or name "
            "its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except Exception as error:  # each format's library has errors of its own for a damaged file
        raise DataError(f"Cannot read {path.name!r} as a {suffix} file: {str(error).strip()}") from None

    spelled = dict(zip(frame.columns, _spelled(frame.columns, wanted.names), strict=True))
    labels = {spelled[name]: each for name, each in frame.attrs.pop(VALUE_LABELS, {}).items()}
    frame = frame.rename(columns=spelled)
    frame = frame.loc[:, frame.columns != ""]  # row names, and empty columns
    frame = frame[~(frame.isna() | frame.isin([""])).all(axis=1)].copy()
    # pandas copies the labels each time that a column is taken, so only those that are needed stay.
    frame.attrs = {VALUE_LABELS: {name: labels[name] for name in labels if wanted.uses(name)}}
    return frame


def _spelled(header: Iterable[object], names: Sequence[str]) -> list[str]:
    """The header, with a name that differs from a wanted one only in letter case spelled as it is wanted."""
    cells = [label(cell) for cell in header]
    present, wanted = set(cells), set(names)
    absent = {key(name): name for name in names if name not in present}
    return [cell if cell in wanted else absent.get(key(cell), cell) for cell in cells]
