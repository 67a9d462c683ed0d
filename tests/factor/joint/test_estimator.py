"""The estimator's conventions, its promise about convergence, its outputs and its answers to bad input."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rrjax import BayesianPartialFactor, RrjaxWarning
from rrjax.errors import ConvergenceError, DataError, SettingsError
from rrjax.factor.joint.summaries import diagnose_in_blocks
from rrjax.plots.joint_factor import plot_factors_used, plot_inclusion, plot_slab_sensitivity
from tests.factor.examples import sparse_factor_data

QUICK = {"ess": 100, "rhat": 1.05}


@pytest.fixture
def data(direct_data):
    return direct_data[0][:50].copy(), direct_data[1][:50].copy()


def assert_close_to(model, coef, direct_fit):
    """Within Monte Carlo error of the fit to clean data, at an effective sample size of 100."""
    assert (np.abs(coef - direct_fit.coef_) < 0.5 * direct_fit.summary()["se"]).all()
    assert model.p_pure_factor_ < 0.01


def test_every_quantity_meets_the_default_targets_and_is_exported(direct_fit):
    assert direct_fit.diagnostics_["ess"].min() >= 1000
    assert direct_fit.diagnostics_["rhat"].max() <= 1.01
    tree = direct_fit.to_datatree()
    assert list(tree.posterior["predictor"].values) == list(direct_fit.feature_names_in_)
    np.testing.assert_allclose(tree.posterior["coef"].mean(["chain", "draw"]), direct_fit.coef_)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.333])
def test_credible_intervals_are_the_quantiles_of_the_draws(direct_fit, level):
    draws, table = direct_fit.draws("coef"), direct_fit.summary(level)
    shares = [(draws <= table[end].to_numpy()).mean((0, 1)) for end in ("lower", "upper")]
    smooth = (draws != 0).all((0, 1))  # a coefficient with a point mass has no such share
    assert smooth.sum() > 20
    np.testing.assert_allclose(
        np.transpose(shares)[smooth] - [(1 - level) / 2, (1 + level) / 2], 0, atol=0.003
    )


def test_each_diagnostic_has_the_name_of_its_quantity(direct_fit):
    for name in direct_fit.diagnostics_.index.unique("quantity"):
        found = diagnose_in_blocks({name: direct_fit.draws(name)})
        np.testing.assert_allclose(direct_fit.diagnostics_.loc[name, "ess"], found.ess, rtol=0.1)


def test_arviz_agrees_that_the_chains_have_converged(direct_fit):
    arviz_stats, tree = pytest.importorskip("arviz_stats"), direct_fit.to_datatree()
    for name in ("coef", "residual_sd"):
        for method, options in {"bulk": {}, "tail": {"prob": (0.05, 0.95)}}.items():
            assert arviz_stats.ess(tree, var_names=name, method=method, **options)[name].min() >= 1000
        assert arviz_stats.rhat(tree, var_names=name)[name].max() <= 1.01


@pytest.mark.thorough
def test_a_fit_that_falls_short_is_continued_and_then_refused():
    X, y, _ = sparse_factor_data(
        0, share=1
    )  # no zeros fix the rotation, so the number of factors used mixes slowly
    model = BayesianPartialFactor(ess=400, rhat=1.02).fit(X, y)
    assert model.n_sweeps_ > 2200
    assert model.diagnostics_["ess"].min() >= 400

    with pytest.raises(ConvergenceError, match=r"After 2,200 sweeps.*The chains put it at.*raise max_sweeps"):
        model.set_params(max_sweeps=2200).fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.thorough
def test_a_seed_fixes_the_result_in_a_pipeline_and_a_pickle(data, capsys):
    model = BayesianPartialFactor(**QUICK, random_state=3, progress=False)
    first = make_pipeline(StandardScaler(), model).fit(*data)
    assert capsys.readouterr().err == ""
    second = make_pipeline(StandardScaler(), clone(model).set_params(progress=True)).fit(*data)
    assert "sweeps" in capsys.readouterr().err
    np.testing.assert_array_equal(first.predict(data[0]), pickle.loads(pickle.dumps(second)).predict(data[0]))


@pytest.mark.thorough
def test_units_and_constant_columns_change_nothing(data, direct_fit):
    X, y = data
    units = 10.0 ** np.random.default_rng(0).uniform(-30, 30, 80)
    X = ((X + 1000) * units).assign(flat=7.0, rare=np.arange(50) == 4)
    with pytest.warns(RrjaxWarning, match="'rare'"):
        model = BayesianPartialFactor(**QUICK).fit(X, 1e50 * y)
    assert_close_to(model, model.coef_[:80] * units / 1e50, direct_fit)
    assert (model.summary().loc[["flat", "rare"], "estimate":"p_via_factor"] == 0).all(axis=None)
    assert model.score(X, 1e50 * y) > 0.9
    assert np.isfinite(model.predict_interval(X)).all()


@pytest.mark.thorough
def test_copies_of_a_column_share_its_direct_effect(data):
    X, y = data
    X["gene4"] = X["gene3"]
    inclusion = BayesianPartialFactor(**QUICK).fit(X, y).direct_inclusion_
    assert inclusion[3] + inclusion[4] > 0.95
    assert inclusion[3] == pytest.approx(inclusion[4], abs=0.3)


@pytest.mark.thorough
def test_a_response_without_noise_is_recovered(data):
    X = data[0]
    model = BayesianPartialFactor(**QUICK).fit(X, X["gene0"] - 2 * X["gene5"])
    np.testing.assert_allclose(model.coef_, np.eye(80)[0] - 2 * np.eye(80)[5], atol=0.01)


@pytest.mark.thorough
def test_a_heavy_tailed_column_cannot_wreck_predictions(data, direct_data):
    X, y = data
    new, truth = direct_data[0][50:].copy(), direct_data[1][50:]
    X["gene20"] = np.random.default_rng(0).normal(size=50) * 0.01 + (np.arange(50) == y.argmax())
    new["gene20"] = 3.0  # 20 standard deviations out
    assert BayesianPartialFactor(**QUICK).fit(X, y).score(new, truth) > 0.85


def test_bad_data_are_refused_by_name(data, direct_fit):
    X, y = data
    with pytest.raises(DataError, match="'gene7'"):
        BayesianPartialFactor().fit(X.assign(gene7=np.nan), y)
    with pytest.raises(DataError, match=r"unlabelled.*'gene2'"):
        BayesianPartialFactor().fit(X, y, unlabelled=X.assign(gene2=np.inf))
    with pytest.raises(DataError, match="is constant"):
        BayesianPartialFactor().fit(X, np.full(50, 0.1))
    with pytest.raises(DataError, match="same order"):
        direct_fit.predict(X[X.columns[::-1]])
    with pytest.raises(DataError, match="up to 20,000 columns"):
        BayesianPartialFactor().fit(np.random.default_rng(0).normal(size=(5, 20_001)), y[:5])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_factors", 0),
        ("n_factors", 2.5),
        ("n_factors", "average"),
        ("n_factors", 50),
        ("sparse_loadings", "no"),
        ("slab_variance", 0),
        ("slab_variance", np.nan),
        ("max_direct_effects", 0),
        ("ess", -1),
        ("rhat", 1),
        ("max_sweeps", 10),
        ("random_state", "seed"),
    ],
)
def test_bad_settings_are_refused_by_name(data, name, value):
    with pytest.raises(SettingsError, match=f"^{name}"):
        BayesianPartialFactor(**{name: value}).fit(*data)


def test_bad_requests_of_a_fit_are_refused(direct_fit, data):
    with pytest.raises(SettingsError, match=r"level.*not 95"):
        direct_fit.predict_interval(data[0], 95)
    with pytest.raises(SettingsError, match="one of 'coef'"):
        direct_fit.draws("theta")
    with pytest.raises(SettingsError, match=r"slab_variance.*not -1"):
        direct_fit.slab_sensitivity([1, -1])


def test_plots_show_the_fit_and_keep_names_as_text(direct_fit):
    model = pickle.loads(pickle.dumps(direct_fit))
    model.feature_names_in_[3] = r"$\cost$"
    inclusion, counts = plot_inclusion(model), plot_factors_used(model)
    sensitivity = plot_slab_sensitivity(model.slab_sensitivity([1]))
    for figure in (inclusion, counts, sensitivity):
        assert figure._repr_png_().startswith(b"\x89PNG")
    own = Figure().subplots()
    assert plot_factors_used(model, ax=own) is own.figure
    direct = inclusion.axes[2]
    assert [text.get_text() for text in direct.texts] == [r"$\cost$", "gene10"]
    np.testing.assert_allclose(
        [line[1, 1] for line in direct.collections[0].get_segments()], model.direct_inclusion_
    )
    heights = np.reshape([bar.get_height() for bar in counts.axes[0].patches], (2, 4))
    np.testing.assert_allclose(heights.sum(0), model.n_factors_used_)
    assert list(sensitivity.axes[0].lines[0].get_ydata()) == [model.p_pure_factor_]
