"""The working unit, and the wild values that have no say in it."""

import jax
import numpy as np
import pandas as pd
import pytest

import rrjax
from rrjax import MatchedData, RrjaxWarning
from rrjax.matched.data.scaling import SetLayout, within_sets
from rrjax.matched.data.wild_values import working_unit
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


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize(("sets", "members"), [(1, 300), (3, 200), (40, 12), (200, 2)])
def test_a_very_wild_value_hides_no_other(column, sets, members):
    x = COLUMNS[column](np.random.default_rng(sets), sets * members)
    clean = in_sets(x, members)
    x[:2] = 1e9, 850
    with pytest.warns(RrjaxWarning, match="1000000000.0, 850.0 in row 0, 1, far"):
        assert in_sets(x, members).scale == pytest.approx(clean.scale, rel=0.05)


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize(("sets", "members"), [(600, 2), (3, 200)])
@pytest.mark.parametrize("share", [0.2, 0.55])
@pytest.mark.parametrize("codes", [[99], [999, 777, -999], [5000], [999] * 20 + [1e9]], ids=len)
def test_a_code_for_missing_has_no_say_however_common(column, sets, members, share, codes):
    rng = np.random.default_rng(sets)
    x, coded = COLUMNS[column](rng, sets * members), rng.random(sets * members) < share
    known, set_index = pd.Series(x[~coded]), pd.Series(np.flatnonzero(~coded) // members)
    x[coded] = np.resize(codes, coded.sum())
    with pytest.warns(RrjaxWarning, match="code for missing"):
        unit = in_sets(x, members).scale[0]
    assert unit == pytest.approx(2 * pooled_sd(known, set_index) if column == "skewed" else 1)


@pytest.mark.parametrize("members", [2, 5, 100])
def test_well_behaved_columns_keep_the_plain_unit(members):
    rng, shape = np.random.default_rng(members), (600, 10)
    exposed = rng.random(shape) < np.linspace(0.1, 0.75, 10)
    doses = [rng.choice(levels, shape) for levels in ([0, 10, 100], [0, 1, 3, 9], [0, 1, 10, 100])]
    amounts = [rng.lognormal(0, 0.7, shape), rng.normal(100, 1, shape), rng.poisson(4, shape), 99]
    x = np.hstack([*doses, *(exposed * amount for amount in amounts), rng.normal(85, 9, shape).round()])
    plain = within_sets(x, SetLayout(np.arange(600) // members)).unit
    np.testing.assert_allclose(in_sets(x, members).scale, plain, rtol=1e-14)


def test_jax_finds_the_same_units(float64):
    x = np.column_stack([draw(np.random.default_rng(0), 180) for draw in [*COLUMNS.values()] * 2])
    x[7, 3:], x[::4, 3:5] = 1e9, 999
    with pytest.warns(RrjaxWarning):
        wanted = in_sets(x, 3).scale
    np.testing.assert_allclose(jax.jit(working_unit)(x.reshape(60, 3, -1)), wanted, rtol=1e-12)


def test_median_scale_splits_at_the_controls_median():
    frame = FRAME.assign(gall=FRAME["known"])
    median = frame.query("case == 0")["gall"].median()
    data = study(frame, scale="median")
    assert data.cutoffs["gall"] == median
    assert_same_arrays(data, study(frame.assign(gall=frame["gall"] > median)))
