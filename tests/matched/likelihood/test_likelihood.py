import itertools

import jax
import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import logsumexp

from rrjax import Status
from rrjax.matched.data.packing import pack_sets
from rrjax.matched.likelihood import conditional as likelihood
from rrjax.matched.likelihood.many_cases import ManyCases
from rrjax.matched.likelihood.newton import maximise
from rrjax.matched.likelihood.one_case import OneCase
from rrjax.matched.likelihood.pairs import Pairs

pytestmark = pytest.mark.usefixtures("float64")


def make_rows(shapes, terms=3, seed=0):
    rng = np.random.default_rng(seed)
    set_index = np.repeat(np.arange(len(shapes)), [size for _, size in shapes])
    case = np.concatenate([np.arange(size) < cases for cases, size in shapes])
    order = rng.permutation(len(case))
    return rng.normal(size=(len(case), terms)), case[order], set_index[order], rng.normal(size=len(case))


def enumerate_subsets(x, case, set_index, offset, weight, beta):
    value, gradient, information = 0, 0, 0
    for index, set_weight in enumerate(weight):
        rows = np.flatnonzero(set_index == index)
        subsets = np.array(list(itertools.combinations(rows, case[rows].sum())))
        totals, scores = x[subsets].sum(1), (x @ beta + offset)[subsets].sum(1)
        chance = np.exp(scores - logsumexp(scores))
        centred = totals - chance @ totals
        value += set_weight * ((x @ beta + offset)[rows][case[rows]].sum() - logsumexp(scores))
        gradient += set_weight * (x[rows][case[rows]].sum(0) - chance @ totals)
        information += set_weight * centred.T * chance @ centred
    return value, gradient, information


def compiled(function):
    jitted = jax.jit(function)
    return lambda *arguments: jax.device_get(jitted(*arguments))


fit = compiled(maximise)


@compiled
def derivatives(groups, beta):
    return (
        likelihood.log_likelihood(groups, beta),
        likelihood.score(groups, beta),
        likelihood.information(groups, beta),
        jax.grad(likelihood.log_likelihood, 1)(groups, beta),
    )


@pytest.mark.parametrize("size", [0, 1, 30, 1e4])
def test_every_kind_of_set_matches_enumeration(size):
    shapes = [(1, 2)] * 150 + [(1, 3), (1, 9), (4, 5), (2, 4), (3, 7), (6, 12), (9, 11)]
    x, case, set_index, offset = make_rows(shapes)
    weight = np.random.default_rng(1).uniform(0.5, 2, len(shapes))
    groups, slots = pack_sets(x, case, set_index, offset, weight)
    assert [type(group) for group in groups] == [OneCase, Pairs, ManyCases]
    assert sorted(slots[slots >= 0]) == list(range(len(shapes)))

    beta = size * np.array([0.5, -1.0, 0.2])
    value, gradient, information = enumerate_subsets(x, case, set_index, offset, weight, beta)
    for got, wanted in zip(derivatives(groups, beta), [value, gradient, information, gradient], strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(("cases", "size"), [(2500, 1.0), (2500, 50.0), (3, 1.0), (4990, 0.0)])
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


def test_one_huge_set_does_not_pad_the_pairs():
    x, case, set_index, _ = make_rows([(1, 2)] * 1000 + [(1, 900), (300, 900)])
    groups, _ = pack_sets(x, case, set_index)
    assert sum(group.x.size for group in groups) < 1.2 * x.size


def test_nearby_sizes_share_a_shape():
    shapes = {pack_sets(*make_rows([(1, 2)] * n)[:3])[0][0].x.shape for n in range(180, 192)}
    assert len(shapes) == 1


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


@pytest.mark.parametrize("shapes", [[(1, 2)] * 18, [(1, 4)] * 9, [(2, 5)] * 5], ids=["1:1", "1:3", "2:3"])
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
