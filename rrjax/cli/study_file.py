"""A study described in a TOML file."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import pkgutil
import re
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

from rrjax.cli.files.reading import Reading, read_by_columns
from rrjax.core.files import WrittenPath
from rrjax.core.method import Method, MethodLike
from rrjax.core.text import suggestion
from rrjax.core.user_code.marking import python_mark
from rrjax.core.user_code.namespaces import is_library
from rrjax.errors import RrjaxError, SettingsError
from rrjax.matched.data.matched_data import MatchedData
from rrjax.study.engine.design import Design, DesignLike, Plan, grid
from rrjax.study.engine.identity import annotated_types, fields_of
from rrjax.study.engine.python.functions import design_maker
from rrjax.study.simulation import labelled, resolve

Table = dict[str, Any]  # as TOML gives it: a value may have any type until it is checked

DESIGNS = {
    "threshold": "rrjax.study.threshold:ThresholdDesign",
    "linear": "rrjax.study.linear:LinearDesign",
    "cohort": "rrjax.study.population:CohortDesign",
    "nested_case_control": "rrjax.study.population:NestedCaseControlDesign",
    "unmatched": "rrjax.study.population:UnmatchedDesign",
    "resampled": "rrjax.study.resampled:ResampledDesign",
    "factor_regression": "rrjax.study.regression:FactorRegressionDesign",
    "weak_factor": "rrjax.study.regression_example:WeakFactorDesign",
}
# The TOML values that suit a field with each annotation, and what to call them.
PLAIN_TYPES = {
    "float": ((int, float), "a number"),
    "int": ((int,), "a whole number"),
    "bool": ((bool,), "true or false"),
    "str": ((str,), "text in quotes"),
    "None": ((), "left out"),
}
STUDY_KEYS = ("design", "methods", "replicates", "seed", "until_mcse", "max_replicates")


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
    return Plan(designs, methods, **{name: study[name] for name in STUDY_KEYS[2:] if name in study})


def _check_keys(given: Iterable[str], allowed: Iterable[str], owner: str) -> None:
    allowed = list(allowed)
    for key in given:
        if key not in allowed:
            hint = "Put it above the first section." if key in STUDY_KEYS else suggestion(key, allowed)
            raise SettingsError(
                f"{owner} has no setting {key!r}. {hint} Its settings are {', '.join(allowed)}."
            )


def _check_arguments(make: Callable[..., object], given: Iterable[str], owner: str) -> None:
    parameters, given = inspect.signature(make).parameters, list(given)
    if not any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
        _check_keys(given, parameters, owner)
    for name, each in parameters.items():
        required = each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        if required and name not in given:
            raise SettingsError(f"{owner} needs the setting {name!r}.")


def _check_types(make: object, settings: Iterable[tuple[str, object]], owner: str) -> None:
    """Check the settings whose fields are annotated as numbers, flags or text."""
    wanted = {field.name: annotated_types(field) for field in fields_of(make)}
    for name, value in settings:
        if name in wanted and PLAIN_TYPES.keys() >= set(wanted[name]):
            types, words = zip(*(PLAIN_TYPES[each] for each in wanted[name]), strict=True)
            if not any(type(value) in each for each in types):
                raise SettingsError(f"{owner} has {name} = {value!r}, which must be {' or '.join(words)}.")


@contextmanager
def _explaining_wrong_types(owner: str, settings: Table) -> Iterator[None]:
    try:
        yield
    except RrjaxError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        shown = ", ".join(f"{name} = {value!r:.40}" for name, value in settings.items())
        raise SettingsError(
            f"{owner} cannot take its settings ({error}). Check the type of each: {shown}."
        ) from error


def _load_own(reference: str, folder: Path, interface: type[Design | Method]) -> Callable:
    """The design or method that `module:name` refers to. Nothing else is handed back to be called."""
    module, _, name = reference.partition(":")
    arguments = ["key"] if interface is Design else ["key", "data"]
    refusal = SettingsError(
        f"{reference!r} is not a {interface.__name__.lower()}. Name "
        f"{'a dataclass' if interface is Design else 'a function or class'} of your own that is called with "
        f"({', '.join(arguments)}), a subclass of rrjax.{interface.__name__}, or code that is marked with "
        "@rrjax.in_python."
    )
    if module.partition(".")[0] in sys.stdlib_module_names or "__" in reference:
        raise refusal  # before it is imported, which would run it
    if str(folder.absolute()) not in sys.path:
        sys.path.insert(0, str(folder.absolute()))
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError, SyntaxError) as error:
        raise SettingsError(f"Cannot load {reference!r}: {error}. Write it as module:name.") from error
    found = design_maker(found) if interface is Design else found
    is_class = isinstance(found, type)
    declared = issubclass(found if is_class else type(found), interface) or python_mark(found)
    home = inspect.getmodule(found.func if isinstance(found, partial) else found)
    if not declared and (home is None or is_library(home.__name__)):
        raise refusal
    if interface is Design and not (is_class and dataclasses.is_dataclass(found)):
        raise refusal
    try:
        # A class has a `__call__` of its own only if its instances can be called.
        calls = (
            [vars(base)["__call__"] for base in found.__mro__ if "__call__" in vars(base)] if is_class else []
        )
        inspect.signature(partial(calls[0], "self") if is_class else found).bind(*arguments)
    except (TypeError, ValueError, IndexError):
        raise refusal from None
    return found


def _designs(section: Table, folder: Path) -> list[DesignLike]:
    kind, vary = section.pop("type", None), section.pop("vary", {})
    if not isinstance(kind, str) or (kind.lower() not in DESIGNS and ":" not in kind):
        raise SettingsError(
            f'A [[design]] has the type {kind!r}. Use {", ".join(DESIGNS)}, or "module:Class" for your own.'
        )
    if not isinstance(vary, dict):
        raise SettingsError("vary must be a table of lists, as in vary.sets = [100, 200].")
    make = _load_own(kind, folder, Design) if ":" in kind else pkgutil.resolve_name(DESIGNS[kind.lower()])
    owner = f"The design {kind!r}"
    _check_arguments(make, [*section, *vary], owner)
    varied = [(name, value) for name, values in vary.items() if isinstance(values, list) for value in values]
    _check_types(make, [*section.items(), *varied], owner)
    if kind.lower() == "resampled" and "data" in section:
        section["data"] = _matched_data(section["data"], folder)
    section, vary = _with_paths(make, section, folder), _with_paths(make, vary, folder)
    with _explaining_wrong_types(owner, section | vary):
        return grid(make, vary, **section)


def _with_paths(make: object, settings: Table, folder: Path) -> Table:
    """Text for a field that is annotated as a Path becomes one, starting from the study's file."""

    def as_path(value: object) -> object:
        if isinstance(value, list):
            return [as_path(each) for each in value]
        return WrittenPath.of(folder, value) if isinstance(value, str) else value

    paths = {field.name for field in fields_of(make) if re.search(r"\bPath\b", str(field.type))}
    return {name: as_path(value) if name in paths else value for name, value in settings.items()}


def _matched_data(section: object, folder: Path) -> MatchedData:
    if not (isinstance(section, dict) and isinstance(section.get("file"), str)):
        raise SettingsError(
            'A resampled design needs a [design.data] section with file = "...", case and strata.'
        )
    with _explaining_wrong_types("[design.data]", section):
        return _read_matched_data(dict(section), folder)


def _read_matched_data(options: Table, folder: Path) -> MatchedData:
    file = folder / Path(options.pop("file")).expanduser()
    reading = Reading(*(options.pop(name, None) for name in Reading._fields))
    _check_arguments(MatchedData.from_frame, ["frame", *options], "[design.data]")
    if isinstance(themes := options.get("themes"), str):
        options["themes"] = folder / Path(themes).expanduser()
    return cast(MatchedData, read_by_columns(file, reading, **options).data())


def _methods(listed: list[object], design: DesignLike, folder: Path) -> dict[str, MethodLike]:
    entries = [entry if isinstance(entry, Mapping) else {"name": entry} for entry in listed]
    made = [_method(dict(entry), design, folder) for entry in entries]
    unlabelled = [method for entry, method in zip(entries, made, strict=True) if "label" not in entry]
    automatic = iter(labelled(design, unlabelled) if unlabelled else ())
    labels = [str(entry["label"]) if "label" in entry else next(automatic) for entry in entries]
    if len(set(labels)) < len(labels):
        raise SettingsError(f"The methods' labels must differ, and they are {labels}.")
    return dict(zip(labels, made, strict=True))


def _method(options: Table, design: DesignLike, folder: Path) -> MethodLike:
    name, _ = options.pop("name", None), options.pop("label", None)
    if not isinstance(name, str):
        raise SettingsError('Each of the methods is a name, or a table such as {name = "ridge", c2 = 0.5}.')
    found, owner = (
        _load_own(name, folder, Method) if ":" in name else resolve(design, name),
        f"The method {name!r}",
    )
    if not (options or isinstance(found, type)):
        return found
    if not (isinstance(found, type) or dataclasses.is_dataclass(found)):
        raise SettingsError(f"{owner} is a function, so it has no settings. Make it a dataclass.")
    kind = found if isinstance(found, type) else type(found)
    # A name such as "pfr" stands for an object with settings of its own, which the file's are added to.
    make = kind if found is kind else partial(dataclasses.replace, found)  # type: ignore[type-var]
    if found is kind:
        _check_arguments(kind, options, owner)
    else:
        _check_keys(options, [field.name for field in dataclasses.fields(kind) if field.repr], owner)
    _check_types(kind, options.items(), owner)
    options = _with_paths(kind, options, folder)
    with _explaining_wrong_types(owner, options):
        return make(
            **{key: tuple(value) if isinstance(value, list) else value for key, value in options.items()}
        )
