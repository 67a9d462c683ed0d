"""One design's rows of the tables that count or list its fits."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rrjax.core.status import Status
from rrjax.study.engine.blocks import Blocks
from rrjax.study.engine.records import ABSENT, KEPT_VALUES
from rrjax.study.results import tables
from rrjax.study.results.measures import Rules, lacks_interval, replicate_scores
from rrjax.study.results.tables import Columns, fit_columns, measure_columns, rows_where


def failure_rows(blocks: Blocks) -> Iterator[Columns]:
    counts = dict.fromkeys(blocks.labels, np.zeros(len(tables.FAILURES) - 1, int))
    for block in blocks:
        for label, fits in block.fits.items():
            ended = np.bincount(fits.status[fits.status != ABSENT], minlength=len(Status))
            warned = 0 if fits.messages is None else np.count_nonzero(fits.messages[:, 1])
            notable = [np.sum(fits.passes > 1), np.sum(lacks_interval(fits)), warned]
            counts[label] = counts[label] + [ended[0], ended[1:].sum(), *ended[1:], *notable]
    for label, found in counts.items():
        yield dict(zip(["design", *tables.FAILURES], [blocks.design, label, *found], strict=True))


def message_rows(blocks: Blocks) -> Iterator[Columns]:
    """Errors come before warnings, and the commonest first."""
    found: dict[str, dict[tuple[str, str], list[int]]] = {label: {} for label in blocks.labels}
    for block in blocks:
        for label, fits in block.fits.items():
            for row, column in np.argwhere(fits.messages.astype(bool)) if fits.messages is not None else ():
                for message in fits.messages[row, column].splitlines():  # type: ignore[index]
                    kind = "warning" if column else "error"
                    found[label].setdefault((kind, message), [0, block.replicate[row]])[0] += 1
    for label, messages in found.items():
        for (kind, message), (count, first) in sorted(messages.items(), key=lambda m: (m[0][0], -m[1][0])):
            columns: Columns = {"design": blocks.design, "method": label, "kind": kind, "message": message}
            yield rows_where(np.ones(1, bool), columns | {"count": count, "replicate": first})


def score_rows(
    blocks: Blocks, rules: Rules, measure: str | None, wanted: bool
) -> tuple[list[str], list[Columns]]:
    """The names of the design's measures, and if it is `wanted` its rows."""
    names, parts = dict[str, None](), []
    for block in blocks:
        for label, fits in block.fits.items():
            measures, scores = replicate_scores(fits, block.truth, rules, None)
            names |= dict.fromkeys(each.name for each in measures)
            if wanted:
                columns = {**fit_columns(blocks.design, block, label), **measure_columns(measures)}
                chosen = np.array([measure in (None, each.name) for each in measures], bool)
                shown = chosen & (~np.isnan(scores) | (fits.status > Status.OK)[:, None])
                parts.append(rows_where(shown, {**columns, "score": scores}))
        if not wanted:
            break
    return list(names), parts


def estimate_rows(blocks: Blocks) -> Iterator[Columns]:
    terms = np.array(blocks.entry["terms"], object)
    for block in blocks:
        for label, fits in block.fits.items():
            columns = {**fit_columns(blocks.design, block, label), "term": terms}
            columns["truth"] = block.truth if block.truth.size else np.nan
            columns |= {name: fits.values.get(name, np.nan) for name in KEPT_VALUES}
            yield rows_where((fits.status != ABSENT)[:, None] & np.ones(len(terms), bool), columns)
