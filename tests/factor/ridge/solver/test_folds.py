"""Folds keep groups and samples whole."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rrjax.factor.estimator import key_words
from rrjax.factor.ridge.solver.folds import make_folds, number_groups


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from("abcdefg"), min_size=3, max_size=30), st.integers(2, 12))
def test_each_group_is_held_out_once_and_whole(groups, count):
    groups = np.array([*groups, "y", "z"])
    folds = make_folds(count, number_groups(groups, len(groups)), len(groups))
    train, held, real = map(np.asarray, folds)
    assert (train.sum(axis=1) + real.sum(axis=1) == len(groups)).all()
    assert sorted(held[real]) == list(range(len(groups)))
    for fold in range(len(held)):
        assert set(groups[train[fold]]) == set(groups) - set(groups[held[fold][real[fold]]])


@pytest.mark.parametrize(("rows", "samples"), [(4, 4), (24, 24), (24, 8), (24, 5)])
def test_shuffled_folds_hold_out_each_sample_once_and_whole(rows, samples):
    sample = np.arange(rows) % samples
    folds = make_folds(10, None, rows).shuffled(key_words(1), sample).keeping_whole(sample)
    train, held, real = map(np.asarray, folds)
    assert len(held) == min(rows, 10)
    assert (train.sum(axis=1) + real.sum(axis=1) == rows).all() or samples < rows
    scored = [set(sample[some[flags]]) for some, flags in zip(held, real, strict=True)]
    assert sorted(each for fold in scored for each in fold) == list(range(samples))
    for fold, mask in zip(scored, train, strict=True):
        assert not fold & set(sample[mask])
