import jax
import numpy as np

from rrjax.matched.likelihood.conditional import within_set_covariance
from rrjax.matched.priors.exposure_factors import find_factors
from tests.matched.priors.studies import MIXED, linear_study, small_study
from tests.matched.support import reference_sets


def test_factors_are_found_within_sets(float64):
    place = np.arange(24)
    loadings = np.column_stack([0.8 * (place < 12), 0.5 * (place >= 12)])
    data = linear_study(1500, 24, members=3, loadings=loadings)
    found = jax.device_get(jax.jit(find_factors, static_argnums=1)(data.arrays, None))
    assert found.loadings.any(axis=0).sum() in (2, 3)
    common = (found.loadings @ found.loadings.T) * np.outer(data.scale, data.scale)
    np.testing.assert_allclose(common, loadings @ loadings.T, atol=0.1)


def test_the_pooled_covariance_covers_every_kind_of_set(float64):
    data = small_study(MIXED)
    covariance, degrees = jax.jit(within_set_covariance)(data.arrays.groups)
    centred = np.vstack([each.x for each in reference_sets(data)])
    assert degrees == len(centred) - len(MIXED)
    np.testing.assert_allclose(covariance, centred.T @ centred / int(degrees))
