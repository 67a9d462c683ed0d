"""Whether a folder holds the study that is asked for. Work from two different studies is never mixed."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from rrjax.errors import StoreError
from rrjax.study.engine.chunks import Chunk, Family, chunk_rows, run_chunk
from rrjax.study.engine.identity import FORMER_VALUES, HIDDEN_VALUES
from rrjax.study.engine.records import Finished, Fits, Outline, Records, design_id

REFITTED = 8  # data sets of each design
CHAIN_NOISE = 0.25  # standard errors. Two runs of a chain with 100 effective draws differ by about 0.14.
WAY_OUT = "Run it as it was to resume it, or use another folder, or delete this one to start again."


def check_same_study(path: Path, saved: Outline, wanted: Outline) -> None:
    """Refuse other settings, or other code where the digests can tell. Their order does not count."""
    if difference := _difference(saved, wanted):
        raise StoreError(f"{path} holds a study with other settings: {difference}. {WAY_OUT}")


def _difference(saved: Outline, wanted: Outline) -> str | None:
    if saved.seed != wanted.seed:
        return f"its seed is {saved.seed}, not {wanted.seed}"
    if set(saved.labels) != set(wanted.labels):
        return f"its methods are {saved.labels}, not {wanted.labels}"
    if len(saved.designs) != len(wanted.designs):
        return f"it has {len(saved.designs)} designs, not {len(wanted.designs)}"
    stored, asked = ({design_id(each): _comparable(each) for each in s.designs} for s in (saved, wanted))
    for name, design in asked.items():
        if stored.get(name) != design:
            counterpart = name if name in stored else next(other for other in stored if other not in asked)
            return _first_change(stored[counterpart], design, str(design["type"]))
    for name, digests in saved.programs.items():
        now = wanted.programs.get(name, {})
        if changed := [owner for owner in digests | now if digests.get(owner) != now.get(owner)]:
            return f"the code of {changed[0]}, or a value that it uses, has changed"
    return None


def _first_change(old: object, new: object, name: str) -> str:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if old.get(key) != new.get(key):
                inner = name if key in ("settings", "methods", "sha256") else f"{name}.{key}"
                return _first_change(old.get(key, "the default"), new.get(key, "the default"), inner)
        if list(old) != list(new):
            return f"its {name} has the order {list(old)}, not {list(new)}"
    return f"its {name} is {json.dumps(old):.60}, not {json.dumps(new):.60}"


def _comparable(described: Mapping) -> dict:
    """A description with the settings that its classes have since gained, and without those they hid."""
    inner = {
        name: _comparable(value) if isinstance(value, dict) else value
        for name, value in described.items()
        if (name, value) not in HIDDEN_VALUES and not (name == "added" and "type" in described)
    }
    if former := FORMER_VALUES.get(str(inner.get("type"))):
        inner["settings"] = former | inner["settings"]
    return inner


def refit(family: Family, stored: Records) -> Records:
    """The first few of these replicates, run again."""
    count = min(chunk_rows(family, REFITTED), REFITTED)
    return run_chunk(Chunk(family, stored.design[:count], stored.replicate[:count], REFITTED))


def check_by_refitting(
    path: Path,
    wanted: Outline,
    families: list[Family],
    finished: list[Finished],
    run_again: Callable[[Family, Records], Records],
) -> None:
    """Refuse code that no longer gives the stored results. After an upgrade, the digests cannot tell.

    `run_again` calls `refit` on a worker, since the results of another kind of processor may differ.
    """
    unchecked = {place: family for family in families for place in family.designs}
    for design, stored in (segment for chunk in finished for segment in chunk.load().by_design()):
        owners = wanted.programs.get(design_id(wanted.designs[design]))
        if not (owners and (family := unchecked.pop(design, None))):
            continue
        again = run_again(family, stored.take(slice(REFITTED)))
        stored = stored.take(slice(len(again.design)))
        for label, fits in again.fits.items():
            own = [each for each in owners if each == f"method {label!r}" or each.startswith("design")]
            if own and not (_close(stored.truth, again.truth) and _agree(stored.fits[label], fits)):
                raise StoreError(
                    f"{path} holds results for {label!r} that the code of {' or '.join(own)} no longer "
                    f"gives. It has changed, or a library that it uses has. {WAY_OUT}"
                )


def _agree(old: Fits, new: Fits) -> bool:
    if (old.values.keys(), old.measures) != (new.values.keys(), new.measures):
        return False
    if old.values.keys() >= {"estimate", "se", "p_positive"}:
        # Rounding can send a Markov chain elsewhere, so a Bayesian method agrees only within its own noise.
        gaps = np.nan_to_num(np.abs(new.values["estimate"] - old.values["estimate"]))
        return bool(gaps.sum() <= CHAIN_NOISE * np.nansum(old.values["se"]))
    return _close(old.scores, new.scores) and all(_close(old.values[n], new.values[n]) for n in old.values)


def _close(old: np.ndarray, new: np.ndarray) -> bool:
    return old.shape == new.shape and np.allclose(old, new, rtol=1e-4, atol=1e-9, equal_nan=True)
