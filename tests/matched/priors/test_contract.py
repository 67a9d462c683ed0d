"""One contract for every prior, the example of a user's own included."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy.integrate import trapezoid

import rrjax
from rrjax.errors import SettingsError
from rrjax.matched import programs
from rrjax.matched.priors.lasso import Lasso
from rrjax.matched.priors.non_centred import NonCentredPosterior
from rrjax.matched.priors.partial_factor import PartialFactor
from rrjax.matched.priors.ridge import Ridge
from rrjax.matched.priors.standard import StandardPosterior
from tests.matched.priors.studies import PAIRS, assert_agree, assert_keeps_the_promise, small_study

StudentT = runpy.run_path(Path(__file__).parents[3] / "examples" / "own_prior.py")["StudentT"]
PRIORS = [Ridge(2, 2), Lasso(2, 2, 5, 1), PartialFactor(1, 0, 2.0), StudentT()]
pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: type(prior).__name__)
def test_a_prior_keeps_its_contract(prior):
    grid = np.sinh(np.linspace(-7, 7, 8001)) / 10

    @jax.jit
    def along_each_effect(shift):
        hyper = {name: jnp.full(grid.shape, value + shift) for name, value in prior.typical().items()}
        effect, zero = grid[None], 0 * grid[None]
        heights = [
            prior.log_density(*point, hyper) for point in [(effect, zero), (zero, effect), (zero, zero)]
        ]
        sds = [jnp.exp(log_sd).ravel()[0] for log_sd in prior.normal_approximation(hyper)]
        return jnp.exp(jnp.stack(heights)), jnp.stack(sds), prior.log_hyperprior(hyper), prior.scales(hyper)

    masses = []
    for shift in (-0.7, 0, 0.7):
        heights, sds, log_hyperprior, scales = jax.device_get(along_each_effect(shift))
        areas = trapezoid(heights[:2], grid)
        masses.append(areas.prod() / heights[2, 0])
        within = trapezoid(heights[:2] * (np.abs(grid) < 2 * sds[:, None]), grid) / areas
        assert np.all((within > 0.85) & (within < 0.995))
        if prior.is_normal:
            np.testing.assert_allclose(
                heights[:2] / heights[2], np.exp(-((grid / sds[0]) ** 2) / 2) * np.ones((2, 1)), atol=1e-9
            )
        assert log_hyperprior.shape == grid.shape
        assert np.isfinite(log_hyperprior).all()
        assert scales.keys() == prior.typical().keys()
    np.testing.assert_allclose(masses, masses[0], rtol=1e-3)  # no factor of the hyperparameters is missing


def test_a_subclass_is_never_taken_for_its_parent_by_the_native_loop():
    class Wider(Lasso):
        pass

    def has_native_form(prior):
        found = []
        jax.eval_shape(lambda: found.append(StandardPosterior(model, prior).native() is not None))
        return found[0]

    model = rrjax.BayesLasso().problem(small_study(PAIRS).arrays).model
    assert [has_native_form(kind(2, 2, 5, 1)) for kind in (Lasso, Wider)] == [True, False]


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_the_numpyro_programs_are_the_same_models(name):
    data, method = small_study(PAIRS).arrays, {"ridge": rrjax.BayesRidge(), "lasso": rrjax.BayesLasso()}[name]

    def gap(position):
        target = NonCentredPosterior(*method.problem(data)[:2])
        logs, units = jnp.split(position[: target.dimension], [len(target.typical)])
        logs += target.typical[:, 0]
        sites = {"precision": jnp.exp(-2 * logs[0]), "theta_squared": jnp.exp(2 * logs[-1])}
        sites |= {
            "departure": units[:3] * len(logs) ** 0.5,
            "unit_gamma": units[3:4],
            "unit_alpha": units[4:],
        }
        log_jacobian = (np.array([-2, 2])[: len(logs)] * logs).sum()
        theirs = log_density(getattr(programs, name), (data,), {}, sites)[0] + log_jacobian
        return theirs - target.log_density(position[: target.dimension, None])[0]

    assert np.ptp(jax.jit(jax.vmap(gap))(np.random.default_rng(0).normal(size=(8, 7)))) < 1e-8


@pytest.mark.slow
def test_a_users_prior_on_the_fast_sampler_agrees_with_nuts():
    data = small_study(PAIRS * 2)
    fast, slow = (rrjax.fit(data, rrjax.Bayes(prior=StudentT(), sampler=each)) for each in ("auto", "nuts"))
    assert "split HMC" in fast.sampler
    assert_keeps_the_promise(fast)
    assert_agree(fast, slow)


def test_what_is_not_a_prior_is_refused():
    with pytest.raises(SettingsError, match=r"rrjax\.Prior"):
        rrjax.Bayes(prior="horseshoe")
