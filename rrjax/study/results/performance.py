"""One design's rows of the two tables that summarise: each method's measures, and paired differences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from rrjax.core.status import Status
from rrjax.study.engine.blocks import Blocks
from rrjax.study.engine.records import ABSENT, Records
from rrjax.study.results import summaries
from rrjax.study.results.measures import Rules, matched_scores, replicate_scores
from rrjax.study.results.summaries import Moments, RelativePrecision, Summary
from rrjax.study.results.tables import Columns, measure_columns, rows_where


def table_rows(
    blocks: Blocks, rules: Rules, together: Sequence[str], reference: str | None
) -> Iterator[Columns]:
    """A data set counts only if all the methods in `together` fitted it."""
    labels = blocks.labels
    means = _mean_errors(blocks, labels, together)
    reference = reference or next(iter(means), "")
    precisions = _relative_precisions(blocks, rules, together, reference) if reference in means else {}
    moments = {label: Moments() for label in labels}
    names, failures, fitted = {}, Counter[str](), Counter[str]()
    for block in blocks:
        usable = block.fitted_by(together)[:, None]
        for label in labels:
            names[label], scores = replicate_scores(block.fits[label], block.truth, rules, means.get(label))
            moments[label].add(np.where(usable, scores, np.nan))
            failures[label] += int(np.sum(block.fits[label].status > Status.OK))
            fitted[label] += np.sum(block.fitted_by([label, *together]))
    for label in labels:
        found = summaries.summarise(names[label], moments[label])
        taken = {measure[:3] for measure in found.measures}
        for part in [found, summaries.model_se_relative_error(found), *precisions.get(label, [])]:
            columns = {"design": blocks.design, "method": label, **measure_columns(part.measures)}
            columns |= {
                "value": part.value,
                "mcse": part.mcse,
                "n_ok": part.n_ok,
                "n_failed": failures[label],
            }
            # A measure that no fit scores does not apply, but a method that always fails stays in view.
            shown = (part.n_ok > 0) | (fitted[label] == 0)
            free = np.array([part is found or measure[:3] not in taken for measure in part.measures], bool)
            yield rows_where(shown & free, columns)


def difference_rows(blocks: Blocks, rules: Rules, method: str, versus: str) -> Columns:
    pair = [method, versus]
    means = _mean_errors(blocks, pair, pair)
    one, two, gaps, all_one, all_two = moments = [Moments() for _ in range(5)]
    failures = total = 0
    for whole in blocks:
        block = whole.take((whole.fits[method].status != ABSENT) & (whole.fits[versus].status != ABSENT))
        scores = [replicate_scores(block.fits[label], block.truth, rules, means.get(label)) for label in pair]
        measures, first, second = matched_scores(*scores)
        both = ~np.isnan(first) & ~np.isnan(second)
        paired = [np.where(both, each, np.nan) for each in (first, second)]
        with np.errstate(invalid="ignore"):
            gap = first - second
        for each, values in zip(moments, [*paired, gap, first, second], strict=True):
            each.add(values)
        failures, total = failures + int(np.sum(~block.fitted_by(pair))), total + len(first)
    value, mcse = summaries.summarise_difference(measures, one, two, gaps)
    bounded = np.array([each.kind == "proportion" for each in measures], bool)
    known = np.where(bounded, all_one.mean * all_one.count - all_two.mean * all_two.count, np.nan)
    columns = {"design": blocks.design, "method": method, "versus": versus, **measure_columns(measures)}
    columns |= {"value": value, "mcse": mcse, "n_ok": gaps.count, "n_failed": failures}
    columns["lowest"] = (known - (total - all_two.count)) / max(total, 1)
    columns["highest"] = (known + (total - all_one.count)) / max(total, 1)
    return rows_where((gaps.count > 0) | (failures == total), columns)


def _errors(block: Records, label: str, together: Sequence[str]) -> np.ndarray:
    return (block.fits[label].values["estimate"] - block.truth)[block.fitted_by(together)]


def _mean_errors(blocks: Blocks, labels: Sequence[str], together: Sequence[str]) -> dict[str, np.ndarray]:
    """For the methods that estimate true coefficients. The measures of spread need these first."""
    errors = {label: Moments() for label in labels if "estimate" in blocks.layouts[label].values}
    for block in blocks if errors else ():
        if not block.truth.size:
            return {}
        for label, moments in errors.items():
            moments.add(_errors(block, label, together))
    return {label: moments.mean for label, moments in errors.items()}


def _relative_precisions(
    blocks: Blocks, rules: Rules, together: Sequence[str], reference: str
) -> dict[str, list[Summary]]:
    labels = [label for label in blocks.labels if "estimate" in blocks.layouts[label].values]
    precisions = {label: RelativePrecision(rules.groups) for label in labels if len(labels) > 1}
    for step in (RelativePrecision.centre, RelativePrecision.add) if precisions else ():
        for block in blocks:
            for label, precision in precisions.items():
                among = [reference, label, *together]
                step(precision, (_errors(block, reference, among), _errors(block, label, among)))
    return {label: [precision.summary()] for label, precision in precisions.items()}
