"""The three models in plain NumPyro, as its own users would write and batch them. Nothing here uses rrjax."""

from functools import partial

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model


def model(method, differences, themes, centre):
    """`differences` is case less control, (sets, terms) for pairs or (sets, controls, terms). Non-centred."""
    exposures, confounders = len(themes), differences.shape[-1] - len(themes)
    sigma = numpyro.sample("precision", dist.Gamma(2.0, 2.0)) ** -0.5
    if method != "two_stage" and themes.shape[1]:
        centre = sigma * themes @ numpyro.sample("gamma", dist.Normal().expand([themes.shape[1]]))
    if method == "ridge":
        departure = numpyro.sample("departure", dist.Normal().expand([exposures]))
    else:
        theta = numpyro.sample("theta2", dist.Gamma(5.0, 1.0)) ** 0.5
        departure = numpyro.sample("departure", dist.Laplace().expand([exposures])) / theta
    beta = centre + sigma * departure
    if confounders:
        beta = jnp.concatenate([beta, numpyro.sample("alpha", dist.Normal(0, 2.5).expand([confounders]))])
    margin = differences @ numpyro.deterministic("beta", beta)
    if margin.ndim == 1:
        numpyro.factor("sets", jax.nn.log_sigmoid(margin).sum())
    else:
        numpyro.factor("sets", -jax.nn.logsumexp(jnp.pad(-margin, [(0, 0), (1, 0)]), axis=1).sum())


def one_chain(method, warmup, draws, key, data):
    start_key, chain_key = jax.random.split(key)
    start, potential, constrain, _ = initialize_model(start_key, partial(model, method), model_args=data)
    initialise, advance = hmc(potential, algo="NUTS")

    def step(state, _):
        state = advance(state)
        return state, state.z

    state = initialise(start.z, warmup, rng_key=chain_key)
    _, positions = jax.lax.scan(step, state, length=warmup + draws)
    return jax.vmap(constrain)(jax.tree.map(lambda z: z[warmup:], positions))["beta"]


@partial(jax.jit, static_argnames=("method", "warmup", "draws", "vectorised"))
def many_fits(method, keys, data, warmup=500, draws=3000, vectorised=False):
    """One chain for each data set, in one program: (data set, draw, term). One chain pays for one warm-up."""
    chain = partial(one_chain, method, warmup, draws)
    with jax.default_matmul_precision("highest"):
        return jax.vmap(chain)(keys, data) if vectorised else jax.lax.map(lambda a: chain(*a), (keys, data))


def single_fit(method, data, warmup=500, draws=1000):
    """The usual script. Two chains are the fewest that R-hat can compare."""
    mcmc = MCMC(
        NUTS(partial(model, method)),
        num_warmup=warmup,
        num_samples=draws,
        num_chains=2,
        chain_method="sequential",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), *data)
    return mcmc
