"""What the programs for a GPU and for a CPU must and must not hold."""

import re

import jax
import numpy as np
import pytest

import rrjax
from rrjax.batching import Job, fit_block
from rrjax.core import compiling
from tests.matched.priors.studies import MIXED, small_study


def traced(method, monkeypatch):
    monkeypatch.setattr(compiling, "_PROGRAMS", compiling._Programs())
    block = jax.tree.map(lambda leaf: np.stack([leaf] * 3), small_study(MIXED).arrays)
    return jax.jit(lambda keys, block: fit_block(Job(method), np.uint32(0), (keys, block))).trace(
        np.zeros((3, 2), "uint32"), block
    )


@pytest.mark.parametrize(
    ("method", "retries"), [(rrjax.FullMLE(), 0), (rrjax.BayesRidge(), 0), (rrjax.TwoStageLasso(), 2)]
)
def test_programs_lower_for_cuda_with_full_precision_and_no_host_calls(
    float64, monkeypatch, accelerator, method, retries
):
    accelerator()
    for _ in range(retries):
        method = method.retry()
    text = traced(method, monkeypatch).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "callback" not in text
    assert "@rrjax_" not in text


def test_no_lapack_call_is_batched_on_a_cpu_where_it_could_deadlock(float64, monkeypatch):
    text = traced(rrjax.FullMLE(), monkeypatch).lower().as_text()
    shapes = re.findall(r"@lapack_.*? : \(tensor<([\dx]+)f64>", text)
    assert shapes
    assert all(shape.count("x") == 2 for shape in shapes)
