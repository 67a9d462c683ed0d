"""Probabilities for new sets."""

import numpy as np
import pandas as pd
import pytest

import rrjax
from rrjax import MatchedData, RrjaxWarning
from rrjax.errors import DataError
from tests.matched.support import EXPOSURES, answers, bdendo, log_chances, quietly, study

R = answers("matched/bdendo/options.json")


def test_probabilities_need_no_outcome_and_match_r():
    fit, frame = rrjax.fit(study(offset="known"), "full"), bdendo()
    wanted = np.array(R["predicted"]["probability"])
    shuffled = frame.drop(columns="case").rename(columns={"set": "visit"}).sample(frac=1, random_state=0)
    np.testing.assert_allclose(fit.predict(shuffled, strata="visit").sort_index(), wanted, rtol=1e-7)
    array = frame[[*EXPOSURES, "age", "known"]].to_numpy()
    np.testing.assert_allclose(fit.predict(array, strata=frame["set"]), wanted, rtol=1e-7)

    frame.loc[0, "gall"] = np.nan
    with pytest.warns(RrjaxWarning, match="missing value"):
        assert list(fit.predict(frame).isna()) == list(frame["set"] == frame["set"][0])


def test_new_rows_are_read_as_the_fitted_ones_were():
    frame = bdendo().dropna(subset="dose").assign(age=lambda f: f["age"] + f["known"])
    formula = "case ~ gall + hyp + center(age) + strata(set) | ob + C(dose)"
    fit = rrjax.fit(quietly(MatchedData.from_formula, formula, frame, scale="median"), "full")
    few = frame[frame["set"] == frame["set"].iloc[0]]
    pd.testing.assert_series_equal(fit.predict(few), fit.predict(frame)[few.index])
    assert np.log(fit.predict(frame)[frame["case"] == 1]).sum() == pytest.approx(fit.log_likelihood)
    with pytest.raises(DataError, match="'dose' has 'huge'"):
        fit.predict(few.assign(dose="huge"))


def test_predictions_average_over_the_posterior():
    frame, ridge = bdendo(), rrjax.fit(study(), "ridge")
    wanted = [np.exp(values).mean() for values in log_chances(frame, ridge.draws("coefficients")).values()]
    np.testing.assert_allclose(ridge.predict(frame)[frame["case"] == 1], wanted, rtol=1e-6)
