"""A matched design in which the conditional logistic model is true."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy.special import ndtri

from rrjax.errors import SettingsError
from rrjax.matched.data.terms import MAX_TERMS
from rrjax.matched.data.themes import build_themes
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.study.engine.design import Truth
from rrjax.study.engine.planning import term_indices
from rrjax.study.engine.programs import call_compiled
from rrjax.study.matched_sets import (
    check_count,
    choose_case,
    draw,
    matched_arrays,
    matched_frame,
    split_key,
    working_unit,
)

if TYPE_CHECKING:
    import pandas as pd

TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class LinearDesign:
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
        terms: Names for the terms, if `effects` is a list. By default x1, x2, ....
    """

    effects: Any
    sets: int = 100
    controls: int = 1
    correlation: Any = 0.0
    loadings: Any = None
    prevalence: Any = None
    themes: Any = None
    groups: Mapping[str, Sequence[str | int]] | None = None
    confounders: int = 0
    terms: Sequence[str] = ()
    _mixing: np.ndarray = field(init=False, repr=False)
    _noise_sd: np.ndarray = field(init=False, repr=False)
    _threshold: np.ndarray = field(init=False, repr=False)
    _weights: np.ndarray = field(init=False, repr=False)
    _in_own_units: np.ndarray = field(init=False, repr=False)
    _theme_names: tuple[str, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        def assign(**fields: Any) -> None:
            for name, value in fields.items():
                object.__setattr__(self, name, value)

        if hasattr(self.effects, "keys"):
            assign(terms=list(self.effects.keys()), effects=list(dict(self.effects).values()))
        assign(effects=finite_numbers("effects", self.effects))
        count = self.effects.size
        if self.effects.ndim != 1 or not 0 < count <= MAX_TERMS:
            raise SettingsError(
                f"effects must list a number for each term, and from 1 to {MAX_TERMS:,} terms."
            )
        named = len(self.terms) > 0
        assign(terms=tuple(map(str, self.terms)) or tuple(f"x{place + 1}" for place in range(count)))
        if not len(self.terms) == len(set(self.terms)) == count:
            raise SettingsError(f"There are {count} effects, so terms must be {count} different names.")
        for name, least in [("sets", 1), ("controls", 1), ("confounders", 0)]:
            check_count(self, name, least)
        if self.confounders >= count:
            raise SettingsError(
                f"confounders is {self.confounders}, which leaves no exposure among {count} terms."
            )

        for name in ("correlation", "loadings", "prevalence") if named else ():
            assign(**{name: _in_order(name, getattr(self, name), self.terms)})
        assign(correlation=finite_numbers("correlation", self.correlation))
        if self.loadings is not None:
            assign(loadings=finite_numbers("loadings", self.loadings))
        if self.prevalence is not None:
            assign(prevalence=finite_numbers("prevalence", self.prevalence, allow_nan=True))
        mixing = _mixing(self.correlation, self.loadings, count)
        noise_sd = np.sqrt(np.maximum(1 - (mixing**2).sum(axis=0), 0))
        assign(_mixing=mixing, _noise_sd=np.where(noise_sd**2 < TOLERANCE, 0, noise_sd))
        assign(_threshold=_thresholds(self.prevalence, count))

        exposures = self.terms[: count - self.confounders]
        themes = _with_names(self.themes, exposures)
        built = build_themes(themes, exposures, {}, None)
        # Only a theme with weights has a scale that follows the columns' units.
        once, twice = (build_themes(themes, exposures, {}, np.full(len(exposures), n)).scale for n in (1, 2))
        assign(_weights=built.matrix, _in_own_units=once != twice, _theme_names=built.names)
        if not isinstance(self.groups, Mapping | None):
            raise SettingsError("groups must map each group's name to its terms, as in {'metals': [0, 1]}.")
        for name, members in (self.groups or {}).items():
            term_indices(members, self.terms, f"group {name!r}")

    @property
    def default_groups(self) -> dict[str, Any]:
        members = self._weights != 0
        groups = {
            name: np.flatnonzero(column) for name, column in zip(self._theme_names, members.T, strict=True)
        }
        if not groups:
            groups = {term: np.array([place]) for place, term in enumerate(self.terms[: len(members)])}
        elif not members.any(axis=1).all():
            groups.setdefault("other", np.flatnonzero(~members.any(axis=1)))
        if self.confounders:
            groups.setdefault("confounders", np.arange(len(members), len(self.terms)))
            groups.setdefault("all", np.arange(len(members)))
        return groups

    def _draw(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        factor_key, noise_key, case_key = split_key(key, 3)
        people = (self.sets, self.controls + 1)
        factors = draw(jax.random.normal, factor_key, *people, len(self._mixing)).astype(float)
        noise = draw(jax.random.normal, noise_key, *people, len(self.terms)).astype(float)
        normal = factors @ self._mixing + noise * self._noise_sd
        x = jnp.where(jnp.isnan(self._threshold), normal, normal > self._threshold)
        return x, choose_case(case_key, x @ self.effects)

    def __call__(self, key: PRNGKeyArray) -> tuple[MatchedArrays, Truth]:
        x, case = self._draw(key)
        unit = working_unit(x)
        weights = self._weights * jnp.where(self._in_own_units, unit[: len(self._weights), None], 1)
        return matched_arrays(x / unit, case, weights / jnp.abs(weights).max(axis=0)), Truth(
            self.effects, unit
        )

    def frame(self, key: PRNGKeyArray) -> pd.DataFrame:
        x, case = call_compiled(self, "_draw", key)
        return matched_frame(x, case, self.terms)


def _in_order(name: str, values: Any, terms: Sequence[str]) -> Any:
    """A mapping, series or frame that is labelled with text, put in the order of the terms."""
    labels = list(values) if isinstance(values, Mapping) else getattr(values, "axes", [[]])[0]
    if not any(isinstance(label, str) for label in labels):
        return values
    if sorted(map(str, labels)) != sorted(terms):
        raise SettingsError(
            f"{name} is labelled {list(labels)!r:.80}, but the terms are {list(terms)!r:.80}. "
            "Use the same names, or give an array in the terms' order."
        )
    if isinstance(values, Mapping):
        return [values[term] for term in terms]
    ordered = values.loc[list(terms)]
    return ordered.reindex(columns=list(terms)) if name == "correlation" and ordered.ndim == 2 else ordered


def finite_numbers(name: str, values: Any, allow_nan: bool = False) -> Any:
    """A float, or an array of them that is the design's own copy."""
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        raise SettingsError(f"{name} must be numbers, in rows of equal length, not {values!r:.80}.") from None
    if not (np.isfinite(array) | (np.isnan(array) & allow_nan)).all():
        raise SettingsError(f"{name} has a missing or infinite value. Give a finite number for each.")
    return array if array.ndim or name == "effects" else float(array)


def _mixing(correlation: Any, loadings: Any, count: int) -> np.ndarray:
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


def _thresholds(prevalence: Any, count: int) -> np.ndarray:
    chances = np.asarray(np.nan if prevalence is None else prevalence)
    if chances.shape not in ((), (count,)) or ((chances <= 0) | (chances >= 1)).any():
        raise SettingsError(
            f"prevalence must be one number between 0 and 1, or {count} such, not {chances.tolist()!r:.80}."
        )
    return -ndtri(np.broadcast_to(chances, count))


def _with_names(themes: Any, exposures: Sequence[str]) -> Any:
    """Themes whose lists name their exposures, where they gave places."""
    if not isinstance(themes, Mapping):
        return themes
    return {
        name: members
        if hasattr(members, "keys")
        else [exposures[place] for place in term_indices(members, exposures, f"theme {name!r}")]
        for name, members in themes.items()
    }
