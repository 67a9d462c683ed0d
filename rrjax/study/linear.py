"""A matched design in which the conditional logistic model is true, and the terms that it draws."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike
from scipy.special import ndtri

from rrjax.errors import SettingsError
from rrjax.matched.data.terms import MAX_TERMS
from rrjax.matched.data.themes import build_themes
from rrjax.matched.data.wild_values import working_unit
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.study.engine.design import Groups, Truth, assign, term_indices
from rrjax.study.engine.framed import FramedDesign
from rrjax.study.engine.python.data_sets import Frames
from rrjax.study.matched_sets import (
    check_counts,
    choose_case,
    draw,
    matched_arrays,
    matched_frames,
    split_key,
)

ByTerm = ArrayLike | Mapping[str, ArrayLike]  # in the terms' order, or labelled with their names
Themes: TypeAlias = (
    Mapping[str, Sequence[str | int] | Mapping[str, float]] | pd.DataFrame | pd.Series | ArrayLike
)

TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class LinearTerms(FramedDesign):
    """What the designs with linear effects share. A subclass lists the settings in its own order."""

    if TYPE_CHECKING:
        effects: ByTerm = field(init=False)
        themes: Themes | None = field(init=False)
        confounders: int = field(init=False)

    _mixing: np.ndarray = field(init=False, repr=False)
    _noise_sd: np.ndarray = field(init=False, repr=False)
    _threshold: np.ndarray = field(init=False, repr=False)
    _weights: np.ndarray = field(init=False, repr=False)
    _in_own_units: np.ndarray = field(init=False, repr=False)
    _theme_names: tuple[str, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.effects, Mapping | pd.Series):
            assign(self, terms=list(self.effects.keys()), effects=list(dict(self.effects).values()))
        effects, named = finite_numbers("effects", self.effects), len(self.terms) > 0
        count = effects.size
        if effects.ndim != 1 or not 0 < count <= MAX_TERMS:
            raise SettingsError(f"effects must list a number for each term, for 1 to {MAX_TERMS:,} terms.")
        terms = tuple(map(str, self.terms)) or tuple(f"x{place + 1}" for place in range(count))
        if not len(terms) == len(set(terms)) == count:
            raise SettingsError(f"There are {count} effects, so terms must be {count} different names.")
        check_counts(self, confounders=0)
        if self.confounders >= count:
            raise SettingsError(
                f"confounders is {self.confounders}, which leaves no exposure in {count} terms."
            )

        arrays = {}
        for name in ("correlation", "loadings", "prevalence"):
            if (given := getattr(self, name)) is not None:
                arrays[name] = finite_numbers(name, _in_order(name, given, terms) if named else given)
        mixing = _mixing(arrays.get("correlation", np.zeros(())), arrays.get("loadings"), count)
        noise_variance = 1 - (mixing**2).sum(axis=0)
        assign(
            self,
            effects=effects,
            terms=terms,
            **{name: a if a.ndim else float(a) for name, a in arrays.items()},
        )
        assign(
            self, _mixing=mixing, _noise_sd=np.sqrt(np.where(noise_variance < TOLERANCE, 0, noise_variance))
        )
        assign(self, _threshold=_thresholds(arrays.get("prevalence", np.array(np.nan)), count))

        exposures = terms[: count - self.confounders]
        themes = _with_names(self.themes, exposures)
        built = build_themes(themes, exposures, {}, None)
        # Only a theme with weights has a scale that follows the columns' units.
        once, twice = (build_themes(themes, exposures, {}, np.full(len(exposures), n)).scale for n in (1, 2))
        assign(self, _weights=built.matrix, _in_own_units=once != twice, _theme_names=built.names)
        if not isinstance(self.groups, Mapping | None):
            raise SettingsError("groups must map each group's name to its terms, as in {'metals': [0, 1]}.")
        for name, members in (self.groups or {}).items():
            term_indices(members, self.terms, f"group {name!r}")

    @property
    def default_groups(self) -> dict[str, np.ndarray]:  # type: ignore[override]
        """The themes, the `other` exposures and the `confounders`. With no themes, each exposure alone."""
        members = self._weights != 0
        groups = dict(zip(self._theme_names, map(np.flatnonzero, members.T), strict=True))
        if not groups:
            groups = {term: np.array([place]) for place, term in enumerate(self.terms[: len(members)])}
        elif not members.any(axis=1).all():
            groups.setdefault("other", np.flatnonzero(~members.any(axis=1)))
        if self.confounders:
            groups.setdefault("confounders", len(members) + np.arange(self.confounders))
            groups.setdefault("all", np.arange(len(members)))
        return groups

    def _draw_terms(self, factor_key: PRNGKeyArray, noise_key: PRNGKeyArray, *people: int) -> Array:
        factors = draw(jax.random.normal, factor_key, *people, len(self._mixing)).astype(float)
        noise = draw(jax.random.normal, noise_key, *people, len(self._noise_sd)).astype(float)
        normal = factors @ self._mixing + noise * self._noise_sd
        return jnp.where(jnp.isnan(self._threshold), normal, normal > self._threshold)

    def _working_themes(self, unit: Array) -> Array:
        weights = self._weights * jnp.where(self._in_own_units, unit[: len(self._weights), None], 1)
        return weights / jnp.abs(weights).max(axis=0)


@dataclass(frozen=True, eq=False)
class LinearDesign(LinearTerms):
    """1:M sets whose log odds are linear in correlated exposures, continuous or binary.

    Each person's exposures start as standard normal variables. Methods get them on the working scale, as from
    `scale="auto"`, and their estimates are scored in the units of `effects`.

    Args:
        effects: The true log odds ratios: per standard deviation, or for being exposed. A list, or a mapping
            from each term's name.
        sets: The number of matched sets.
        controls: The controls in each set.
        correlation: One correlation for every pair of terms, or their matrix. For binary terms it is that of
            the underlying normal variables.
        loadings: In place of `correlation`, a terms x factors matrix. Noise brings each variance to 1.
        prevalence: Makes terms binary: one chance for all, or one for each, with NaN for a continuous term.
        themes: The themes that the methods are told, in any form that `MatchedData.from_frame` takes. A list
            may also give terms by place, from 0.
        groups: Terms to report together, by name or place. By default, the themes and the `other` exposures;
            with no themes, each term alone.
        confounders: How many of the last terms are confounders, which no method shrinks.
        terms: Names for the terms, if `effects` is a list. By default x1, x2, and so on.

    Raises:
        SettingsError: If a setting has the wrong shape, or no variables have such correlations.
    """

    effects: ByTerm
    sets: int = 100
    controls: int = 1
    correlation: ByTerm = 0.0
    loadings: ByTerm | None = None
    prevalence: ByTerm | None = None
    themes: Themes | None = None
    groups: Groups | None = None
    confounders: int = 0
    terms: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_counts(self, sets=1, controls=1)
        super().__post_init__()

    def _draw(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        factor_key, noise_key, case_key = split_key(key, 3)
        x = self._draw_terms(factor_key, noise_key, self.sets, self.controls + 1)
        return x, choose_case(case_key, x @ jnp.asarray(self.effects))

    def __call__(self, key: PRNGKeyArray) -> tuple[MatchedArrays, Truth]:
        x, case = self._draw(key)
        unit = working_unit(x, resistant=False)
        arrays = matched_arrays(x / unit, case, self._working_themes(unit))
        return arrays, Truth(jnp.asarray(self.effects), unit)

    def _frames(self, drawn: tuple[np.ndarray, ...]) -> Frames:
        return matched_frames(self.terms, *drawn)


def _in_order(name: str, values: ByTerm, terms: Sequence[str]) -> ByTerm:
    """A mapping, series or frame that is labelled with text, put in the order of the terms."""
    if not isinstance(values, Mapping | pd.Series | pd.DataFrame):
        return values
    labels = list(values if isinstance(values, Mapping) else values.index)
    if not any(isinstance(label, str) for label in labels):
        return values
    if sorted(map(str, labels)) != sorted(terms):
        raise SettingsError(
            f"{name} is labelled {labels!r:.80}, but the terms are {list(terms)!r:.80}. "
            "Use the same names, or give an array in the terms' order."
        )
    if isinstance(values, Mapping):
        return [values[term] for term in terms]  # type: ignore[return-value]
    ordered = values.loc[list(terms)]
    return ordered.reindex(columns=list(terms)) if name == "correlation" and ordered.ndim == 2 else ordered


def finite_numbers(name: str, values: ByTerm) -> np.ndarray:
    """The design's own copy, which cannot be changed. Only a prevalence may be NaN."""
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        raise SettingsError(f"{name} must be numbers, in rows of equal length, not {values!r:.80}.") from None
    if not (np.isfinite(array) | (np.isnan(array) & (name == "prevalence"))).all():
        raise SettingsError(f"{name} has a missing or infinite value. Give a finite number for each.")
    array.flags.writeable = False
    return array


def _mixing(correlation: np.ndarray, loadings: np.ndarray | None, count: int) -> np.ndarray:
    """A factors x terms matrix whose cross product is the correlation matrix, off its diagonal."""
    if loadings is not None:
        if np.any(correlation):
            raise SettingsError("Give correlation or loadings, not both.")
        if np.ndim(loadings) not in (1, 2) or len(loadings) != count:
            raise SettingsError(
                f"loadings needs a row for each of {count} terms; its shape is {np.shape(loadings)}."
            )
        mixing = loadings.reshape(count, -1).T
        if (shares := (mixing**2).sum(axis=0)).max() > 1 + TOLERANCE:
            raise SettingsError(
                f"The squares of row {shares.argmax()} of loadings add up to {shares.max():.3g}. Terms have "
                "variance 1, so divide each row by its term's standard deviation."
            )
        return mixing
    if np.ndim(correlation) == 0:
        if 0 <= correlation <= 1:
            return np.full((1, count), np.sqrt(correlation))
        if not -1 / max(count - 1, 1) <= correlation < 0:
            raise SettingsError(
                f"One correlation for {count} terms must be from {-1 / max(count - 1, 1):.3g} to 1, "
                f"not {correlation:g}."
            )
        correlation = correlation + (1 - correlation) * np.eye(count)
    if correlation.shape != (count, count):
        raise SettingsError(
            f"correlation must be one number or {count} x {count}; its shape is {correlation.shape}."
        )
    if not (np.allclose(correlation, correlation.T) and np.allclose(np.diag(correlation), 1)):
        raise SettingsError("correlation must be symmetric, with ones on its diagonal.")
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -TOLERANCE * count:
        raise SettingsError(
            f"No variables have these correlations: the matrix has the eigenvalue {values[0]:.3g}. "
            "Move its entries toward 0."
        )
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T  # the one root that is the same everywhere


def _thresholds(chances: np.ndarray, count: int) -> np.ndarray:
    """The normal value above which each term is present, or NaN for a continuous term."""
    if chances.shape not in ((), (count,)) or ((chances <= 0) | (chances >= 1)).any():
        raise SettingsError(
            f"prevalence must be one number between 0 and 1, or {count} such, not {chances.tolist()!r:.80}."
        )
    return -ndtri(np.broadcast_to(chances, count))


def _with_names(themes: Themes | None, exposures: Sequence[str]) -> Themes | None:
    """Themes whose lists name their exposures, where they gave places."""
    if not isinstance(themes, Mapping):
        return themes
    return {
        name: members
        if isinstance(members, Mapping | pd.Series)
        else [exposures[place] for place in term_indices(members, exposures, f"theme {name!r}")]
        for name, members in themes.items()
    }
