"""A study's results as tables. Summaries read the chunks one at a time, so a study may outgrow memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from rrjax.core.checks import choice, whole_number
from rrjax.core.status import Status
from rrjax.errors import SettingsError
from rrjax.study.engine.datasets import Dataset, dataset_of_study
from rrjax.study.engine.design import DesignLike, as_design
from rrjax.study.engine.identity import describe
from rrjax.study.engine.records import KEPT_VALUES, Finished, Outline, Records, design_id
from rrjax.study.results import measures, tables
from rrjax.study.results.measures import GroupAverages, Moments, ScoreMatrix
from rrjax.study.results.tables import fit_columns, measure_columns, rows_where

By = Literal["group", "term"]
Failed = Literal["omit", "omit_replicate", "not_selected"]


class StudyResult:
    """What `simulate` returns. Every table starts with `design`, its place in the study, and its fields.

    A method that is given a choice that it does not know raises a `SettingsError`.
    """

    def __init__(
        self, outline: Outline, chunks: Sequence[Finished], designs: Sequence[DesignLike] = ()
    ) -> None:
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
        """List the designs.

        Returns:
            A row for each. A field that is not a number or text is shown as JSON, if it varies.
        """
        return tables.design_fields(self._outline.designs)

    def table(self, by: By = "group", failed: Failed = "omit") -> pd.DataFrame:
        """Summarise the study.

        Args:
            by: "term" gives the standard measures for each coefficient, and not for groups of them.
            failed: "omit" leaves a failed fit out. "omit_replicate" leaves its data set out for every method.
                "not_selected" scores it, and a fit that withheld its intervals, as having selected nothing.

        Returns:
            A row for each design, method, measure, group and cutoff, with `value` and its Monte Carlo error,
            `mcse`. `n_ok` replicates make up the value, and `n_failed` of the method's fits failed.
        """
        choice("failed", failed, ("omit", "omit_replicate", "not_selected"))
        together = self.methods if failed == "omit_replicate" else []
        moments: dict[tuple[int, str], Moments] = defaultdict(Moments)
        names, failures, fitted = {}, Counter[tuple[int, str]](), Counter[tuple[int, str]]()
        for design, records, scores in self._scores(self.methods, by, together, failed == "not_selected"):
            usable = records.fitted_by(together)[:, None]
            for label, each in scores.items():
                names[design, label] = each.measures
                moments[design, label].add(np.where(usable, each.values, np.nan))
                failures[design, label] += np.sum(~records.fitted_by([label]))
                fitted[design, label] += np.sum(records.fitted_by([label, *together]))
        parts = []
        for (design, label), cell in moments.items():
            value, mcse = measures.summarise(names[design, label], cell)
            columns = {"design": design, "method": label, **measure_columns(names[design, label])}
            columns |= {"value": value, "mcse": mcse, "n_ok": cell.count, "n_failed": failures[design, label]}
            # A measure that no fit scores does not apply, but a method that always fails stays in view.
            parts.append(rows_where((cell.count > 0) | (fitted[design, label] == 0), columns))
        return tables.join(parts, tables.TABLE, self._outline.designs)

    def differences(self, method: str, versus: str, by: By = "group") -> pd.DataFrame:
        """Compare two methods on the data sets that both fitted.

        A measure at a cutoff is set against the same measure of a method that has no cutoffs.

        Args:
            method: One method's label.
            versus: The label of the method whose measures are subtracted.
            by: As in `table`.

        Returns:
            A row for each design and measure, with the paired difference as `value`, and its `mcse`.
            `n_failed` counts the data sets on which either method failed. For a proportion, `lowest` and
            `highest` bound the difference over all data sets, whatever the failed fits would have scored.
        """
        pair = [choice("method", method, self.methods), choice("versus", versus, self.methods)]
        moments: dict[int, list[Moments]] = defaultdict(lambda: [Moments() for _ in range(5)])
        names, failures, totals = {}, Counter[int](), Counter[int]()
        for design, records, scores in self._scores(pair, by, pair, False):
            names[design], first, second = measures.matched_scores(scores[method], scores[versus])
            both = ~np.isnan(first) & ~np.isnan(second)
            paired = [np.where(both, each, np.nan) for each in (first, second)]
            with np.errstate(invalid="ignore"):
                gap = first - second
            for each, values in zip(moments[design], [*paired, gap, first, second], strict=True):
                each.add(values)
            failures[design] += np.sum(~records.fitted_by(pair))
            totals[design] += len(first)
        parts = []
        for design, (one, two, gaps, all_one, all_two) in moments.items():
            value, mcse = measures.summarise_difference(names[design], one, two, gaps)
            bounded = np.array([each.kind == "proportion" for each in names[design]], bool)
            known = np.where(bounded, all_one.mean * all_one.count - all_two.mean * all_two.count, np.nan)
            total = totals[design]
            columns = {"design": design, "method": method, "versus": versus, **measure_columns(names[design])}
            columns |= {"value": value, "mcse": mcse, "n_ok": gaps.count, "n_failed": failures[design]}
            columns["lowest"] = (known - (total - all_two.count)) / total
            columns["highest"] = (known + (total - all_one.count)) / total
            parts.append(rows_where((gaps.count > 0) | (failures[design] == total), columns))
        return tables.join(parts, tables.DIFFERENCES, self._outline.designs)

    def failures(self) -> pd.DataFrame:
        """Count how the fits ended.

        Returns:
            A row for each design and method, with a column for each status. `n_rerun` needed more than one
            pass. `n_no_interval` were fitted but withheld their intervals, and are left out of the measures
            that need them.
        """
        counts: dict[tuple[int, str], np.ndarray] = {}
        for design, records in self._segments():
            for label in self.methods:
                fits = records.fits[label]
                ended = np.bincount(fits.status, minlength=len(Status))
                notable = [np.sum(fits.passes > 1), np.sum(measures.lacks_interval(fits))]
                found = np.array([ended[0], ended[1:].sum(), *ended[1:], *notable])
                counts[design, label] = counts.get((design, label), 0) + found
        names = ["design", *tables.FAILURES]
        rows: list = [dict(zip(names, [*cell, *found], strict=True)) for cell, found in counts.items()]
        return tables.join(rows, tables.FAILURES, self._outline.designs)

    def replicates(
        self, measure: str | None = None, by: By = "group", designs: Collection[int] | None = None
    ) -> pd.DataFrame:
        """List each replicate's scores.

        Args:
            measure: One measure's name. By default, all of them.
            by: As in `table`.
            designs: The designs to keep, by their places in the study.

        Returns:
            A row for each fit, measure and group. A failed fit has its status and a NaN `score`. A measure
            that is the root of an average, such as `model_se`, has the squared quantity as its score.
        """
        parts, known = [], dict[str, None]()
        for design, records, scores in self._scores(self.methods, by, None, False):
            for label, each in scores.items():
                known |= dict.fromkeys(name for name, *_ in each.measures)
                if designs is None or design in list(designs):
                    columns = {**fit_columns(design, records, label), **measure_columns(each.measures)}
                    wanted = np.array([measure in (None, name) for name, *_ in each.measures], bool)
                    shown = wanted & (~np.isnan(each.values) | ~records.fitted_by([label])[:, None])
                    parts.append(rows_where(shown, {**columns, "score": each.values}))
        if measure is not None:
            choice("measure", measure, list(known))
        return tables.join(parts, tables.REPLICATES, self._outline.designs)

    def estimates(self) -> pd.DataFrame:
        """List every estimate.

        Returns:
            A row for each fit and term, with the true value, the estimate and its interval.
        """
        parts = []
        for design, records in self._segments():
            terms = np.array(self._outline.designs[design]["terms"], object)
            for label in self.methods:
                columns = {**fit_columns(design, records, label), "term": terms}
                columns["truth"] = records.truth if records.truth.size else np.nan
                columns |= {name: records.fits[label].values.get(name, np.nan) for name in KEPT_VALUES}
                parts.append(rows_where(np.ones((len(records.design), len(terms)), bool), columns))
        return tables.join(parts, tables.ESTIMATES, self._outline.designs)

    def dataset(self, design: int | DesignLike, replicate: int) -> Dataset:
        """Make one replicate's data again.

        Args:
            design: The design, or its place in the study. A result from `load_study` needs the design itself.
            replicate: The data set's number, from 0.

        Returns:
            The data set, its truth and its frame.

        Raises:
            SettingsError: If the study has no such data set, or the design's code has changed since.
        """
        if isinstance(design, int | np.integer):
            if not self._designs:
                raise SettingsError(
                    "A folder holds its designs' settings, not their code. Give the design itself, as in "
                    "result.dataset(ThresholdDesign(rho2=0.2), 7)."
                )
            design = self._designs[whole_number("design", design, 0, len(self._designs) - 1)]
        as_design(design)
        if (name := design_id(describe(design))) not in map(design_id, self._outline.designs):  # type: ignore[arg-type]
            raise SettingsError(
                "The study has no design with these settings. `designs()` lists those it has."
            )
        replicate = whole_number("replicate", replicate, 0, self._outline.replicates - 1)
        data_digest = self._outline.programs.get(name, {}).get(f"design {type(design).__name__}")
        return dataset_of_study(design, replicate, self._outline.seed, data_digest)

    def _segments(self) -> Iterator[tuple[int, Records]]:
        for chunk in self._chunks:
            yield from chunk.load().by_design()

    def _scores(
        self, labels: list[str], by: By, together: list[str] | None, failed_selects_none: bool
    ) -> Iterator[tuple[int, Records, dict[str, ScoreMatrix]]]:
        """The scores of each chunk's designs in turn.

        The empirical standard error needs the mean error first, over the data sets that all of `together`
        fitted. With None for `together`, that measure is left out.
        """
        choice("by", by, ("group", "term"))
        errors: dict[tuple[int, str], Moments] = defaultdict(Moments)
        for design, records in self._segments() if together is not None else ():
            for label in labels:
                if records.truth.size and "estimate" in records.fits[label].values:
                    error = records.fits[label].values["estimate"] - records.truth
                    errors[design, label].add(error[records.fitted_by(together or [])])
        for design, records in self._segments():
            entry = self._outline.designs[design]
            singly = {term: [place] for place, term in enumerate(entry["terms"])}
            groups, scores = GroupAverages(entry["groups"] if by == "group" else singly), {}
            for label in labels:
                mean_error = None if together is None else errors[design, label].mean
                scores[label] = measures.replicate_scores(
                    records.fits[label], records.truth, groups, mean_error, failed_selects_none
                )
            yield design, records, scores
