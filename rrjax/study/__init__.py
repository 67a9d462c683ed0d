"""Simulation studies: designs, the runner, measures and the store."""

from rrjax.study.calibration import Calibration, PriorDesign, calibrate
from rrjax.study.engine.datasets import Dataset, make_dataset
from rrjax.study.engine.design import Design, Measure, Plan, Truth, grid
from rrjax.study.engine.runner import simulate
from rrjax.study.engine.store import load_study
from rrjax.study.linear import LinearDesign
from rrjax.study.matched_sets import choose_case, choose_cases, matched_arrays, working_unit
from rrjax.study.resampled import ResampledDesign, simulate_power
from rrjax.study.result import StudyResult
from rrjax.study.threshold import ThresholdDesign, paper_study

__all__ = [
    "Calibration",
    "Dataset",
    "Design",
    "LinearDesign",
    "Measure",
    "Plan",
    "PriorDesign",
    "ResampledDesign",
    "StudyResult",
    "ThresholdDesign",
    "Truth",
    "calibrate",
    "choose_case",
    "choose_cases",
    "grid",
    "load_study",
    "make_dataset",
    "matched_arrays",
    "paper_study",
    "simulate",
    "simulate_power",
    "working_unit",
]
