"""Varimax."""

import numpy as np
import pytest
from scipy import stats

from rrjax.matched.results.rotation import varimax


@pytest.mark.parametrize("seed", range(3))
def test_varimax_recovers_groups_from_any_rotation(seed):
    groups = np.repeat(np.diag([0.9, 0.7, 0.5]), [4, 3, 3], axis=0)
    np.testing.assert_allclose(
        varimax(groups @ stats.ortho_group.rvs(3, random_state=seed)), groups, atol=1e-7
    )
