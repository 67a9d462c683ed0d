"""Planning a study from real exposures: resample the matched sets, and choose their cases afresh."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import InitVar, dataclass, field
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from rrjax.core.seeds import digest
from rrjax.core.text import suggestion
from rrjax.errors import SettingsError
from rrjax.matched.data.matched_data import MatchedData
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.study.engine.design import Methods, Truth, assign, grid
from rrjax.study.engine.framed import FramedDesign
from rrjax.study.engine.identity import array_digest
from rrjax.study.engine.python.data_sets import Frames
from rrjax.study.linear import finite_numbers
from rrjax.study.matched_sets import (
    check_counts,
    choose_case,
    choose_cases,
    matched_arrays,
    matched_frames,
    split_key,
)
from rrjax.study.results.result import StudyResult
from rrjax.study.simulation import RunOptions, simulate

MAX_MEMBERS = 1_000
MAX_CELLS = 10**8


@dataclass(frozen=True, eq=False)
class ResampledDesign(FramedDesign):
    """Sets drawn with replacement from real matched data, with cases chosen afresh under stated effects.

    Each set keeps its members' exposures, confounders and offsets, and its number of cases. Who was really a
    case is not used. Sets with counts are drawn in proportion to them.
    It is reported for each term that has an effect, for the `null` exposures, and for `all` the exposures.
    Its frames have the columns in the user's units, centred within sets.

    Args:
        data: The real data. Its themes and working scale are used for every resample.
        effects: Log odds ratios per unit of the user's columns, by term. Terms that are left out have none.
        sets: The number of sets to draw.

    Raises:
        SettingsError: If the data have clusters or sampling weights, or `effects` names no term of theirs.
    """

    data: InitVar[MatchedData]
    effects: Mapping[str, float]
    sets: int = 100
    source: str = field(init=False, metadata={"setting": True})  # a digest that stands for the data
    terms: tuple[str, ...] = field(init=False, repr=False)
    _x: np.ndarray = field(init=False, repr=False)
    _offset: np.ndarray = field(init=False, repr=False)
    _sizes: np.ndarray = field(init=False, repr=False)
    _cases: np.ndarray = field(init=False, repr=False)
    _chance: np.ndarray = field(init=False, repr=False)
    _themes: np.ndarray = field(init=False, repr=False)
    _unit: np.ndarray = field(init=False, repr=False)
    _most_cases: int = field(init=False, repr=False)

    def __post_init__(self, data: MatchedData) -> None:
        if not isinstance(data, MatchedData):
            raise SettingsError(f"data is a {type(data).__name__}. Build it with MatchedData.from_frame.")
        if data.arrays.cluster is not None:
            raise SettingsError(
                "The data have clusters or sampling weights. Resampled sets are independent and unweighted, "
                "so their power would be too high for a study that has either. To plan one that has neither, "
                "build the data without `cluster` and `weights`."
            )
        check_counts(self, sets=1)
        fields = _padded_sets(data) | {"_themes": data.themes.matrix, "_unit": data.scale}
        # Single precision, so that rounding on another machine does not make them other data.
        source = digest([data.terms, [array_digest(array.astype("float32")) for array in fields.values()]])
        assign(self, **fields, source=source, terms=data.terms, _most_cases=int(fields["_cases"].max()))
        assign(self, effects=_stated_effects(self.effects, data.terms))

    @property
    def groups(self) -> dict[str, list[str]]:  # type: ignore[override]
        """Each term that has an effect, the `null` exposures, and `all` the exposures."""
        exposures = list(self.terms[: len(self._themes)])
        groups = {term: [term] for term in self.effects}
        if null := [term for term in exposures if term not in self.effects]:
            groups.setdefault("null", null)
        return {**groups, "all": exposures}

    @property
    def _coefficients(self) -> np.ndarray:
        return np.array([self.effects.get(term, 0.0) for term in self.terms])

    def _draw(self, key: PRNGKeyArray) -> tuple[Array, Array, Array, Array]:
        set_key, case_key = split_key(key, 2)
        chosen = jax.random.choice(set_key, len(self._chance), (self.sets,), p=self._chance)
        x, offset, sizes, cases = (
            jnp.asarray(array)[chosen] for array in (self._x, self._offset, self._sizes, self._cases)
        )
        present = jnp.arange(x.shape[1]) < sizes[:, None]
        log_odds = jnp.where(present, x @ (self._coefficients * self._unit) + offset, -jnp.inf)
        if self._most_cases == 1:
            return x, choose_case(case_key, log_odds), present, offset
        return x, choose_cases(case_key, log_odds, cases, self._most_cases), present, offset

    def __call__(self, key: PRNGKeyArray) -> tuple[MatchedArrays, Truth]:
        x, case, present, offset = self._draw(key)
        arrays = matched_arrays(x, case, self._themes, present=present, offset=offset)
        return arrays, Truth(self._coefficients, self._unit)

    def _frames(self, drawn: tuple[np.ndarray, ...]) -> Frames:
        x, case, present, offset = drawn
        frames = matched_frames(self.terms, x * self._unit, case, present)
        if self._offset.any():
            frames.long["offset"] = offset[present]
        return frames


def _stated_effects(effects: Mapping[str, float], terms: tuple[str, ...]) -> dict[str, float]:
    if not isinstance(effects, Mapping | pd.Series):
        raise SettingsError(f"Give effects as log odds ratios by name, such as {{{terms[0]!r}: 0.5}}.")
    stated = {str(name): value for name, value in dict(effects).items()}
    if unknown := [name for name in stated if name not in terms]:
        raise SettingsError(
            f"effects names {unknown[0]!r}, which is not a term. {suggestion(unknown[0], terms)}"
        )
    values = finite_numbers("effects", [stated.get(term, 0) for term in terms])
    if values.ndim != 1:
        raise SettingsError("effects must have one number for each term that it names.")
    return {term: float(value) for term, value in zip(terms, values, strict=True) if value}


def _padded_sets(data: MatchedData) -> dict[str, np.ndarray]:
    rows = data.rows
    sizes = np.bincount(rows.set_index)
    if sizes.max() > MAX_MEMBERS or sizes.max() * len(sizes) * len(data.terms) > MAX_CELLS:
        raise SettingsError(
            f"The data have {len(sizes):,} sets of up to {sizes.max():,} members. Resampling takes up to "
            f"{MAX_MEMBERS:,} members, and {MAX_CELLS:,} sets x members x terms. Leave out the largest sets."
        )
    # Members go in the order of their values, so that the order of the file's rows changes nothing.
    blend = np.cos(np.arange(1, rows.x.shape[1] + 1))
    order = np.lexsort((np.round(rows.x @ blend + rows.offset, 9), rows.set_index))
    places = np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
    members = order[(np.cumsum(sizes) - sizes)[:, None] + places]
    weight = np.ones(len(sizes))
    if data.arrays.groups[0].weight is not None:
        by_slot = np.concatenate([np.asarray(group.weight) for group in data.arrays.groups])
        weight[data.slots[data.slots >= 0]] = by_slot[data.slots >= 0]
    return {
        "_x": rows.x[members],
        "_offset": rows.offset[members],
        "_sizes": sizes,
        "_cases": np.bincount(rows.set_index, rows.case).astype(int),
        "_chance": weight / weight.sum(),
    }


def simulate_power(
    data: MatchedData,
    effects: Mapping[str, float],
    sets: Iterable[int],
    methods: Methods = ("full",),
    replicates: int = 1000,
    seed: int = 0,
    **options: Unpack[RunOptions],
) -> StudyResult:
    """Simulate studies of several sizes from real exposures. `rrjax.plots.plot_power` draws the result.

    Args:
        data: The real data, whose sets are resampled.
        effects: Log odds ratios per unit of the user's columns, by term. Terms that are left out have none.
        sets: The numbers of sets to try.
        methods: As in `simulate`.
        replicates: Data sets for each number of sets.
        seed: A whole number.
        **options: The other keywords of `simulate`, such as `until_mcse` and `store`.

    Returns:
        A study with a `ResampledDesign` for each number of sets.

    Raises:
        SettingsError: As `ResampledDesign` and `simulate` do.
    """
    designs = grid(ResampledDesign, {"sets": sets}, data=data, effects=effects)
    return simulate(designs, methods, replicates, seed, **options)
