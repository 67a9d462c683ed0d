"""Cox's model under the ridge and the lasso in plain NumPyro. Nothing here uses rrjax."""

from functools import partial

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from benchmarks.peers.numpyro_nuts import ACCEPTANCE, normal_or_laplace, one_chain


def model(method, centred, x, events, themes):
    """The rows run from the latest time to the earliest, with no ties. `events` are the events' places."""
    sigma = numpyro.sample("precision", dist.Gamma(2.0, 2.0)) ** -0.5
    centre = themes @ normal_or_laplace("gamma", dist.Normal, jnp.zeros(themes.shape[1]), sigma, False)
    if method == "ridge":
        beta = normal_or_laplace("effects", dist.Normal, centre, sigma, centred)
    else:
        theta = numpyro.sample("theta2", dist.Gamma(5.0, 1.0)) ** 0.5
        beta = normal_or_laplace("effects", dist.Laplace, centre, sigma / theta, centred)
    predictor = x @ numpyro.deterministic("beta", beta)
    numpyro.factor("events", jnp.sum(predictor[events] - jnp.log(jnp.cumsum(jnp.exp(predictor))[events])))


@partial(jax.jit, static_argnames=("method", "centred"))
def one_fit(key, data, *, method, centred):
    """One chain, so one warm-up: (draw, term)."""
    return one_chain(partial(model, method, centred), ACCEPTANCE[method], key, data)
