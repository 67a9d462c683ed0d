"""A study's results as tables. Summaries read the chunks one at a time, so a study may outgrow memory."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from rrjax.core.status import Status
from rrjax.errors import SettingsError
from rrjax.study import measures
from rrjax.study.engine.design import Design, Measure
from rrjax.study.engine.records import KEPT_VALUES, Finished, Outline, Records
from rrjax.study.measures import Groups, Moments, Scores

By = Literal["group", "term"]
Failed = Literal["omit", "omit_replicate", "not_selected"]
Columns = dict[str, Any]

MEASURE = ["measure", "group", "cutoff"]
TABLE = ["method", *MEASURE, "value", "mcse", "n_ok", "n_failed"]
DIFFERENCES = [*TABLE[:1], "versus", *TABLE[1:], "lowest", "highest"]
FAILURES = ["method", "n_ok", "n_failed", *(status.name.lower() for status in list(Status)[1:]), "n_rerun"]
FAILURES += ["n_no_interval"]
REPLICATES = ["replicate", "method", "status", *MEASURE, "score"]
ESTIMATES = ["replicate", "method", "status", "term", "truth", *KEPT_VALUES]
RESERVED = {"design", "design_type", *DIFFERENCES, *FAILURES, *REPLICATES, *ESTIMATES}
STATUS_NAMES = np.array([status.name.lower() for status in Status], object)


class StudyResult:
    """What `simulate` returns. Every table starts with `design`, its place in the study, and its fields."""

    def __init__(self, outline: Outline, chunks: Sequence[Finished], designs: Sequence[Design] = ()) -> None:
        self._outline, self._designs = outline, list(designs)
        self._chunks = sorted(chunks, key=lambda chunk: chunk.start)

    def __repr__(self) -> str:
        designs, replicates = len(self._outline.designs), self._outline.replicates
        return f"<StudyResult: {designs} designs x {replicates:,} replicates of {', '.join(self.methods)}>"

    @property
    def methods(self) -> list[str]:
        """The methods' labels."""
        return list(self._outline.labels)

    def designs(self) -> pd.DataFrame:
        """A row for each design. A field that is not a number or text is shown as JSON, if it varies."""
        designs = self._outline.designs
        columns: Columns = {"design": range(len(designs))}
        if len({design["type"] for design in designs}) > 1:
            columns["design_type"] = [design["type"] for design in designs]
        for name in dict.fromkeys(name for design in designs for name in design["settings"]):
            values = [design["settings"].get(name) for design in designs]
            if any(isinstance(value, list | dict) for value in values):
                values = [json.dumps(value, ensure_ascii=False) for value in values]
                if len(set(values)) == 1:
                    continue
            if any(value is not None for value in values):
                columns[f"design_{name}" if name in RESERVED else name] = values
        return pd.DataFrame(columns)

    def table(self, by: By = "group", failed: Failed = "omit") -> pd.DataFrame:
        """A row for each design, method, measure, group and cutoff, with `value` and its error, `mcse`.

        `n_ok` replicates make up the value, and `n_failed` of the method's fits failed.

        Args:
            by: `"term"` gives the standard measures for each coefficient, and not for groups of them.
            failed: `"omit"` leaves a failed fit out. `"omit_replicate"` leaves its data set out for every
                method. `"not_selected"` scores it as having selected nothing, in measures of selection.
        """
        _check_choice("failed", failed, ("omit", "omit_replicate", "not_selected"))
        together = self.methods if failed == "omit_replicate" else []
        moments: dict[tuple[int, str], Moments] = defaultdict(Moments)
        names, failures, fitted = {}, defaultdict[Any, Any](int), defaultdict[Any, Any](int)
        for design, records, scores in self._scores(self.methods, by, together, failed == "not_selected"):
            usable = _all_fitted(records, together)[:, None]
            for label, each in scores.items():
                names[design, label] = each.measures
                moments[design, label].add(np.where(usable, each.values, np.nan))
                failures[design, label] += np.count_nonzero(records.fits[label].status)
                fitted[design, label] += np.count_nonzero(_all_fitted(records, [label, *together]))
        parts = []
        for (design, label), cell in moments.items():
            value, mcse = measures.summarise(names[design, label], cell)
            columns = {"design": design, "method": label, **_measure_columns(names[design, label])}
            columns |= {"value": value, "mcse": mcse, "n_ok": cell.count, "n_failed": failures[design, label]}
            # A measure that no fit scores does not apply, but a method that always fails stays in view.
            parts.append(_rows(columns, (cell.count > 0) | (fitted[design, label] == 0)))
        return self._frame(parts, TABLE)

    def differences(self, method: str, versus: str, by: By = "group") -> pd.DataFrame:
        """Each measure of `method` less that of `versus`, paired on the data sets that both fitted.

        `n_failed` counts the data sets on which either failed. For a proportion, `lowest` and `highest` bound
        the difference over all data sets, whatever the failed fits would have scored. A measure at a cutoff
        is set against the same measure of a method that has no cutoffs.
        """
        pair = [method, versus]
        for name, label in zip(("method", "versus"), pair, strict=True):
            _check_choice(name, label, self.methods)
        moments: dict[int, list[Moments]] = defaultdict(lambda: [Moments() for _ in range(5)])
        names, failures, totals = {}, defaultdict[int, Any](int), defaultdict[int, int](int)
        for design, records, scores in self._scores(pair, by, pair, False):
            names[design], first, second = _matched(scores[method], scores[versus])
            both = ~np.isnan(first) & ~np.isnan(second)
            paired = [np.where(both, each, np.nan) for each in (first, second)]
            with np.errstate(invalid="ignore"):
                gap = first - second
            for each, values in zip(moments[design], [*paired, gap, first, second], strict=True):
                each.add(values)
            failures[design] += np.count_nonzero(~_all_fitted(records, pair))
            totals[design] += len(first)
        parts = []
        for design, (one, two, gaps, all_one, all_two) in moments.items():
            value, mcse = measures.summarise_difference(names[design], one, two, gaps)
            bounded = np.array([each.kind == "proportion" for each in names[design]], bool)
            known = np.where(bounded, all_one.mean * all_one.count - all_two.mean * all_two.count, np.nan)
            total = totals[design]
            columns = {
                "design": design,
                "method": method,
                "versus": versus,
                **_measure_columns(names[design]),
            }
            columns |= {"value": value, "mcse": mcse, "n_ok": gaps.count, "n_failed": failures[design]}
            columns["lowest"] = (known - (total - all_two.count)) / total
            columns["highest"] = (known + (total - all_one.count)) / total
            parts.append(_rows(columns, (gaps.count > 0) | (failures[design] == total)))
        return self._frame(parts, DIFFERENCES)

    def failures(self) -> pd.DataFrame:
        """For each design and method, how its fits ended.

        `n_rerun` needed more than one pass. `n_no_interval` were fitted but withheld their intervals, and are
        left out of the measures that need them.
        """
        counts: dict[tuple[int, str], Any] = defaultdict(int)
        for design, records in self._segments():
            for label in self.methods:
                fits = records.fits[label]
                ended = np.bincount(fits.status, minlength=len(Status))
                notable = [np.sum(fits.passes > 1), np.sum(measures.lacks_interval(fits))]
                counts[design, label] += np.array([ended[0], ended[1:].sum(), *ended[1:], *notable])
        rows = [[design, label, *found] for (design, label), found in counts.items()]
        return self._with_fields(pd.DataFrame(rows, columns=["design", *FAILURES]))

    def replicates(
        self, measure: str | None = None, by: By = "group", designs: Collection[int] | None = None
    ) -> pd.DataFrame:
        """Each replicate's `score`, for one measure or all. A failed fit has its status and a NaN score.

        A measure that is the root of an average, such as `model_se`, has the squared quantity as its score.
        `designs` keeps the frame to those designs, by their places in the study.
        """
        parts, known = [], dict[str, None]()
        for design, records, scores in self._scores(self.methods, by, None, False):
            for label, each in scores.items():
                known |= dict.fromkeys(name for name, *_ in each.measures)
                if designs is not None and design not in list(designs):
                    continue
                status = records.fits[label].status[:, None]
                columns = {**_fit_columns(design, records, label), **_measure_columns(each.measures)}
                wanted = np.array([measure in (None, name) for name, *_ in each.measures], bool)
                shown = wanted & (~np.isnan(each.values) | (status != Status.OK))
                parts.append(_rows({**columns, "score": each.values}, shown))
        if measure is not None:
            _check_choice("measure", measure, list(known))
        return self._frame(parts, REPLICATES)

    def estimates(self) -> pd.DataFrame:
        """A row for each fit and term, with the true value, the estimate and its interval."""
        parts = []
        for design, records in self._segments():
            terms = np.array(self._outline.designs[design]["terms"], object)
            for label in self.methods:
                columns = {**_fit_columns(design, records, label), "term": terms}
                columns["truth"] = records.truth if records.truth.size else np.nan
                columns |= {name: records.fits[label].values.get(name, np.nan) for name in KEPT_VALUES}
                parts.append(_rows(columns, np.ones((len(records.design), len(terms)), bool)))
        return self._frame(parts, ESTIMATES)

    def dataset(self, design: int | Design, replicate: int) -> Any:
        """Make one replicate's data again, as a `Dataset`. Give the design, or its place in the study."""
        from rrjax.study.engine.datasets import dataset_of_study

        return dataset_of_study(self._outline, self._designs, design, replicate)

    def _segments(self) -> Iterator[tuple[int, Records]]:
        for chunk in self._chunks:
            records = chunk.load()
            edges = [0, *(np.flatnonzero(np.diff(records.design)) + 1), len(records.design)]
            for start, stop in zip(edges[:-1], edges[1:], strict=True):  # noqa: RUF007
                yield int(records.design[start]), records.take(slice(start, stop))

    def _scores(
        self, labels: list[str], by: By, together: list[str] | None, failed_selects_none: bool
    ) -> Iterator[tuple[int, Records, dict[str, Scores]]]:
        """Errors are centred where all of `together` were fitted. None leaves the empirical SE out."""
        _check_choice("by", by, ("group", "term"))
        errors: dict[tuple[int, str], Moments] = defaultdict(Moments)
        for design, records in self._segments() if together is not None else ():
            usable = _all_fitted(records, together or [])
            for label in labels:
                if records.truth.size and "estimate" in records.fits[label].values:
                    errors[design, label].add(
                        (records.fits[label].values["estimate"] - records.truth)[usable]
                    )
        for design, records in self._segments():
            about = self._outline.designs[design]
            singly = {term: [place] for place, term in enumerate(about["terms"])}
            groups = Groups(about["groups"] if by == "group" else singly)
            yield (
                design,
                records,
                {
                    label: measures.replicate_scores(
                        records.fits[label],
                        records.truth,
                        groups,
                        None if together is None else errors[design, label].mean,
                        failed_selects_none,
                    )
                    for label in labels
                },
            )

    def _frame(self, parts: list[Columns], names: list[str]) -> pd.DataFrame:
        names = ["design", *names]
        if not parts:
            return self._with_fields(pd.DataFrame(columns=names))
        frame = pd.DataFrame({name: np.concatenate([part.pop(name) for part in parts]) for name in names})
        return self._with_fields(frame)

    def _with_fields(self, frame: pd.DataFrame) -> pd.DataFrame:
        order = ["design", "replicate"] if "replicate" in frame else ["design"]
        frame = frame.sort_values(order, kind="stable", ignore_index=True)
        fields = self.designs().take(frame.pop("design").to_numpy(int)).reset_index(drop=True)
        return pd.concat([fields, frame], axis=1)


def _check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if value not in choices:
        raise SettingsError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def _all_fitted(records: Records, labels: list[str]) -> np.ndarray:
    fitted = np.ones(len(records.design), bool)
    for label in labels:
        fitted &= records.fits[label].status == Status.OK
    return fitted


def _measure_columns(names: tuple[Measure, ...]) -> Columns:
    return {
        "measure": np.array([each.name for each in names], object),
        "group": np.array([each.group for each in names], object),
        "cutoff": np.array([each.cutoff for each in names], float),
    }


def _fit_columns(design: int, records: Records, label: str) -> Columns:
    status = STATUS_NAMES[records.fits[label].status][:, None]
    return {
        "design": design,
        "replicate": records.replicate[:, None].astype(int),
        "method": label,
        "status": status,
    }


def _rows(columns: Columns, shown: np.ndarray) -> Columns:
    arrays = {name: np.asarray(v, object if isinstance(v, str) else None) for name, v in columns.items()}
    return {name: np.broadcast_to(array, shown.shape)[shown] for name, array in arrays.items()}


def _matched(first: Scores, second: Scores) -> tuple[tuple[Measure, ...], np.ndarray, np.ndarray]:
    """The measures that two methods can be compared on, and each one's scores for them."""
    places = [{measure: place for place, measure in enumerate(each.measures)} for each in (first, second)]
    pairs = {}
    for measure in (*first.measures, *second.measures):
        found = [each.get(measure, each.get(measure._replace(cutoff=None))) for each in places]
        if None not in found:
            pairs[measure] = found
    one, two = np.array(list(pairs.values()), int).reshape(-1, 2).T
    return tuple(pairs), first.values[:, one], second.values[:, two]
