"""The contract that every likelihood keeps, and that is all a new one needs."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import rrjax
from rrjax import Status
from rrjax.batching import run_batch
from rrjax.core.seeds import numbered_keys
from rrjax.matched.analyses.stacking import stack
from rrjax.matched.data.packing import pack_sets
from rrjax.matched.likelihood import conditional as likelihood
from rrjax.matched.likelihood.base import Likelihood
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.likelihood.many_cases import ManyCases
from rrjax.matched.likelihood.one_case import OneCase
from rrjax.matched.likelihood.pairs import Pairs
from rrjax.matched.likelihood.risk_sets import RiskSets
from rrjax.matched.likelihood.unmatched import Unmatched
from rrjax.matched.methods.registry import NAMES, resolve
from tests.matched.support import compiled, make_rows, pairs, tiered

pytestmark = pytest.mark.usefixtures("float64")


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


class Rows(Likelihood):
    """Logistic regression with no intercept. Rows whose `sign` is zero are padding."""

    x: jax.Array
    offset: jax.Array
    sign: jax.Array
    weight: jax.Array | None = None

    def log_likelihood(self, predictor):
        return self.occupied() * jax.nn.log_sigmoid(self.sign * predictor)

    def residual(self, predictor):
        return self.sign * jax.nn.sigmoid(-self.sign * predictor)

    def information(self, predictor):
        return self.weighted(self.x.T * jax.nn.sigmoid(predictor) * jax.nn.sigmoid(-predictor)) @ self.x

    def occupied(self):
        return self.sign != 0


SHAPES = {
    Pairs: [(1, 2)] * 5,
    OneCase: [(1, 3), (1, 9), (4, 5), (1, 2), (1, 4)],
    ManyCases: [(2, 4), (3, 7), (6, 12), (9, 11), (2, 5)],
}
BETA = np.array([0.5, -1.0, 0.2])


@pytest.fixture(params=SHAPES, ids=lambda kind: kind.__name__)
def example(request):
    """Five weighted sets among padding, and the rows that they were made from."""
    rows, weight = make_rows(SHAPES[request.param]), np.array([1.0, 3, 2, 1, 2])
    (group,), slots = pack_sets(*rows, weight)
    assert type(group) is request.param and (slots < 0).any()
    return group, slots, rows, weight


@compiled
def members(group, beta, kept):
    groups, predictor = (group,), group.predictor(beta)
    chains = jnp.stack([predictor, group.predictor(-beta)], axis=-1)
    return {
        "value": likelihood.log_likelihood(groups, beta),
        "score": likelihood.score(groups, beta),
        "information": likelihood.information(groups, beta),
        "gradient": jax.grad(likelihood.log_likelihood, 1)(groups, beta),
        "jacobian": jax.jacfwd(likelihood.score, 1)(groups, beta),
        "by_unit": group.log_likelihood(predictor),
        "unit_scores": group.unit_scores(predictor),
        "residual": group.weighted_residual(predictor),
        "chains": group.value_and_residual(chains),
        "unweighted_chains": group.replace(weight=None).value_and_residual(chains),
        "kept_score": likelihood.score((group.keeping(kept),), beta),
        "null": group.without_offset().log_likelihood(group.without_offset().offset),
        "scatter": group.scatter(),
    }


def test_every_kind_is_under_contract():
    def leaves(kind):
        return {leaf for each in kind.__subclasses__() for leaf in leaves(each)} or {kind}

    ours = {kind for kind in leaves(Likelihood) if kind.__module__.startswith("rrjax.")}
    assert ours | {Pairs} == {*SHAPES, Unmatched, RiskSets}  # the first is pairs; see test_risk_sets.py


@pytest.mark.parametrize("size", [0, 1, 30, 1e4])
def test_value_and_derivatives_match_enumeration_and_autodiff(example, size):
    group, slots, rows, weight = example
    found = members(group, size * BETA, slots >= 0)
    value, score, information = enumerate_subsets(*rows, weight, size * BETA)
    wanted = {"value": value, "score": score, "gradient": score, "information": information}
    wanted["jacobian"] = -information
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-10, atol=1e-10, err_msg=name)


def test_padding_adds_zero_and_weights_equal_repeats(example):
    group, slots, (x, case, set_index, offset), weight = example
    found = members(group, BETA, slots >= 0)
    np.testing.assert_array_equal(group.occupied(), slots >= 0)
    assert group.n_units == len(slots) and group.suits_float32
    assert np.abs(found["by_unit"][slots < 0]).max() < 1e-14 and not found["unit_scores"][slots < 0].any()

    copies = [np.flatnonzero(set_index == index) for index in np.repeat(range(5), weight.astype(int))]
    rows, numbers = np.concatenate(copies), np.repeat(range(len(copies)), list(map(len, copies)))
    repeated = enumerate_subsets(x[rows], case[rows], numbers, offset[rows], np.ones(len(copies)), BETA)
    for name, wanted in zip(["value", "score", "information"], repeated, strict=True):
        np.testing.assert_allclose(found[name], wanted)
    np.testing.assert_allclose(group.weight @ found["unit_scores"], found["score"])


def test_many_chains_at_once_match_one_at_a_time(example):
    group, slots, _, _ = example
    together = members(group, BETA, slots >= 0)
    for chain, alone in enumerate([together, members(group, -BETA, slots >= 0)]):
        np.testing.assert_allclose(together["chains"][0][chain], alone["value"])
        np.testing.assert_allclose(together["chains"][1][..., chain], alone["residual"], atol=1e-14)
        value, residual = (part[..., chain] for part in together["unweighted_chains"])
        np.testing.assert_allclose(value, alone["by_unit"].sum())
        np.testing.assert_allclose(
            residual * group.spread_over_rows(group.weight), alone["residual"], atol=1e-14
        )


def test_leaving_out_dropping_the_offset_and_the_scatter(example):
    group, slots, (x, case, set_index, offset), weight = example
    found = members(group, BETA, slots != 1)
    without = enumerate_subsets(x, case, set_index, offset, weight * (np.arange(5) != 1), BETA)
    np.testing.assert_allclose(found["kept_score"], without[1])
    guess = enumerate_subsets(x, case, set_index, 0 * offset, np.ones(5), 0 * BETA)[0]
    assert found["null"].sum() == pytest.approx(guess)
    centred = x - pd.DataFrame(x).groupby(set_index).transform("mean").to_numpy()
    np.testing.assert_allclose(found["scatter"].products, centred.T * weight[set_index] @ centred)
    assert found["scatter"].degrees_of_freedom == weight[set_index].sum() - weight.sum()


@pytest.mark.parametrize("name", tiered(NAMES, quick=("full", "reduced"), slow=("eb1", "lasso", "two_stage")))
def test_a_new_likelihood_fits_under_every_method(name):
    """A logistic row has the likelihood of a pair whose control is zero."""
    rng, themes = np.random.default_rng(0), np.array([[1.0], [1], [0]])
    x = rng.normal(size=(64, 3)) * (np.arange(64) < 60)[:, None]
    sign = np.sign(x @ [0.8, 0.5, 0] + rng.logistic(size=64)) * x.any(axis=1)
    as_pairs = pairs((sign[:, None] * x)[:60], themes=themes, scale="none")
    own = MatchedArrays((Rows(x, np.zeros(64), sign),), themes)
    batch = run_batch(resolve(name), numbered_keys(0, 1), stack([own]))
    wanted = rrjax.fit(as_pairs, name).values
    error = 4 * np.sqrt(2 / 1000) if "ess" in wanted else 1e-6
    assert batch.status[0] == Status.OK
    for column in ("estimate", "se"):
        assert not (np.abs(batch.values[column][0] - wanted[column]) > error * wanted["se"]).any()
