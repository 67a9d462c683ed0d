"""A study described in a TOML file."""

from __future__ import annotations

import importlib
import inspect
import sys
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rrjax.cli.reading import Reading, read_matched
from rrjax.core.text import suggestion
from rrjax.errors import SettingsError
from rrjax.matched.data.matched_data import MatchedData
from rrjax.study.engine.design import Design, Plan, grid
from rrjax.study.simulation import labelled, resolve

DESIGNS = {
    "threshold": "rrjax.study.threshold:ThresholdDesign",
    "linear": "rrjax.study.linear:LinearDesign",
    "resampled": "rrjax.study.resampled:ResampledDesign",
    "factor_regression": "rrjax.study.regression:FactorRegressionDesign",
    "weak_factor": "rrjax.study.regression_example:WeakFactorDesign",
}
STUDY_KEYS = ("design", "methods", "replicates", "seed")


def read_study(path: Path) -> Plan:
    """Data files and modules that the study names are found beside it."""
    try:
        study = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise SettingsError(f"Cannot read {path} as TOML in UTF-8: {error}.") from None
    _check_keys(study, STUDY_KEYS, str(path))
    sections = study.get("design", [])
    sections = [sections] if isinstance(sections, dict) else sections
    if not (sections and isinstance(sections, list) and all(isinstance(each, dict) for each in sections)):
        raise SettingsError(f'{path} needs a [[design]] section, with a line such as type = "linear".')
    if not (study.get("methods") and isinstance(study["methods"], list)):
        raise SettingsError(
            f'{path} needs a line such as methods = ["full", "ridge"], above its first section.'
        )
    designs = [design for section in sections for design in _designs(dict(section), path.parent)]
    methods = _methods(study["methods"], designs[0], path.parent)
    return Plan(designs, methods, **{name: study[name] for name in ("replicates", "seed") if name in study})


def _check_keys(given: Iterable[str], allowed: Iterable[str], owner: str) -> None:
    allowed = list(allowed)
    for key in given:
        if key not in allowed:
            hint = "Put it above the first section." if key in STUDY_KEYS else suggestion(key, allowed)
            raise SettingsError(
                f"{owner} has no setting {key!r}. {hint} Its settings are {', '.join(allowed)}."
            )


def _check_arguments(make: Any, given: Iterable[str], owner: str) -> None:
    parameters, given = inspect.signature(make).parameters, list(given)
    if not any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
        _check_keys(given, parameters, owner)
    for name, each in parameters.items():
        if (
            each.default is each.empty
            and name not in given
            and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        ):
            raise SettingsError(f"{owner} needs the setting {name!r}.")


def load_object(reference: str, folder: Path | None = None) -> Any:
    """The object that `module:name` refers to."""
    module, _, name = reference.partition(":")
    if folder is not None and str(folder.absolute()) not in sys.path:
        sys.path.insert(0, str(folder.absolute()))
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise SettingsError(f"Cannot load {reference!r}: {error}. Write it as module:name.") from error


def _designs(section: dict[str, Any], folder: Path) -> list[Design]:
    kind, vary = section.pop("type", None), section.pop("vary", {})
    if not isinstance(kind, str) or (kind.lower() not in DESIGNS and ":" not in kind):
        raise SettingsError(
            f'A [[design]] has the type {kind!r}. Use {", ".join(DESIGNS)}, or "module:Class" for your own.'
        )
    if not isinstance(vary, dict):
        raise SettingsError("vary must be a table of lists, as in vary.sets = [100, 200].")
    make = load_object(kind, folder) if ":" in kind else load_object(DESIGNS[kind.lower()])
    _check_arguments(make, [*section, *vary], f"The design {kind!r}")
    if kind.lower() == "resampled" and "data" in section:
        section["data"] = _matched_data(section["data"], folder)
    return grid(make, vary, **section)


def _matched_data(section: Any, folder: Path) -> Any:
    if not (isinstance(section, dict) and isinstance(section.get("file"), str)):
        raise SettingsError(
            'A resampled design needs a [design.data] section with file = "...", case and strata.'
        )
    options = dict(section)
    file = folder / Path(options.pop("file")).expanduser()
    reading = Reading(*(options.pop(name, None) for name in Reading._fields))
    _check_arguments(MatchedData.from_frame, ["frame", *options], "[design.data]")
    if isinstance(themes := options.get("themes"), str):
        options["themes"] = folder / Path(themes).expanduser()
    return read_matched(file, reading, **options)


def _methods(entries: list[Any], design: Design, folder: Path) -> dict[str, Any]:
    entries = [entry if isinstance(entry, Mapping) else {"name": entry} for entry in entries]
    made = [_method(dict(entry), design, folder) for entry in entries]
    unlabelled = [method for entry, method in zip(entries, made, strict=True) if "label" not in entry]
    automatic = iter(labelled(design, unlabelled) if unlabelled else ())
    labels = [str(entry["label"]) if "label" in entry else next(automatic) for entry in entries]
    if len(set(labels)) < len(labels):
        raise SettingsError(f"The methods' labels must differ, and they are {labels}.")
    return dict(zip(labels, made, strict=True))


def _method(options: dict[str, Any], design: Design, folder: Path) -> Any:
    name, _ = options.pop("name", None), options.pop("label", None)
    if not isinstance(name, str):
        raise SettingsError('Each of the methods is a name, or a table such as {name = "ridge", c2 = 0.5}.')
    found = load_object(name, folder) if ":" in name else resolve(design, name)
    if inspect.isfunction(found) and options:
        raise SettingsError(f"The method {name!r} is a function, so it has no settings. Make it a dataclass.")
    if not (options or isinstance(found, type)):
        return found
    make = found if isinstance(found, type) else type(found)
    _check_arguments(make, options, f"The method {name!r}")
    return make(**{key: tuple(value) if isinstance(value, list) else value for key, value in options.items()})
