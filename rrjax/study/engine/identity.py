"""A design's or a method's settings as JSON. Keys are made from them, so the recipe must never change."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import json
import math
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache, partial
from pathlib import Path, PurePath
from typing import TypeAlias

import numpy as np
import pandas as pd

from rrjax.core.files import known_as
from rrjax.errors import SettingsError

Json: TypeAlias = "Mapping[str, Json] | list[Json] | str | float | None"

LISTED_CELLS = 400  # a larger array is described by its shape and a digest

# The settings with which rrjax's own classes were first released. One that a class gains later counts only
# when it is changed, so that the same seed goes on giving the same data sets, and stored studies resume.
_SAMPLED = "ess rhat sampler level confounder_sd"
_POPULATION = "effects people correlation loadings prevalence themes groups confounders terms"
FIRST_SETTINGS = {
    "ThresholdDesign": "rho2 psi sets theme1 theme2 noise prevalence correlated frailty wrong_themes cutoffs",
    "LinearDesign": "effects sets controls correlation loadings prevalence themes groups confounders terms",
    "CohortDesign": f"{_POPULATION} risk dropout",
    "NestedCaseControlDesign": f"{_POPULATION} sets controls",
    "UnmatchedDesign": f"{_POPULATION} risk",
    "ResampledDesign": "effects sets source",
    "PriorDesign": "model sets controls exposures themes confounders c1 c2 a b confounder_sd",
    "FactorRegressionDesign": "case labelled unlabelled columns",
    "WeakFactorDesign": "rows",
    **dict.fromkeys(["FullMLE", "ReducedMLE", "Firth"], "level interval"),
    **dict.fromkeys(["EB1", "EB2"], "level resamples"),
    "BayesRidge": f"{_SAMPLED} c1 c2",
    **dict.fromkeys(["BayesLasso", "TwoStageLasso"], f"{_SAMPLED} c1 c2 a b"),
    "PartialFactorPrior": f"{_SAMPLED} factors max_kappa",
    "PartialFactorMethod": "n_factors penalties estimate adaptive name",
    "BayesianPartialFactorMethod": "n_factors sparse_loadings sparse_factor_effects sparse_direct_effects "
    "slab_variance ess rhat max_sweeps",
    "ConjugateRidgeMethod": "",
    "FactorRegressionMethod": "n_factors",
    "GPriorMethod": "g",
}
# Where a later setting's default is not what the class did before it had the setting, this is what it did.
FORMER_VALUES: dict[str, dict[str, Json]] = {
    "EB1": {"interval": "bca"},
    "EB2": {"interval": "bca"},
    "BayesianPartialFactorMethod": {"max_direct_effects": 20_000},  # as many as there can be columns
    "PartialFactorPrior": {"odds_ratio": "that of the prior in 0.1.0"},  # which no setting gives
}
# Settings that were never the user's to give. Format 1 folders list them for subclasses of built-in methods.
HIDDEN_VALUES = [("attempt", 0), ("jumps", False)]


def settings_of(item: object) -> dict[str, object]:
    """The fields that the user gave a dataclass."""
    fields = [field for field in fields_of(item) if field.init or field.metadata.get("setting")]
    return {field.name: _as_annotated(field, getattr(item, field.name)) for field in fields}


def unchanged_additions(item: object) -> dict[str, Json]:
    """The settings that a dataclass gained later, and whose values leave it as it was."""
    settings, ours = settings_of(item), type(item).__module__.startswith("rrjax.")
    # A user's subclass of a built-in class inherits the settings that the built-in one gains.
    base = next(filter(_is_released, type(item).__mro__), object)
    gained = {field.name for field in fields_of(base)} - set(FIRST_SETTINGS.get(base.__name__, "").split())
    former = FORMER_VALUES.get(base.__name__, {})
    unchanged = {}
    for field in fields_of(item):
        added = field.name in gained or field.metadata.get("added") or (ours and not field.repr)
        if added and field.name in settings:
            default = field.default_factory() if callable(field.default_factory) else field.default
            if (value := describe(settings[field.name])) == describe(former.get(field.name, default)):
                unchanged[field.name] = value
    return unchanged


def fields_of(item: object) -> tuple[dataclasses.Field, ...]:
    return dataclasses.fields(item) if dataclasses.is_dataclass(item) else ()


def _is_released(kind: type) -> bool:
    return kind.__module__.startswith("rrjax.") and kind.__name__ in FIRST_SETTINGS


def _as_annotated(field: dataclasses.Field, value: object) -> object:
    """`psi=2` and `psi=2.0` are one design."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        return value
    choices = annotated_types(field)
    return float(value) if "float" in choices and "int" not in choices else value


def annotated_types(field: dataclasses.Field) -> list[str]:
    """The alternatives in a field's annotation, as text."""
    annotation = field.type.__name__ if field.type in (float, int, bool, str) else str(field.type)  # type: ignore[union-attr]
    return annotation.replace("typing.Optional[", "").rstrip("]").replace(" ", "").split("|")


def describe(item: object) -> Json:
    """An object's type and settings, equal for equal objects in any process."""
    match item:
        case Enum():
            return item.name
        case None | bool() | int() | str():
            return item
        case float():
            return float(item) + 0.0 if math.isfinite(item) else str(item)
        case PurePath():
            return known_as(item)
        case Mapping():
            return {str(name): describe(value) for name, value in item.items()}
        case tuple(_asdict=as_dict):  # type: ignore[misc]
            return {"type": type(item).__name__, "settings": describe(as_dict())}
        case list() | tuple() | range():
            return [describe(value) for value in item]
        case set() | frozenset():
            return sorted(map(describe, item), key=json.dumps)
        case partial():
            return describe([item.func, item.args, item.keywords])
        case _ if inspect.ismethod(item):
            return describe([item.__func__, item.__self__])
        case object(__name__=name) if callable(item):  # type: ignore[misc]
            return {"function": name}
        case pd.DataFrame():
            return describe({"index": [*item.index], "columns": [*item.columns], "values": item.to_numpy()})
        case object(__array__=_):  # type: ignore[misc]
            array = np.asarray(item)
            if array.size <= LISTED_CELLS or array.dtype.kind not in "biuf":
                return describe(array.tolist())
            return {"shape": list(array.shape), "sha256": array_digest(array)}
    return {"type": type(item).__name__, "settings": describe(_identifying_settings(item))}


def _identifying_settings(item: object) -> dict[str, object]:
    if dataclasses.is_dataclass(item):
        unchanged = unchanged_additions(item)
        return {name: value for name, value in settings_of(item).items() if name not in unchanged}
    try:
        return vars(item)
    except TypeError:
        raise SettingsError(
            f"A study cannot record {item!r}. Use numbers, text, paths, arrays, functions or dataclasses "
            "as settings, and draw random numbers from the key."
        ) from None


def array_digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array, "<f8").tobytes()).hexdigest()


def file_digests(item: object) -> list[str]:
    """Stands for the content of each file that a `Path` among a design's settings leads to."""
    if isinstance(item, PurePath) and (file := Path(item).absolute()).is_file():
        try:
            return [_file_digest(file, file.stat().st_mtime_ns, file.stat().st_size)]
        except OSError as error:
            raise SettingsError(f"Cannot read {item}, which a design names: {error.strerror}.") from error
    if dataclasses.is_dataclass(type(item)):
        item = settings_of(item)
    parts = item.values() if isinstance(item, Mapping) else item if isinstance(item, list | tuple) else ()
    return [each for part in parts for each in file_digests(part)]


@lru_cache(maxsize=64)
def _file_digest(file: Path, modified: int, size: int) -> str:
    """Every design in a grid may name one large file, so it is read again only if it has been touched."""
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
