"""Newton's method tells a maximum from separation."""

import numpy as np
import pytest
from scipy.optimize import linprog

from rrjax import Status
from rrjax.matched.data.packing import pack_sets
from rrjax.matched.likelihood.newton import maximise
from rrjax.matched.likelihood.pairs import Pairs
from tests.matched.support import compiled, make_rows

pytestmark = pytest.mark.usefixtures("float64")


fit = compiled(maximise)


def separable(x, case, set_index):
    """Is there a direction in which no case scores below a control of its set, and some score above?"""
    above = np.array(
        [
            x[i] - x[j]
            for i in np.flatnonzero(case)
            for j in np.flatnonzero(~case & (set_index == set_index[i]))
        ]
    )
    return -linprog(-above.sum(0), -above, np.zeros(len(above)), bounds=(-1, 1)).fun > 1e-7


@pytest.mark.parametrize(
    "shapes",
    [[(1, 2)] * 18, [(1, 4)] * 9, pytest.param([(2, 5)] * 5, marks=pytest.mark.thorough)],
    ids=["1:1", "1:3", "2:3"],
)
def test_separation_agrees_with_a_linear_program(shapes):
    seen = []
    for seed in range(120):
        x, case, set_index, _ = make_rows(shapes, terms=4, seed=seed)
        x = x + 0.6 * case[:, None]
        x = np.where(seed % 2, x, x > 0.8)
        status = int(fit(pack_sets(x * [1, 1e6, 1e-6, 1], case, set_index)[0]).status)
        means = np.array([x[set_index == index].mean(0) for index in set_index])
        if np.linalg.matrix_rank(x - means) < 4:
            assert status == Status.NOT_IDENTIFIED
        else:
            assert status == (Status.SEPARATED if separable(x, case, set_index) else Status.OK), seed
        seen.append(status)
    assert min(seen.count(Status.OK), seen.count(Status.SEPARATED)) > 15


@pytest.mark.parametrize("outlier", [1e3, 1e6, 1e8])
def test_a_wild_value_is_not_separation(outlier):
    differences = np.r_[np.ones(30), -np.ones(10), outlier][:, None]
    fitted = fit((Pairs(differences, np.zeros(41)),))
    assert fitted.status == Status.OK
    assert fitted.coefficients[0] == pytest.approx(np.log(3), abs=1e-9)
    assert fitted.covariance[0, 0] == pytest.approx(1 / 30 + 1 / 10, rel=1e-7)


@pytest.mark.parametrize("offset", [-2000.0, -40.0, 40.0, 2000.0])
def test_a_saturating_offset_is_undone(offset):
    differences = np.r_[np.ones(30), -np.ones(11)][:, None]
    fitted = fit((Pairs(differences, offset * differences[:, 0]),))
    assert fitted.status == Status.OK
    assert fitted.coefficients[0] == pytest.approx(np.log(30 / 11) - offset, abs=1e-8)
