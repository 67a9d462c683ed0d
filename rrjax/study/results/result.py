"""A study's results as tables. Summaries read the fits in blocks, so a study may outgrow memory."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from rrjax.core.checks import choice, number_between, whole_number
from rrjax.errors import SettingsError
from rrjax.study.engine.blocks import Blocks, by_design
from rrjax.study.engine.datasets import Dataset, dataset_of_study
from rrjax.study.engine.design import DesignLike, as_design
from rrjax.study.engine.identity import describe
from rrjax.study.engine.python.functions import design_object
from rrjax.study.engine.records import Outline, Piece, design_id
from rrjax.study.results import listings, tables
from rrjax.study.results.measures import GroupAverages, Rules
from rrjax.study.results.performance import difference_rows, table_rows

By = Literal["group", "term"]
Failed = Literal["omit", "omit_replicate", "not_selected"]


class StudyResult:
    """What `simulate` returns. Every table starts with `design`, its place in the study, and its fields.

    A method that is given a choice that it does not know raises a `SettingsError`.
    """

    def __init__(self, outline: Outline, pieces: Sequence[Piece], designs: Sequence[DesignLike] = ()) -> None:
        self._outline, self._pieces, self._designs = outline, list(pieces), list(designs)

    def __repr__(self) -> str:
        counts = self._outline.replicates or [0]
        replicates = f"{max(counts):,}" if len(set(counts)) == 1 else f"up to {max(counts):,}"
        designs = len(self._outline.designs)
        return f"<StudyResult: {designs} designs x {replicates} replicates of {', '.join(self.methods)}>"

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

    def table(
        self, by: By = "group", failed: Failed = "omit", *, level: float = 0.95, reference: str | None = None
    ) -> pd.DataFrame:
        """Summarise the study.

        Args:
            by: "term" gives the standard measures for each coefficient, and not for groups of them.
            failed: "omit" leaves a failed fit out. "omit_replicate" leaves its data set out for every method.
                "not_selected" scores it, and a fit that withheld its intervals, as having selected nothing.
            level: For a method with no intervals of its own, the coverage of those made from its `se`, and
                one less the threshold for its `p_value`.
            reference: The method that `relative_precision` is relative to. By default, the first that
                gives estimates.

        Returns:
            A row for each design, method, measure, group and cutoff, with `value` and its Monte Carlo error,
            `mcse`. `n_ok` replicates make up the value, and `n_failed` of the method's fits failed.
        """
        choice("failed", failed, ("omit", "omit_replicate", "not_selected"))
        reference = None if reference is None else choice("reference", reference, self.methods)
        parts: list[tables.Columns] = []
        for blocks, rules in self._with_rules(by, level):
            rules = rules._replace(failed_selects_none=failed == "not_selected")
            together = blocks.labels if failed == "omit_replicate" else []
            parts += table_rows(blocks, rules, together, reference)
        return tables.join(parts, tables.TABLE, self._outline.designs)

    def differences(self, method: str, versus: str, by: By = "group", *, level: float = 0.95) -> pd.DataFrame:
        """Compare two methods on the data sets that both fitted.

        A measure at a cutoff is set against the same measure of a method that has no cutoffs.

        Args:
            method: One method's label.
            versus: The label of the method whose measures are subtracted.
            by: As in `table`.
            level: As in `table`.

        Returns:
            A row for each design and measure, with the paired difference as `value`, and its `mcse`.
            `n_failed` counts the data sets on which either method failed. For a proportion, `lowest` and
            `highest` bound the difference over all data sets, whatever the failed fits would have scored.
        """
        pair = [choice("method", method, self.methods), choice("versus", versus, self.methods)]
        shared = (each for each in self._with_rules(by, level) if set(pair) <= set(each[0].labels))
        parts = [difference_rows(blocks, rules, method, versus) for blocks, rules in shared]
        return tables.join(parts, tables.DIFFERENCES, self._outline.designs)

    def failures(self) -> pd.DataFrame:
        """Count how the fits ended.

        Returns:
            A row for each design and method, with a column for each status. `n_rerun` needed more than one
            pass. `n_no_interval` were fitted but withheld their intervals, and are left out of the measures
            that need them. `n_warned` are fits in Python that gave a warning.
        """
        parts = [part for blocks in self._blocks() for part in listings.failure_rows(blocks)]
        return tables.join(parts, tables.FAILURES, self._outline.designs)

    def messages(self) -> pd.DataFrame:
        """List the exceptions and warnings of the methods that are marked `in_python`.

        Returns:
            A row for each design, method and `message`, whose `kind` is "error" or "warning". `count` fits
            gave it, and `replicate` is the first of them, whose data `dataset` makes again.
        """
        parts = [part for blocks in self._blocks() for part in listings.message_rows(blocks)]
        return tables.join(parts, tables.MESSAGES, self._outline.designs)

    def replicates(
        self,
        measure: str | None = None,
        by: By = "group",
        designs: Collection[int] | None = None,
        *,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """List each replicate's scores.

        Args:
            measure: One measure's name. By default, all of them.
            by: As in `table`.
            designs: The designs to keep, by their places in the study.
            level: As in `table`.

        Returns:
            A row for each fit, measure and group. A failed fit has its status and a NaN `score`. A measure
            that is the root of an average, such as `model_se`, has the squared quantity as its score.
        """
        parts, known = [], dict[str, None]()
        for blocks, rules in self._with_rules(by, level):
            names, rows = listings.score_rows(
                blocks, rules, measure, designs is None or blocks.design in list(designs)
            )
            known |= dict.fromkeys(names)
            parts += rows
        if measure is not None:
            choice("measure", measure, list(known))
        return tables.join(parts, tables.REPLICATES, self._outline.designs)

    def estimates(self, designs: Collection[int] | None = None) -> pd.DataFrame:
        """List every estimate.

        Args:
            designs: The designs to keep, by their places in the study.

        Returns:
            A row for each fit and term, with the true value and the values that the method returned.
        """
        chosen = (blocks for blocks in self._blocks() if designs is None or blocks.design in list(designs))
        parts = [part for blocks in chosen for part in listings.estimate_rows(blocks)]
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
        as_design(design := design_object(design))
        known = [design_id(entry) for entry in self._outline.designs]
        if (name := design_id(describe(design))) not in known:  # type: ignore[arg-type]
            raise SettingsError(
                "The study has no design with these settings. `designs()` lists those it has."
            )
        place = known.index(name)
        replicate = whole_number("replicate", replicate, 0, self._outline.replicates[place] - 1)
        digests = [each.code["data"] for each in self._outline.recipes[place].values() if "data" in each.code]
        return dataset_of_study(design, replicate, self._outline.seed, digests[0] if digests else None)

    def _blocks(self) -> Iterator[Blocks]:
        return by_design(self._outline, self._pieces)

    def _with_rules(self, by: By, level: float) -> Iterator[tuple[Blocks, Rules]]:
        choice("by", by, ("group", "term"))
        level = number_between("level", level, 0, 1)
        for blocks in self._blocks():
            singly = {term: [place] for place, term in enumerate(blocks.entry["terms"])}
            yield blocks, Rules(GroupAverages(blocks.entry["groups"] if by == "group" else singly), level)
