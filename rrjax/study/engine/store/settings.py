"""A folder's `_study.json`: its designs, and which edition of each method's fits to them is the current one.

An edition is one method's fits to one design, by one version of the code and settings of both.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import NotRequired, TypedDict

from rrjax.core.seeds import digest
from rrjax.errors import StoreError
from rrjax.study.engine.design import Measure
from rrjax.study.engine.identity import Json
from rrjax.study.engine.records import DesignEntry, Outline, Recipe, software_versions

FORMAT = 2
SETTINGS = "_study.json"
AMONG_THE_SCORES = ""  # the name of format 1's comparisons, which have no files of their own


class Edition(TypedDict):
    """Its first label, the method's settings, and a `Recipe`'s digests under each release that checked it."""

    label: str
    method: Json
    code: dict[str, dict[str, str]]


class Comparison(TypedDict):
    """The name under which a design's `compare` is kept, and the editions that it compared, by label."""

    name: str
    among: dict[str, str]


class StoredDesign(DesignEntry):
    """`current` has the name of an edition for each label, and `replicates` how many were asked of it."""

    editions: dict[str, Edition]
    current: dict[str, str]
    replicates: dict[str, int]
    comparison: NotRequired[Comparison]


class Saved(TypedDict):
    """What `_study.json` holds. Designs are only ever added, since the chunks know them by their places."""

    format: int
    versions: dict[str, str]
    seed: int
    labels: list[str]
    designs: list[StoredDesign]
    revision: int  # from 1, and one more whenever fits are set aside


def new_settings(seed: int) -> Saved:
    return Saved(format=FORMAT, versions=software_versions(), seed=seed, labels=[], designs=[], revision=1)


def release() -> str:
    """Digests of code can be compared only under one release of each of these."""
    return "rrjax {rrjax}, JAX {jax}, Python {}.{}".format(*sys.version_info[:2], **software_versions())


def read_settings(file: Path) -> Saved:
    """The settings in today's format. The file itself is not changed."""
    try:
        saved = json.loads(file.read_bytes())
        if saved["format"] > FORMAT:
            raise StoreError(
                f"{file.parent} has format {saved['format']}, and this rrjax reads up to {FORMAT}. "
                "Upgrade it."
            )
        saved = _from_format_1(saved) if saved["format"] == 1 else saved
        outline_of(saved)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise StoreError(
            f"Cannot read {file} ({error!r}). Restore it from a copy, or use another folder."
        ) from error
    return saved


def outline_of(saved: Saved) -> Outline:
    """The folder's whole study: every design, with the current edition of each method."""
    designs = saved["designs"]
    recipes = [
        {label: _recipe(design["editions"][name]) for label, name in design["current"].items()}
        for design in designs
    ]
    counts = [
        max((design["replicates"][label] for label in design["current"]), default=0) for design in designs
    ]
    labels = [label for label in saved["labels"] if any(label in each for each in recipes)]
    entries = [
        design | {"compared": [Measure(*each) for each in design.get("compared", [])]} for design in designs
    ]
    return Outline(saved["seed"], counts, labels, entries, recipes)  # type: ignore[arg-type]


def _recipe(edition: Edition) -> Recipe:
    return Recipe(edition["method"], edition["code"].get(release(), {}))


def first_edition(study: str, label: str) -> str:
    """The edition of a method in a format 1 chunk, which names only the study that it belongs to."""
    return digest([study, label])


def _from_format_1(old: dict) -> Saved:
    """Its digests of code were made in another way, so a user's code is checked by refitting."""
    study, saved = digest([old["seed"], old["designs"], old["programs"]]), new_settings(old["seed"])
    current = {label: first_edition(study, label) for label in old["labels"]}
    for design in old["designs"]:
        methods = design.pop("methods")
        editions = {
            name: Edition(label=label, method=methods[label], code={}) for label, name in current.items()
        }
        counts = dict.fromkeys(current, old["replicates"])
        design |= {"added": {}, "editions": editions, "current": dict(current), "replicates": counts}
        saved["designs"].append(design | {"comparison": Comparison(name=AMONG_THE_SCORES, among=current)})
    saved["versions"], saved["labels"] = old["versions"], old["labels"]
    return saved
