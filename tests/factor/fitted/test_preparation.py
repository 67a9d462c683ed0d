"""Preprocessing inside the estimator, and in a pipeline before it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from rrjax import SNV, OutsideWarning, PartialFactorRegressor, RrjaxWarning, SavitzkyGolay
from rrjax.errors import DataError, SettingsError
from tests.factor.examples import real_data

X, y = real_data("gasoline")
X, y, NEW = X[:45, ::4], y[:45], X[45:, ::4]


def quick(**options):
    return PartialFactorRegressor(3, **options)


@pytest.mark.parametrize(
    "steps",
    [[SNV(), SavitzkyGolay()], [StandardScaler(copy=False)], [SNV(), FunctionTransformer(np.diff)]],
)
def test_every_row_passes_through_the_steps(steps):
    given = X.copy(), NEW.copy()
    model = quick(preprocess=steps).fit(given[0], y, unlabelled=given[1])
    by_hand = sklearn.clone(make_pipeline(*steps)).fit(X.copy())
    seen, new = by_hand.transform(X.copy()), by_hand.transform(NEW.copy())
    plain = quick().fit(seen, y, unlabelled=new)
    np.testing.assert_allclose(model.predict_interval(given[1]), plain.predict_interval(new))
    pd.testing.assert_frame_equal(model.diagnose(given[1]), plain.diagnose(new))
    np.testing.assert_array_equal(np.vstack(given), np.vstack([X, NEW]))
    assert "n_features_in_" not in vars(steps[0])


def test_a_blank_is_outside_behind_snv():
    with pytest.warns(OutsideWarning, match="does its own preprocessing"):
        quick(preprocess=SNV()).fit(X, y).predict(0 * NEW)


def test_a_pipelines_unlabelled_rows_are_transformed_or_left_out():
    pipeline = make_pipeline(SNV(), quick())
    with pytest.warns(RrjaxWarning, match="unlabelled rows were left out"):
        pipeline.fit(X, y, partialfactorregressor__unlabelled=NEW)
    np.testing.assert_allclose(pipeline[-1].coef_, quick(preprocess=SNV()).fit(X, y).coef_)
    with sklearn.config_context(enable_metadata_routing=True):
        steps = [("snv", SNV()), ("model", quick().set_fit_request(unlabelled=True))]
        routed = Pipeline(steps, transform_input=["unlabelled"]).fit(X, y, unlabelled=NEW)
    np.testing.assert_allclose(routed[-1].coef_, quick(preprocess=SNV()).fit(X, y, unlabelled=NEW).coef_)


def test_covariates_go_round_the_steps_and_categories_become_indicators():
    frame = pd.DataFrame(X).add_prefix("band")
    frame.insert(0, "site", np.resize(["north", "east", "west"], len(X)))
    frame["age"] = np.random.default_rng(0).normal(50, 10, len(X))
    response = y + 3 * (frame["site"] == "west")
    model = quick(preprocess=SNV(), covariates=["site", "age"]).fit(frame, response)
    columns = np.column_stack(
        [frame["site"] == "north", frame["site"] == "west", SNV().fit_transform(X), frame["age"]]
    )
    plain = quick(covariates=[0, 1, columns.shape[1] - 1]).fit(columns, response)
    np.testing.assert_allclose(model.predict(pl.from_pandas(frame)), plain.predict(columns))
    assert model.coefficients().loc["site[west]"].item() == pytest.approx(3, abs=0.5)
    assert model.diagnose(frame.assign(age=500.0))["outside"].all()
    with pytest.raises(DataError, match="'site' has 'south'"):
        model.predict(frame.assign(site="south"))
    with pytest.raises(DataError, match=r"missing.*'site'"):
        model.predict(frame.assign(site=None))


def test_steps_that_cannot_serve_say_why():
    for step, reason in [(np.log, "FunctionTransformer"), (SNV, "SNV()"), (SelectKBest(), "no response")]:
        with pytest.raises(SettingsError, match=reason):
            quick(preprocess=step).fit(X, y)
    model = quick(preprocess=FunctionTransformer(lambda X: np.where(X == 0, np.nan, X))).fit(X, y)
    with pytest.raises(DataError, match="for row 1"):
        model.predict([NEW[0], 0 * NEW[1]])
