"""Robust limits with few clusters."""

import numpy as np
import pytest
from scipy import stats

import rrjax
from rrjax.batching import run_batch
from rrjax.core.seeds import numbered_keys
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.likelihood.pairs import Pairs
from tests.matched.support import pairs


def test_equal_clusters_get_t_with_one_degree_fewer():
    counts = np.array([7, 5, 8, 4])  # of the ten pairs in each cluster, those whose case is the exposed one
    differences = np.where(np.arange(10) < counts[:, None], 1.0, -1.0).reshape(-1, 1)
    fit = rrjax.fit(pairs(differences, cluster=np.arange(80) // 20), "full")
    row = fit.summary().iloc[0]
    # The estimate is the logit of the mean share, so this is Student's interval by the delta method.
    se = stats.sem(counts / 10) / (0.6 * 0.4)
    assert row["se"] == pytest.approx(se * np.sqrt(3 / 4))
    np.testing.assert_allclose(
        row[["lower", "upper"]].astype(float), stats.t.interval(0.95, 3, np.log(1.5), se)
    )
    assert row["p_value"] == pytest.approx(2 * stats.t.sf(np.log(1.5) / se, 3))
    assert fit.contrast({"x1": 2})["upper"] == pytest.approx(2 * row["upper"])


def test_a_term_that_varies_in_one_cluster_has_no_interval():
    differences = np.r_[[1.0] * 7, [-1.0] * 3, np.zeros(30)][:, None]
    fit = rrjax.fit(pairs(differences, cluster=np.arange(80) // 20), "full")
    assert fit.summary()[["lower", "upper", "p_value"]].isna().all(axis=None) and "one cluster" in repr(fit)


@pytest.mark.thorough
@pytest.mark.parametrize("sizes", [[20] * 6, [60, 30, 12, 6, 6, 6]], ids=["equal", "unequal"])
def test_six_clusters_cover(sizes):
    rng, cluster, count = np.random.default_rng(0), np.repeat(range(6), sizes), 1500
    x = rng.normal(size=(count, 120, 2))
    x *= np.sign(x @ [0.5, 0] + rng.logistic(size=(count, 120)))[..., None]
    arrays = MatchedArrays(
        (Pairs(x, np.zeros((count, 120))),), np.zeros((count, 2, 0)), np.tile(cluster, (count, 1))
    )
    values = run_batch(rrjax.FullMLE(), numbered_keys(0, count), arrays).values
    covered = (values["lower"] < [0.5, 0]) & (values["upper"] > [0.5, 0])
    assert 0.93 < covered.mean() < 0.985  # the Monte Carlo error is 0.004
    assert (np.abs(values["estimate"] - [0.5, 0]) < 1.96 * values["se"]).mean() < 0.9
