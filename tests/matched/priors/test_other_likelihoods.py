"""Bayesian Cox and logistic fits against NumPyro's NUTS, on models that are written out here."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS

import rrjax
from rrjax.matched import programs
from tests.matched.cohorts import cohort, pbc, unmatched
from tests.matched.priors.studies import assert_agree

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("float64")]


def cox(data):
    """A matrix of who is at risk at each event, less Efron's share of those who are tied."""
    rows, (time, entry, stratum, _) = data.rows, data.rows.follow_up
    when, where = time[rows.case, None], stratum[rows.case, None]
    tied = (time == when) & (stratum == where) & rows.case
    rank = np.tril(tied[:, rows.case], -1).sum(axis=1)
    at_risk = ((entry < when) & (when <= time) & (stratum == where)) - tied * (rank / tied.sum(axis=1))[
        :, None
    ]

    def observe(predictor):
        numpyro.factor("events", predictor[rows.case].sum() - jnp.log(at_risk @ jnp.exp(predictor)).sum())

    return observe


def logistic(data):
    def observe(predictor):
        flat = numpyro.sample("intercept", dist.ImproperUniform(dist.constraints.real, (), ()))
        numpyro.sample("case", dist.Bernoulli(logits=flat + predictor), obs=data.rows.case)

    return observe


STUDIES = {
    "cohort": (lambda: cohort(time="years", entry="entry", strata="sex"), cox),
    "few events": (lambda: cohort(pbc().eval("event = event * (clinic < 2)")), cox),  # far from quadratic
    "unmatched": (unmatched, logistic),
}


@pytest.mark.parametrize("study", STUDIES)
@pytest.mark.parametrize("method", ["ridge", "lasso", "partial_factor"])
def test_the_posterior_is_that_of_nuts(study, method, monkeypatch):
    build, likelihood = STUDIES[study]
    data = build()
    fit, observe, more = rrjax.fit(data, method, ess=8000), likelihood(data), ()
    assert "split HMC" in fit.sampler
    if method == "partial_factor":
        model, prior, *_ = fit.method.problem(jax.device_put(data.arrays))
        more = (model.shared[:, model.themes :], prior)

    def written_out(_, beta, confounder_sd):
        coefficients = jnp.append(beta, numpyro.sample("age", dist.Normal(0, confounder_sd)))
        numpyro.deterministic("coefficients", coefficients / data.scale)
        observe(data.rows.x @ coefficients)

    monkeypatch.setattr(programs, "observe", written_out)  # the programs then give only the priors
    nuts = MCMC(
        NUTS(lambda: getattr(programs, method)(data.arrays, *more), target_accept_prob=0.95),
        num_warmup=500,
        num_samples=64_000 if study == "few events" else 16_000,  # its draws are cheap
        progress_bar=False,
    )
    nuts.run(jax.random.key(0))
    assert_agree(fit, SimpleNamespace(draws=lambda name: np.asarray(nuts.get_samples()[name])[None]))
