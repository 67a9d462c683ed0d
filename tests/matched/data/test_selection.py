"""Counts, sampling weights, and the account of what is left out."""

import numpy as np
import pandas as pd
import pytest

from rrjax import MatchedData, RrjaxWarning
from rrjax.errors import DataError
from rrjax.matched.data.selection import MAX_MANY_CASES_SIZE
from tests.matched.support import bdendo, quietly, read, study

FRAME = bdendo()


def test_totals_with_counts_are_those_of_the_repeated_sets():
    frame = read("bdendo").assign(count=lambda frame: 1 + frame["set"] % 3)
    repeated = pd.concat([frame[frame["count"] > copy].assign(copy=copy) for copy in range(3)])
    counted = quietly(study, frame, counts="count")
    assert counted.usage == quietly(study, repeated, strata=["set", "copy"]).usage
    assert counted.has_counts and counted.arrays.cluster is None


def test_every_constructor_takes_counts():
    by_formula = MatchedData.from_formula("case ~ gall + strata(set)", FRAME, counts="count")
    by_arrays = MatchedData.from_arrays(FRAME["gall"], FRAME["case"], FRAME["set"], counts=FRAME["count"])
    assert by_formula.usage.rows == by_arrays.usage.rows == FRAME["count"].sum()


def test_whole_number_weights_must_say_what_they_are():
    with pytest.raises(DataError, match=r"counts='count' in place of weights.*cluster='set'"):
        study(weights="count")
    whole, scaled = (
        study(weights="count", cluster="set"),
        study(FRAME.assign(count=FRAME["count"] / 7), weights="count"),
    )
    for data in (whole, scaled):
        assert data.has_sampling_weights and not data.has_counts and data.usage.rows == len(FRAME)
        assert len(np.unique(data.arrays.cluster[data.slots >= 0])) == data.usage.sets


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"counts": "sampling"}, "whole numbers.*weights="),
        ({"counts": "count", "weights": "sampling"}, "not both"),
    ],
)
def test_counts_are_counts(options, message):
    with pytest.raises(DataError, match=message):
        study(**options)


def test_zero_counts_and_masked_values_are_left_out():
    with pytest.warns(RrjaxWarning, match="zero count"):
        data = study(FRAME.assign(count=FRAME["count"] - 1), counts="count")
    assert len(data.set_labels) == FRAME.query("count > 1")["set"].nunique()
    with pytest.warns(RrjaxWarning, match="1 row .missing value in 'x1'"):
        MatchedData.from_arrays(np.ma.masked_equal([1, 0, 99, 0, 1], 99), [1, 0, 0, 1, 0], [1, 1, 1, 2, 2])


def test_the_limit_on_set_size_applies_only_to_sets_with_several_of_each():
    size = MAX_MANY_CASES_SIZE + 1
    x, members = np.cos(np.arange(size)), np.arange(size)
    with pytest.raises(DataError, match=f"Set 'big' has {size:,} members. The limit"):
        MatchedData.from_arrays(x, members < 2, ["big"] * size)
    assert MatchedData.from_arrays(x, members < 1, ["big"] * size).usage.rows == size
