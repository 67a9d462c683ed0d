"""Read a saved fit. Nothing that the file names is imported or run."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray
from numpy.lib.npyio import NpzFile

from rrjax.core.method import Estimates
from rrjax.core.status import Status
from rrjax.errors import DataError, SettingsError, StoreError
from rrjax.matched.data.assembly import Origin, Recipe, Rows, Sets
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.kinds.classes import CLASSES
from rrjax.matched.data.kinds.follow_up import FollowUp
from rrjax.matched.data.kinds.people import USAGES
from rrjax.matched.data.kinds.words import COHORT, KINDS, MATCHED
from rrjax.matched.data.selection import LeftOut
from rrjax.matched.data.themes import Themes
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.methods.base import MatchedMethod, Outputs
from rrjax.matched.results.codebook import Codebook, case_totals
from rrjax.matched.results.fit import Fit
from rrjax.matched.results.increments import Spread
from rrjax.matched.results.outputs import Saved
from rrjax.matched.results.saving import FOLLOW_UP, FORMAT, VERSION
from rrjax.matched.results.saving.recipes import loaded_recipe

DAMAGE = (BadZipFile, EOFError, LookupError, RuntimeError, TypeError, ValueError, zlib.error)


@dataclass(frozen=True, eq=False, repr=False)
class SavedMethod(MatchedMethod):
    """What a file says of the method. It describes the fit, and cannot be run again."""

    about: Mapping

    def __post_init__(self) -> None:
        for member in ("name", "title", "level"):
            object.__setattr__(self, member, self.about[member])

    def __repr__(self) -> str:
        return self.about["settings"]

    def check(self, data: MatchedArrays) -> None:
        raise SettingsError(
            f"This needs refits, and a loaded fit has its method only as text. Fit {self!r} again."
        )

    def estimate(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        raise NotImplementedError  # no data pass `check`

    @property
    def interval_kind(self) -> str:
        return self.about["interval"]

    @property
    def gives_wald_intervals(self) -> bool:
        return self.about["wald"]

    def notes(self, values: Outputs) -> list[str]:
        return list(self.about["notes"])

    def withheld(self, values: Outputs) -> str:
        return self.about["withheld"]

    def pilot(self) -> MatchedMethod | None:
        return self if self.about["pilot"] else None


def load_fit(path: str | PathLike[str], *, data: StudyData | None = None) -> Fit:
    """Read a file that `Fit.save` wrote.

    Args:
        path: The file.
        data: The data that were fitted, built again, for whatever needs the rows.

    Returns:
        The fit. It prints, summarises, tabulates and plots as it did. Its method cannot be run again.

    Raises:
        StoreError: If the file is missing, damaged, or from a later release.
        DataError: If `data` are not those that were fitted.
    """
    try:
        header, arrays = _read(Path(path))
        book, totals = _codebook(header, arrays), np.array(header["case_totals"])
        recipe = loaded_recipe(header["recipe"], book.kind) if header["recipe"] else None
        saved = (
            _data(header["rows"], _under("rows.", arrays), book, recipe)
            if recipe and header["rows"]
            else None
        )
        method, values, kept = (
            SavedMethod(header["method"]),
            _under("values.", arrays),
            _under("outputs.", arrays),
        )
        if sampler := header["method"]["sampler"]:
            kept["sampler"] = np.array(sampler)
    except DAMAGE as error:
        raise StoreError(f"{path} is damaged, or was not written by Fit.save. Save the fit again.") from error
    if (data := saved if data is None else _checked(data, book, totals)) is not None:
        book = book._replace(notes=data.notes)
    return Fit(data, method, Status.OK, values, kept, Saved(book, recipe, totals))


def _read(path: Path) -> tuple[dict, dict[str, np.ndarray]]:
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            if ZipFile(file).testzip():
                raise BadZipFile("a checksum is wrong")
            header = json.loads(archive["header"].item())
            if header["format"] != FORMAT:
                raise ValueError(header["format"])
            if header["version"] > VERSION:
                raise StoreError(
                    f"{path} has format version {header['version']}, and this release reads up to {VERSION}. "
                    "Upgrade rrjax."
                )
            return header, {name: archive[name] for name in header["arrays"]}
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error


def _under(prefix: str, arrays: Outputs) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def _codebook(header: Mapping, arrays: Outputs) -> Codebook:
    rows, sets, cases = header["used"]
    kind, origin = KINDS[header.get("kind", "matched")], header.get("origin")
    return Codebook(
        exposures=tuple(header["exposures"]),
        confounders=tuple(header["confounders"]),
        scale=arrays["scale"],
        themes=Themes(tuple(header["themes"]), arrays["themes.weights"], arrays["themes.scale"]),
        usage=USAGES[kind](
            rows, sets, cases, {reason: LeftOut(*each) for reason, each in header["left_out"].items()}
        ),
        notes=header["notes"],
        variables=header["variables"],
        spreads={name: Spread(*each) for name, each in header["spreads"].items()},
        entangled=header["entangled"],
        dichotomised=header["dichotomised"],
        robust=header["robust"],
        kind=kind,
        origin=origin and Origin(np.array(origin[0]), origin[1]),
    )


def _data(about: Mapping, arrays: Outputs, book: Codebook, recipe: Recipe) -> StudyData:
    def index(labels: list) -> pd.Index:
        return pd.Index([tuple(each) if isinstance(each, list) else each for each in labels])

    named = zip(recipe.terms.model.categorical, arrays["columns"], about["levels"], strict=True)
    columns = {
        name: values if levels is None else pd.Categorical.from_codes(values.astype(int), levels)
        for name, values, levels in named
    }
    follow_up = FollowUp(*(arrays[name] for name in FOLLOW_UP)) if book.kind == COHORT else None
    set_labels, id_columns = (
        index(about["sets"]),
        recipe.roles.strata if book.kind == MATCHED else recipe.roles.id,
    )
    if book.kind == MATCHED or (id_columns and recipe.roles.weights is None):
        set_labels = set_labels.set_names(list(id_columns))
    return CLASSES[book.kind](
        exposures=book.exposures,
        confounders=book.confounders,
        scale=book.scale,
        themes=book.themes,
        usage=book.usage,
        set_labels=set_labels,
        sets=Sets(arrays.get("weight"), arrays.get("cluster"), arrays["order"]),
        rows=Rows(
            arrays["x"],
            arrays["offset"],
            arrays["case"],
            arrays["set"],
            index(about["labels"]),
            columns,
            arrays.get("block"),
            follow_up,
        ),
        recipe=recipe,
        notes=[*book.notes, *about["cautions"]],
        cautions=about["cautions"],
        origin=book.origin,
    )


def _checked(data: StudyData, book: Codebook, totals: np.ndarray) -> StudyData:
    if not isinstance(data, StudyData):
        raise DataError(
            f"Expected a study's data, not {type(data).__name__}. Build it as you did for the fit."
        )
    same = (data.kind, data.exposures, data.confounders, data.usage[:3]) == (
        book.kind,
        book.exposures,
        book.confounders,
        book.usage[:3],
    )
    if not (same and np.allclose(data.scale, book.scale, atol=0) and np.allclose(case_totals(data), totals)):
        raise DataError(
            f"These are not the data that were fitted: their terms or values differ. The fit: {book.usage} "
            "Build them from the same table, with the same arguments."
        )
    return replace(data, themes=book.themes)
