"""A design's `compare`, run on the scores that were kept. It depends on every method, and refits none."""

from __future__ import annotations

import numpy as np

from rrjax.core.user_code.marking import python_mark
from rrjax.study.engine import programs
from rrjax.study.engine.chunks.mixed import side_by_side
from rrjax.study.engine.design import DesignLike, Measure
from rrjax.study.engine.records import Fits, Records, software_versions
from rrjax.study.engine.scoring import Judged, compare_fits


def compare_block(design: DesignLike, block: Records, own: dict[str, tuple[Measure, ...]]) -> Records:
    """Records that have only the scores of `compare`. `own` has the measures of `score`, if known."""
    count = len(block.design)
    every = tuple(dict.fromkeys(measure for each in block.fits.values() for measure in each.measures))
    judged: dict[str, Judged] = {}
    for label, fits in block.fits.items():
        measures = own.get(label, fits.measures)
        scores = fits.scores[:, [fits.measures.index(measure) for measure in measures]]
        if not measures:  # a method in Python that has always failed
            measures, scores = every, np.full((count, len(every)), np.nan)
        judged[label] = fits.status, {measures: scores}  # type: ignore[dict-item]
    if python_mark(design):
        rows = [compare_fits(design, _row(judged, row), np) for row in range(count)]
        found = {
            label: side_by_side({row: each[label] for row, each in enumerate(rows) if label in each}, count)
            for label in judged
        }
    else:
        found = programs.score_on_host(design, "compare", judged)
    compared = {
        label: Fits(fits.status, fits.passes, {}, measures, np.asarray(scores))
        for label, fits in block.fits.items()
        for measures, scores in found.get(label, {(): np.empty((count, 0))}).items()
    }
    return Records(block.design, block.replicate, np.empty((count, 0)), compared, software_versions())


def _row(judged: dict[str, Judged], row: int) -> dict[str, Judged]:
    """In the order of the labels' names, as JAX has them, so that the study's order settles no tie."""
    return {
        label: (status[row], {measures: scores[row] for measures, scores in scored.items()})  # type: ignore[index]
        for label, (status, scored) in sorted(judged.items())
    }
