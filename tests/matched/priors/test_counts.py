"""Bayesian fits of counted sets, against the repeated sets and against quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import log_expit

import rrjax
from rrjax.matched.analyses import cross_validation
from rrjax.matched.likelihood.many_points import sampling_dtype
from tests.matched.support import bdendo, pairs, study, tiered


def repeated_sets():
    frame = bdendo()
    parts = [frame[frame["count"] > n].assign(set=frame["set"] + 1000 * n) for n in range(3)]
    return study(pd.concat(parts, ignore_index=True))


@pytest.mark.parametrize(
    "method", tiered(["partial_factor", "ridge", "lasso", "two_stage"], (), ("ridge", "lasso", "two_stage"))
)
def test_counts_give_the_posterior_of_the_repeated_sets(method):
    counted, repeated = rrjax.fit(study(counts="count"), method), rrjax.fit(repeated_sets(), method)
    ours, theirs = counted.summary(), repeated.summary()
    error = theirs["se"] * np.sqrt(1 / ours["ess"] + 1 / theirs["ess"])
    assert (abs(ours["estimate"] - theirs["estimate"]) < 4 * error).all()
    np.testing.assert_allclose(ours["se"], theirs["se"], rtol=0.1)
    assert counted.sampler == repeated.sampler
    if method == "partial_factor":
        np.testing.assert_allclose(counted.loadings(), repeated.loadings(), atol=1e-5)
    scores = [rrjax.cross_validate(fit).iloc[0] for fit in (counted, repeated)]
    np.testing.assert_allclose(*(score[["elpd", "se", "gain"]].astype(float) for score in scores), atol=0.6)


@pytest.mark.slow
def test_a_refit_leaves_out_one_of_the_identical_sets(monkeypatch):
    fit = rrjax.fit(study(counts="count"), "ridge")
    reweighted = rrjax.leave_one_set_out(fit)
    monkeypatch.setattr(cross_validation, "RELIABLE_K", -np.inf)
    refitted = rrjax.leave_one_set_out(fit)
    assert refitted["refitted"].all() and refitted["count"].sum() == fit.usage.sets
    # Leaving out all of a set's count would lower the total by about 3.
    assert (refitted["elpd"] - reweighted["elpd"]) @ refitted["count"] == pytest.approx(0, abs=0.6)
    assert "log_likelihood" not in fit.to_datatree()


def discordant(for_, against):
    return pairs(np.array([[1.0], [-1.0]]), counts=np.repeat([for_, against], 2))


def test_counts_too_large_for_single_precision_are_sampled_in_double():
    method = rrjax.BayesRidge()
    assert sampling_dtype(method.prepared(discordant(300, 200).arrays).groups) == "float32"
    assert sampling_dtype(method.prepared(discordant(30_000, 20_001).arrays).groups) == "float64"
    assert sampling_dtype(discordant(300, 200).arrays.groups) == "float64"


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 1e4, 1e8])
def test_the_posterior_of_counted_pairs_is_that_of_quadrature(size):
    row = rrjax.fit(discordant(30 * size, 20 * size), "ridge").summary().iloc[0]
    beta = np.log(1.5) + np.linspace(-3, 3, 4001) / np.sqrt(size)
    log_density = stats.t.logpdf(beta, 4) + size * (30 * log_expit(beta) + 20 * log_expit(-beta))
    weight = np.exp(log_density - log_density.max())
    mean = np.average(beta, weights=weight)
    sd = np.sqrt(np.average((beta - mean) ** 2, weights=weight))
    assert row["estimate"] == pytest.approx(mean, abs=4 * sd / np.sqrt(row["ess"]))
    assert row["se"] == pytest.approx(sd, rel=0.08)
