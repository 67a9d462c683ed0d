"""Large sets with several cases, against the recursion over members."""

import jax
import numpy as np
import pytest

from rrjax.matched.data.packing import pack_sets
from rrjax.matched.likelihood import conditional as likelihood
from rrjax.matched.likelihood import many_cases
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.methods.registry import resolve
from tests.matched.support import compiled, make_rows

pytestmark = pytest.mark.usefixtures("float64")


@compiled
def derivatives(groups, beta):
    return (
        likelihood.log_likelihood(groups, beta),
        likelihood.score(groups, beta),
        likelihood.information(groups, beta),
        jax.grad(likelihood.log_likelihood, 1)(groups, beta),
    )


@pytest.mark.parametrize(
    ("cases", "size"), [(2500, 1.0), (2500, 50.0), (3, 1.0), (20, 1.0), (45, 1.0), (4990, 0.0)]
)
def test_a_set_of_5000_matches_the_recursion(cases, size):
    x, case, set_index, _ = make_rows([(cases, 5000)], terms=1)
    predictor = size * x[:, 0]
    log_polynomials = np.r_[0.0, np.full(cases, -np.inf)]
    for value in predictor:
        log_polynomials[1:] = np.logaddexp(log_polynomials[1:], log_polynomials[:-1] + value)

    groups, _ = pack_sets(x, case, set_index)
    value, gradient, information, _ = derivatives(groups, np.array([size]))
    assert value == pytest.approx(predictor[case].sum() - log_polynomials[-1], rel=1e-11)
    above, below = (derivatives(groups, np.array([size + step])) for step in (1e-4, -1e-4))
    assert gradient[0] == pytest.approx((above[0] - below[0]) / 2e-4, rel=1e-5)
    assert information[0, 0] == pytest.approx((below[1] - above[1])[0] / 2e-4, rel=1e-5)


@pytest.mark.thorough
def test_sets_and_chains_taken_in_turn_give_the_same(monkeypatch):
    (group,), _ = pack_sets(*make_rows([(2, 6), (3, 6), (2, 5)]), np.array([1.0, 2, 3]))
    predictors = np.random.default_rng(0).normal(size=(*group.offset.shape, 2))
    together = compiled(lambda group, at: group.value_and_residual(at))(group, predictors)
    monkeypatch.setattr(many_cases, "CELLS_AT_ONCE", 1)
    in_turn = compiled(lambda group, at: group.value_and_residual(at))(group, predictors)
    for found, wanted in zip(in_turn, together, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-13)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name",
    [
        "full",
        "ridge",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("firth", "eb2", "partial_factor")),
    ],
)
def test_a_set_of_50000_needs_under_a_gigabyte(name):
    rows = make_rows([(25_000, 50_000)] + [(1, 2)] * 10)
    arrays = MatchedArrays(pack_sets(*rows)[0], np.ones((3, 1)))
    program = jax.jit(resolve(name).__call__).lower(jax.random.key(0), arrays).compile()
    assert program.memory_analysis().temp_size_in_bytes < 1e9
