"""A design's own measures of one data set's fits, in JAX or in NumPy."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType

from jaxtyping import Array, ArrayLike, PyTree

from rrjax.core.checks import choice
from rrjax.core.status import Status
from rrjax.errors import SettingsError
from rrjax.study.engine.design import DesignLike, Measure, as_design

Fitted = tuple[ArrayLike, dict[str, Array]]  # a fit's status and values
Scored = dict[tuple[Measure, ...], Array]  # one vector of scores, whose key is the tuple of their measures
Judged = tuple[ArrayLike, Scored]  # a fit's status and scores


class MissingValueError(SettingsError):
    """A design's `score` asked for a value that a method did not return."""

    def naming(self, label: str) -> SettingsError:
        return SettingsError(str(self).replace("the method", f"the method {label!r}"))


def score_fit(design: DesignLike, fit: Fitted, truth: PyTree, xp: ModuleType) -> Scored:
    """`xp` is `jax.numpy` or `numpy`."""
    status, values = fit
    try:
        return _unless_failed(status, as_design(design).score(values, truth), xp)
    except KeyError as error:
        raise MissingValueError(
            f"{type(design).__name__}.score asked for {error}, and the method returned {sorted(values)}. "
            "Use the same names in both."
        ) from error


def compare_fits(design: DesignLike, fits: dict[str, Judged], xp: ModuleType) -> dict[str, Scored]:
    """The scores that set the methods against one another, for the labels that get any."""
    scores = {
        label: dict(zip(measures, vector, strict=True))
        for label, (_, scored) in fits.items()
        for measures, vector in scored.items()
    }
    found = as_design(design).compare(scores)
    return {label: _unless_failed(fits[label][0], each, xp) for label, each in found.items()}


def _unless_failed(status: ArrayLike, scores: Mapping[Measure, Array], xp: ModuleType) -> Scored:
    checked = {}
    for name, value in scores.items():
        measure = name if isinstance(name, Measure) else Measure(name)
        choice(f"The kind of measure {measure.name!r}", measure.kind, ("mean", "proportion", "root"))
        if xp.size(value) != 1:
            raise SettingsError(
                f"The score {measure.name!r} has shape {xp.shape(value)}. Give one number for each measure, "
                "with a group of its own for each part."
            )
        measure = measure._replace(cutoff=None if measure.cutoff is None else float(measure.cutoff))
        checked[measure] = xp.asarray(value, float).reshape(())
    return {tuple(checked): xp.where(status == Status.OK, xp.array([*checked.values()], float), xp.nan)}
