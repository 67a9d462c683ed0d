"""The three models in plain NumPyro, as its own users would write and batch them. Nothing here uses rrjax."""

from functools import partial

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model

WARMUP = 300
# The settings under which NumPyro gave the most effective draws a second. A dense mass matrix was slower.
ACCEPTANCE = {"ridge": 0.7, "lasso": 0.65, "two_stage": 0.65}
DRAWS = 3000  # about 1,000 effective draws on the paper's design


def normal_or_laplace(name, family, centre, scale, centred):
    if centred:
        return numpyro.sample(name, family(centre, scale))
    return centre + scale * numpyro.sample(name, family().expand(centre.shape))


def effects(method, centred, themes, centre=None):
    sigma = numpyro.sample("precision", dist.Gamma(2.0, 2.0)) ** -0.5
    if method != "two_stage":
        centre = themes @ normal_or_laplace("gamma", dist.Normal, jnp.zeros(themes.shape[1]), sigma, False)
    if method == "ridge":
        return normal_or_laplace("effects", dist.Normal, centre, sigma, centred)
    theta = numpyro.sample("theta2", dist.Gamma(5.0, 1.0)) ** 0.5
    return normal_or_laplace("effects", dist.Laplace, centre, sigma / theta, centred)


def model(method, centred, differences, themes, centre):
    """`differences` is case less control: (sets, terms) for pairs, or (sets, controls, terms)."""
    confounders = differences.shape[-1] - len(themes)
    beta = effects(method, centred, themes, centre)
    if confounders:
        beta = jnp.concatenate([beta, numpyro.sample("alpha", dist.Normal(0, 2.5).expand([confounders]))])
    margin = differences @ numpyro.deterministic("beta", beta)
    if margin.ndim == 1:
        numpyro.factor("sets", jax.nn.log_sigmoid(margin).sum())
    else:
        numpyro.factor("sets", -jax.nn.logsumexp(jnp.pad(-margin, [(0, 0), (1, 0)]), axis=1).sum())


def one_chain(program, acceptance, key, data):
    start_key, chain_key = jax.random.split(key)
    start, potential, constrain, _ = initialize_model(start_key, program, model_args=data)
    initialise, advance = hmc(potential, algo="NUTS")

    def step(state, _):
        state = advance(state)
        return state, state.z

    first = initialise(start.z, WARMUP, target_accept_prob=acceptance, rng_key=chain_key)
    _, positions = jax.lax.scan(step, first, length=WARMUP + DRAWS)
    return jax.vmap(constrain)(jax.tree.map(lambda z: z[WARMUP:], positions))["beta"]


@partial(jax.jit, static_argnames=("method", "centred", "vectorised"))
def many_fits(keys, data, *, method, centred, vectorised):
    """One chain for each data set, so one warm-up, in one program: (data set, draw, term)."""
    chain = partial(one_chain, partial(model, method, centred), ACCEPTANCE[method])
    # A GPU would multiply in TF32. On a CPU asking for more adds no accuracy, and halves the speed.
    with jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "highest"):
        return jax.vmap(chain)(keys, data) if vectorised else jax.lax.map(lambda a: chain(*a), (keys, data))


def single_fit(data):
    """The usual script for `ridge`, at its quickest: one short chain."""
    kernel = NUTS(partial(model, "ridge", True), target_accept_prob=ACCEPTANCE["ridge"])
    mcmc = MCMC(kernel, num_warmup=WARMUP, num_samples=1500, progress_bar=False)
    mcmc.run(jax.random.key(0), *data)
    return mcmc
