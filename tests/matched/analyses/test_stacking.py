import numpy as np

import rrjax
from rrjax.matched.analyses.stacking import stacks


def study(rng, shapes):
    strata = np.repeat(np.arange(len(shapes)), [size for _, size in shapes])
    case = np.concatenate([np.arange(size) < cases for cases, size in shapes])
    x, counts = rng.normal(size=(len(case), 3)) + 0.3 * case[:, None], rng.integers(1, 4, len(shapes))[strata]
    return rrjax.MatchedData.from_arrays(x, case, strata, offset=rng.normal(size=len(case)), counts=counts)


def test_data_sets_of_many_sizes_share_a_few_shapes():
    rng = np.random.default_rng(0)
    datasets = [study(rng, [(1, size)] * sets) for sets in range(50, 2000, 130) for size in (2, 3, 5)]
    found = [indices for indices, _ in stacks(datasets)]
    assert sorted(index for indices in found for index in indices) == list(range(len(datasets)))
    assert len(found) <= 8 < 30 < len({data.shape_key for data in datasets})


def test_padding_changes_no_fit():
    rng = np.random.default_rng(1)
    small, large = (
        study(rng, [(1, size)] * sets + [(2, size + 2)] * sets) for sets, size in [(9, 3), (30, 4)]
    )
    assert len(list(stacks([large, small]))) == 1
    padded, alone = rrjax.fit_many([large, small], "full")[1], rrjax.fit(small, "full")
    np.testing.assert_allclose(padded.covariance(), alone.covariance(), rtol=1e-9)
    np.testing.assert_allclose(padded.summary()["estimate"], alone.summary()["estimate"], rtol=1e-9)
