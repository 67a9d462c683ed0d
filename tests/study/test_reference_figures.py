"""The paper's design against figures from other code: NumPyro's NUTS and a NumPy Newton solver."""

import numpy as np
import pytest

from rrjax.study import ThresholdDesign, simulate

DESIGNS = [ThresholdDesign(rho2=0), ThresholdDesign(rho2=0.1), ThresholdDesign(rho2=0.2, correlated=True)]
REFERENCE_REPLICATES = 500
# For each design: sensitivity for theme 1, sensitivity for theme 2, and specificity.
REFERENCE = {
    ("full", None): [(0.070, 0.071, 0.929), (0.087, 0.172, 0.932), (0.114, 0.210, 0.927)],
    ("reduced", None): [(0.056, 0.042, 1), (0.228, 0.650, 1), (0.402, 0.950, 1)],
    ("ridge", 0.8): [(0.185, 0.192, 0.831), (0.338, 0.548, 0.813), (0.470, 0.772, 0.841)],
    ("lasso", 0.8): [(0.150, 0.155, 0.915), (0.382, 0.664, 0.917), (0.556, 0.907, 0.933)],
    ("two_stage", 0.8): [(0.194, 0.197, 0.919), (0.500, 0.779, 0.922), (0.636, 0.940, 0.940)],
    ("ridge", 0.95): [(0.042, 0.047, 0.971), (0.096, 0.244, 0.968), (0.167, 0.439, 0.981)],
    ("lasso", 0.95): [(0.025, 0.028, 0.995), (0.087, 0.294, 0.993), (0.196, 0.586, 0.998)],
    ("two_stage", 0.95): [(0.043, 0.043, 0.995), (0.177, 0.441, 0.994), (0.266, 0.682, 0.998)],
}
ROUNDING = 0.0005


def gaps_in_errors(table):
    """A two-sample test of each proportion, since the reference has Monte Carlo error too."""
    rows, gaps = table[table["measure"] != "p_positive"], []
    for row in rows.itertuples():
        cell = REFERENCE[row.method, None if np.isnan(row.cutoff) else row.cutoff][row.design]
        reference = cell[["theme1", "theme2", "noise"].index(row.group)]
        if (gap := abs(row.value - reference) - ROUNDING) <= 0:
            gaps.append(0)
            continue
        # A rare event's own error is too small whenever its count is low, so take it at the pooled rate.
        pooled = np.average([row.value, reference], weights=[row.n_ok, REFERENCE_REPLICATES])
        variance = row.mcse**2 * pooled * (1 - pooled) / (row.value * (1 - row.value))
        gaps.append(gap / np.sqrt(variance * (1 + row.n_ok / REFERENCE_REPLICATES)))
    return np.array(gaps)


@pytest.mark.parametrize(
    ("designs", "methods", "replicates", "cells"),
    [
        pytest.param(3, ["full", "reduced"], 1000, 18, marks=pytest.mark.thorough),
        pytest.param(2, ["ridge"], 100, 12, marks=pytest.mark.thorough),
        pytest.param(3, ["full", "reduced", "two_stage", "lasso", "ridge"], 500, 72, marks=pytest.mark.slow),
    ],
)
def test_reference_figures(designs, methods, replicates, cells):
    result = simulate(DESIGNS[:designs], methods, replicates)
    gaps = gaps_in_errors(result.table())
    print(f"{len(gaps)} cells: largest gap {gaps.max():.2f} errors, RMS {np.mean(gaps**2) ** 0.5:.2f}")
    assert len(gaps) == cells
    assert gaps.max() < 3.8  # one chance in a hundred over 72 cells

    failures = result.failures().set_index(["method", "design"])
    assert not failures[["not_converged", "numerical_failure"]].to_numpy().any()
    if "full" in methods:
        error = np.sqrt(0.05 * 0.95 * (1 / replicates + 1 / REFERENCE_REPLICATES))
        assert abs(failures.loc[("full", 2), "separated"] / replicates - 0.05) < 3.5 * error
