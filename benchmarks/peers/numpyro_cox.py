"""Cox's model in plain NumPyro. Of rrjax it uses only the partial factor prior's formulas."""

from functools import partial

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from benchmarks.peers.numpyro_nuts import ACCEPTANCE, effects, one_chain


def model(method, centred, x, events, themes):
    """The rows run from the latest time to the earliest, with no ties. `events` are the events' places."""
    observe(x, events, effects(method, centred, themes))


def partial_factor(prior, x, events, themes, directions):
    """Non-centred, which is the only form in which this prior is simple to write."""

    def normals(name, count):
        return numpyro.sample(name, dist.Normal().expand([count]))

    hyper = {name: numpyro.sample(name, dist.Normal()) for name in prior.typical()}
    centre = themes @ prior.effect("omega", normals("gamma", prior.themes), hyper)
    centre += directions @ (prior.scale("tau", hyper) * normals("phi", prior.factors))
    observe(x, events, centre + prior.effect("sigma", normals("departures", len(themes)), hyper))


def observe(x, events, beta):
    predictor = x @ numpyro.deterministic("beta", beta)
    numpyro.factor("events", jnp.sum(predictor[events] - jnp.log(jnp.cumsum(jnp.exp(predictor))[events])))


@partial(jax.jit, static_argnames=("method", "centred", "prior"))
def one_fit(key, data, *, method, centred, prior=None):
    """One chain, so one warm-up: (draw, term)."""
    if method == "partial_factor":
        return one_chain(partial(partial_factor, prior), 0.8, key, data)
    return one_chain(partial(model, method, centred), ACCEPTANCE[method], key, data)
