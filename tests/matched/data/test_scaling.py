"""The working unit, and the wild values that have no say in it."""

import jax
import numpy as np
import pytest

import rrjax
from rrjax import MatchedData, RrjaxWarning
from rrjax.matched.data.scaling import working_unit
from tests.matched.support import assert_same_arrays, bdendo, read, study

FRAME = bdendo()
COLUMNS = {
    "skewed": lambda rng, rows: rng.lognormal(0, 0.6, rows),
    "binary": lambda rng, rows: 1.0 * (rng.random(rows) < 0.4),
    "rare": lambda rng, rows: 1.0 * (rng.random(rows) < 0.1),
}


def pooled_sd(values, sets):
    deviations = values - values.groupby(sets).transform("mean")
    return np.sqrt((deviations**2).sum() / (len(values) - sets.nunique()))


def in_sets(x, members):
    rows = np.arange(len(x))
    return MatchedData.from_arrays(x, rows % members == 0, rows // members)


def test_working_units():
    frame = FRAME.assign(gall=7 + 5 * FRAME["gall"] + FRAME["set"] / 3)
    np.testing.assert_allclose(study(frame).scale, [5, 1, 1, 1, 1, 2 * pooled_sd(frame["age"], frame["set"])])
    assert (study(frame, scale="none").scale == 1).all()


def test_three_values_in_a_set_are_not_binary():
    assert in_sets([0, 1, 2, 5, 7, 7], 3).scale[0] == pytest.approx(2 * np.sqrt((2 + 8 / 3) / 4))


def test_long_tails_in_real_data_keep_the_plain_unit():
    frame, names = read("diabetes11"), rrjax.datasets.load_diabetes11().exposures
    data = MatchedData.from_frame(frame, case="case", strata="set", exposures=names)
    np.testing.assert_allclose(data.scale, 2 * pooled_sd(frame[names], frame["set"]), rtol=1e-12)


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize(("sets", "members"), [(200, 2), (100, 3), (40, 12), (3, 200)])
@pytest.mark.parametrize("wild", [[99.0], [999.0, -999.0, 9999.0], [1e12]], ids=str)
def test_wild_values_are_named_and_leave_the_unit_alone(column, sets, members, wild):
    x = COLUMNS[column](np.random.default_rng(sets), sets * members)
    clean, rows = in_sets(x, members), [5, len(x) // 2, len(x) - 3][: len(wild)]
    x[rows] = wild
    message = f"'x1' is {', '.join(map(str, wild))} in row {', '.join(map(str, rows))}, far"
    with pytest.warns(RrjaxWarning, match=message):
        data = in_sets(x, members)
    assert data.scale == pytest.approx(clean.scale, rel=0.05 if column == "skewed" else 1e-9)
    assert message in repr(data)
    assert np.ptp(data.rows.x * data.scale) >= np.abs(wild).max() - 10  # the values are still analysed


def test_jax_finds_the_same_units(float64):
    x = np.column_stack([draw(np.random.default_rng(0), 180) for draw in [*COLUMNS.values()] * 2])
    x[7, 3:] = 999
    with pytest.warns(RrjaxWarning):
        wanted = in_sets(x, 3).scale
    np.testing.assert_allclose(jax.jit(working_unit)(x.reshape(60, 3, -1)), wanted, rtol=1e-12)


def test_median_scale_splits_at_the_controls_median():
    frame = FRAME.assign(gall=FRAME["known"])
    median = frame.query("case == 0")["gall"].median()
    data = study(frame, scale="median")
    assert data.cutoffs["gall"] == median
    assert_same_arrays(data, study(frame.assign(gall=frame["gall"] > median)))
