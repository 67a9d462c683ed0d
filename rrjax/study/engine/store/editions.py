"""Which of a folder's fits belong to the study that is asked for, and which are stale."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from rrjax.core.seeds import digest
from rrjax.study.engine.identity import FORMER_VALUES, HIDDEN_VALUES, Json
from rrjax.study.engine.records import Fits, Outline, Recipe, Records, design_id
from rrjax.study.engine.store.settings import Edition, Saved, StoredDesign, release

# Given a design's place in the study, a label and an edition: whether today's code gives that edition's fits.
StillGives = Callable[[int, str, str], bool]

DECIDING = ("data", "sample", "scores", "method")
CHAIN_NOISE = 0.25  # standard errors. Two runs of a chain with 100 effective draws differ by about 0.14.
EDITED = "the code of {}, or a value that it uses, has changed"


class Revision:
    """Brings a folder's settings up to a study, and finds out what that makes stale.

    Attributes:
        places: Each of the study's designs' place in the folder.
        stale: The reason for each edition that stops being current, by place in the folder, label and name.
    """

    def __init__(self, saved: Saved, outline: Outline) -> None:
        self.saved, self.outline = saved, outline
        self.stale: dict[tuple[int, str, str], str] = {}
        # What the asked designs showed of the code: the reason why it changed, or None if it did not.
        self.designs: dict[str, str | None] = {}
        self.methods: dict[str, str | None] = {}
        known = {design_id(design): place for place, design in enumerate(saved["designs"])}
        self.places = [known.setdefault(design_id(entry), len(known)) for entry in outline.designs]
        for place, entry in zip(self.places, outline.designs, strict=True):
            if place == len(saved["designs"]):
                saved["designs"].append(StoredDesign(**entry, editions={}, current={}, replicates={}))
        saved["labels"] = list(dict.fromkeys([*saved["labels"], *outline.labels]))

    def apply(self, still_gives: StillGives) -> None:
        for at, place in enumerate(self.places):
            self._choose_editions(at, place, still_gives)
        by_type, by_label = defaultdict(list), defaultdict(list)
        for entry, recipes in zip(self.outline.designs, self.outline.recipes, strict=True):
            for label, recipe in recipes.items():
                by_type[entry["type"]].append(recipe)
                by_label[label].append(recipe)
        asked = dict(zip(self.places, self.outline.recipes, strict=True))
        for place, design in enumerate(self.saved["designs"]):
            for label, name in list(design["current"].items()):
                if label in asked.get(place, {}):
                    continue
                edition, beside = design["editions"][name], list(asked.get(place, {}).values())
                reason = self._design_change(design["type"], edition, beside, by_type[design["type"]])
                if reason := reason or self._method_change(label, edition, by_label[label]):
                    self.stale[place, label, design["current"].pop(label)] = reason

    def _choose_editions(self, at: int, place: int, still_gives: StillGives) -> None:
        design, kind = self.saved["designs"][place], self.outline.designs[at]["type"]
        design.update(self.outline.designs[at])  # type: ignore[typeddict-item]
        replaced, kept = {}, False
        for label, recipe in self.outline.recipes[at].items():
            old = design["current"].get(label)
            name = _matching(design, label, recipe, partial(still_gives, at, label))
            deciding = [recipe.code.get(part) for part in (*DECIDING, "libraries")]
            name = name or digest([self.outline.seed, design_id(design), recipe.method, release(), deciding])
            edition = design["editions"].setdefault(name, Edition(label=label, method=recipe.method, code={}))
            if recipe.code:
                edition["code"][release()] = recipe.code
            design["current"][label] = name
            if old == name:
                kept = True
                self.methods.setdefault(label, None)
            elif old:
                replaced[label] = old
        if kept:
            self.designs.setdefault(kind, None)
        for label, old in replaced.items():
            of_design, of_method = _changes(
                design["editions"][old], self.outline.recipes[at][label], label, kind
            )
            of_design = None if kept and of_method else of_design
            self.stale[place, label, old] = of_design or of_method or EDITED.format(f"method {label!r}")
            if of_design:
                self.designs[kind] = of_design
            elif release() in design["editions"][old]["code"]:
                self.designs.setdefault(kind, None)
            if of_method:
                self.methods[label] = of_method

    def _design_change(
        self, kind: str, edition: Edition, beside: list[Recipe], alike: list[Recipe]
    ) -> str | None:
        """For fits that were not asked for: whether their design has changed, as far as this study shows."""
        old, edited = edition["code"].get(release(), {}), EDITED.format(f"design {kind}")
        if beside and any(_differ(old, beside[0].code, part) for part in ("data", "sample")):
            return edited
        if kind in self.designs:
            return self.designs[kind]
        could_matter = alike and (not beside or "scores" in old)
        return edited if could_matter and _differ(old, alike[0].code, "design source") else None

    def _method_change(self, label: str, edition: Edition, asked: list[Recipe]) -> str | None:
        """The same for their method. One label must not stand for two methods in one table."""
        if label in self.methods or not asked:
            return self.methods.get(label)
        if all(_comparable(edition["method"]) != _comparable(each.method) for each in asked):
            return _first_change(_comparable(edition["method"]), _comparable(asked[0].method), label)
        old = edition["code"].get(release(), {})
        return EDITED.format(f"method {label!r}") if _differ(old, asked[0].code, "method source") else None


def _matching(
    design: StoredDesign, label: str, recipe: Recipe, still_gives: Callable[[str], bool]
) -> str | None:
    """The stored edition that this recipe would make, under any label. The current one is tried first."""
    current, wanted = design["current"].get(label), _comparable(recipe.method)
    alike = [name for name, each in design["editions"].items() if _comparable(each["method"]) == wanted]
    doubtful = []
    for name in sorted(alike, key=lambda name: name != current):
        edition = design["editions"][name]
        if not (recipe.code or edition["code"]):
            return name
        old = edition["code"].get(release())
        if old is not None and any(old.get(part) != recipe.code.get(part) for part in DECIDING):
            continue
        if old is not None and old.get("libraries") == recipe.code.get("libraries"):
            return name
        if recipe.code and (name == current or edition["label"] == label):
            doubtful.append(name)
    # After an upgrade the digests cannot tell.
    return next(filter(still_gives, doubtful), None)


def _changes(edition: Edition, recipe: Recipe, label: str, kind: str) -> tuple[str | None, str | None]:
    """Why an edition does not serve: the design's part in that, and the method's. In doubt, both."""
    old, new = edition["code"].get(release()), recipe.code
    of_design, of_method = EDITED.format(f"design {kind}"), EDITED.format(f"method {label!r}")
    same_settings = _comparable(edition["method"]) == _comparable(recipe.method)
    if same_settings and (old is None or all(old.get(part) == new.get(part) for part in DECIDING)):
        parts = {"data": f"design {kind}", "method": f"method {label!r}"}
        owners = [owner for part, owner in parts.items() if part in new]
        code = f"the code of {' or '.join(owners) or label}"
        reason = f"{code} no longer gives them: it has changed, or a library has"
        return reason if "data" in new else None, reason if "method" in new else None
    old = old or {}
    redrawn = _differ(old, new, "data") or _differ(old, new, "sample")
    if not same_settings:
        of_method = _first_change(_comparable(edition["method"]), _comparable(recipe.method), label)
    method_changed = not same_settings or old.get("method") != new.get("method")
    # Another method may be scored by another program, though the design is the same.
    rescored = old.get("scores") != new.get("scores") and (
        not method_changed or _differ(old, new, "design source")
    )
    return of_design if rescored or redrawn else None, of_method if method_changed else None


def _differ(old: Mapping[str, str], new: Mapping[str, str], part: str) -> bool:
    return part in old and part in new and old[part] != new[part]


def _first_change(old: object, new: object, name: str) -> str:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if old.get(key) != new.get(key):
                inner = name if key in ("settings", "sha256") else f"{name}.{key}"
                return _first_change(old.get(key, "the default"), new.get(key, "the default"), inner)
    return f"{name} was {json.dumps(old):.60}, and is now {json.dumps(new):.60}"


def _comparable(described: Json) -> Json:
    """A description with the settings that its classes have since gained, and without those they hid."""
    if not isinstance(described, dict):
        return described
    inner = {
        name: _comparable(value) for name, value in described.items() if (name, value) not in HIDDEN_VALUES
    }
    if former := FORMER_VALUES.get(str(inner.get("type"))):
        inner["settings"] = former | inner["settings"]  # type: ignore[operator]
    return inner


def agree(stored: Records, again: Records) -> bool:
    """Whether one method's fits to a few data sets came out as they did."""
    [old], [new] = stored.fits.values(), again.fits.values()
    return _close(stored.truth, again.truth) and _fits_agree(old, new)


def _fits_agree(old: Fits, new: Fits) -> bool:
    if old.status.all() or new.status.all():  # failed fits have nothing else to show
        return bool((old.status == new.status).all())
    # Format 1 has no p-values, which count only where there are no intervals, and may have more scores.
    spare = {"p_value"} if "lower" in old.values else set()
    if old.values.keys() | spare != new.values.keys() | spare or not set(new.measures) <= set(old.measures):
        return False
    if old.values.keys() >= {"estimate", "se", "p_positive"}:
        # Rounding can send a Markov chain elsewhere, so a Bayesian method agrees only within its own noise.
        gaps = np.nan_to_num(np.abs(new.values["estimate"] - old.values["estimate"]))
        return bool(gaps.sum() <= CHAIN_NOISE * np.nansum(old.values["se"]))
    scores = old.scores[:, [old.measures.index(measure) for measure in new.measures]]
    return _close(scores, new.scores) and all(
        _close(old.values[n], new.values[n]) for n in old.values.keys() - spare
    )


def _close(old: np.ndarray, new: np.ndarray) -> bool:
    return old.shape == new.shape and np.allclose(old, new, rtol=1e-4, atol=1e-9, equal_nan=True)
