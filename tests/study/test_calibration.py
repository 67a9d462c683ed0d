from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

from rrjax import BayesLasso, BayesRidge, Estimates, PartialFactorPrior, Status
from rrjax.errors import EstimationError, SettingsError
from rrjax.plots.calibration import plot_calibration
from rrjax.study import PriorDesign, calibrate, choose_case, make_dataset, matched_arrays
from tests.study.toys import Normal

PASSES, CAUGHT = 0.001, 1e-6


@dataclass(frozen=True)
class NormalMean:
    def __call__(self, key):
        mean, noise = jax.random.normal(key, (2,))
        return mean + noise, {"mean": mean, "positive": mean > 0}

    def statistics(self, parameters, data):
        return {"log_likelihood": -((data - parameters["mean"]) ** 2)}


@dataclass(frozen=True)
class Conjugate:
    prior_variance: float = 1.0
    data_weight: float = 1.0
    fails_above: float = 2.0

    def __call__(self, key, x):
        variance = 1 / (1 / self.prior_variance + self.data_weight)
        draws = variance * self.data_weight * x + variance**0.5 * jax.random.normal(key, (200,)).reshape(
            2, 100
        )
        status = jnp.where(x > self.fails_above, Status.NOT_CONVERGED, Status.OK)
        return Estimates(status, {}, {"mean": draws, "positive": draws > 0})


def test_an_exact_posterior_passes_and_its_failures_are_counted():
    calibration = calibrate(Conjugate(), NormalMean(), 3000)
    assert calibration.p_value > PASSES
    assert calibration.n_failed == 3000 - len(calibration.ranks) > 0
    assert calibration.ranks.agg(["min", "max"]).T.values.tolist() == [[0, 99]] * 3
    assert len(plot_calibration(calibration).axes) == 3
    axes = Figure().subplots()
    assert plot_calibration(calibration, ["mean"], ax=axes) is axes.figure
    assert axes.get_title().startswith("mean, p")
    with pytest.raises(SettingsError, match="log_likelihood"):
        plot_calibration(calibration, ["meen"])


def test_a_wrong_prior_is_caught():
    assert calibrate(Conjugate(prior_variance=0.5), NormalMean(), 3000).p_value < CAUGHT


def test_a_method_that_ignores_the_data_is_caught_by_the_likelihood():
    p_values = calibrate(Conjugate(data_weight=0, fails_above=99), NormalMean()).table()["p_adjusted"]
    assert p_values["mean"] > PASSES
    assert p_values["log_likelihood"] < CAUGHT


@pytest.mark.parametrize(
    ("loop", "method", "replicates"),
    [
        pytest.param("native loop", "ridge", 200, marks=pytest.mark.thorough),
        *(
            pytest.param(loop, method, 2000, marks=pytest.mark.slow)
            for loop in ("native loop", "JAX")
            for method in ("ridge", "lasso")
        ),
    ],
    indirect=["loop"],
)
def test_the_samplers_are_calibrated(loop, method, replicates):
    calibration = calibrate(method, replicates=replicates)
    print(calibration.table())
    assert len(calibration.table()) == {"ridge": 11, "lasso": 12}[method]
    assert calibration.p_value > PASSES
    assert calibration.n_failed <= replicates / 100


@pytest.mark.thorough
def test_ridge_is_caught_when_the_data_come_from_another_prior():
    assert (
        calibrate(BayesRidge(), PriorDesign("ridge", c2=0.5), 200).table().loc["sigma", "p_adjusted"] < CAUGHT
    )


@pytest.mark.slow
def test_lasso_is_caught_when_the_data_come_from_another_prior():
    assert (
        calibrate(BayesLasso(), PriorDesign("lasso", b=0.5), 300).table().loc["theta", "p_adjusted"] < CAUGHT
    )


@pytest.mark.thorough
def test_the_prior_design_deals_exposures_to_themes():
    arrays, truth, _ = make_dataset(PriorDesign("lasso", exposures=4))
    np.testing.assert_array_equal(arrays.themes, [[1, 0], [0, 1], [0, 0], [1, 0]])
    assert {name: value.shape for name, value in truth.items()} == {
        "coefficients": (5,),
        "gamma": (2,),
        "sigma": (),
        "theta": (),
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("two_stage",), "depends on the data"),
        (("ridge", None, 10), "from 50 up"),
        ((Conjugate(), Normal()), "dict of parameters"),
        ((lambda key, x: Estimates(0, {}), NormalMean()), "no draws"),
        ((lambda key, x: Estimates(0, {}, {"mean": jnp.zeros(500)}), NormalMean()), "chain, draw"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(SettingsError, match=message):
        calibrate(*arguments)


def test_too_few_fits_give_no_verdict():
    with pytest.raises(EstimationError, match="Only 0 of 60"):
        calibrate(Conjugate(fails_above=-99), NormalMean(), 60)


@dataclass(frozen=True)
class FromTheDefaultPrior:
    """Its factors come from the exposures alone, so they are known before the cases are chosen."""

    def __call__(self, key):
        keys, themes = iter(jax.random.split(key, 6)), np.eye(3, 2)[np.arange(6) % 3]
        x = jax.random.normal(next(keys), (60, 2, 7))
        x = (x[..., :1] + x[..., 1:]) / 3
        model, prior, *_ = PartialFactorPrior().problem(matched_arrays(x, np.zeros(60, int), themes))
        hyper = dict(zip(prior.typical(), jax.random.normal(next(keys), (4,)), strict=True))
        gamma = prior.effect("omega", jax.random.normal(next(keys), (2,)), hyper)
        phi = prior.scale("tau", hyper) * jax.random.normal(next(keys), (prior.factors,))
        beta = model.shared @ jnp.append(gamma, phi) + prior.effect(
            "sigma", jax.random.normal(next(keys), (6,)), hyper
        )
        truth = {"coefficients": beta, "gamma": gamma, **prior.scales(hyper)}
        return matched_arrays(x, choose_case(next(keys), x @ beta), themes), truth

    statistics = staticmethod(PriorDesign.statistics)


@pytest.mark.parametrize(
    ("loop", "replicates"),
    [
        pytest.param("native loop", 300, marks=pytest.mark.thorough),
        pytest.param("native loop", 2000, marks=pytest.mark.slow),
        pytest.param("JAX", 300, marks=pytest.mark.slow),
    ],
    indirect=["loop"],
)
def test_the_default_is_calibrated(loop, replicates):
    calibration = calibrate("partial_factor", FromTheDefaultPrior(), replicates)
    assert len(calibration.table()) == 13
    assert calibration.p_value > PASSES
    assert calibration.n_failed == 0
