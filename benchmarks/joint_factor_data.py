"""Simulated data with a known answer, for the full Bayesian model's benchmarks and tests."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

DIRECT = (3, 10)


class Simulated(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    loads: np.ndarray  # (factors, columns): which loadings are not zero


def simulate(
    seed: int, n: int = 50, p: int = 80, k: int = 3, used: int = 2, direct: float = 0, share: float = 0.4
) -> Simulated:
    """y depends on the first `used` factors, and on the residuals of the columns in `DIRECT` by +-`direct`.

    A loading is standard normal with probability `share`, and otherwise zero. Residuals have an SD of 0.7
    in X and of 0.5 in y. Effects are per standard deviation.
    """
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(k, p)) * (rng.random((k, p)) < share)
    factors, residuals = rng.normal(size=(n, k)), rng.normal(size=(n, p))
    y = factors[:, :used].sum(1) + direct * residuals[:, DIRECT] @ [1, -1] + 0.5 * rng.normal(size=n)
    return Simulated(factors @ loadings + 0.7 * residuals, y, loadings != 0)
