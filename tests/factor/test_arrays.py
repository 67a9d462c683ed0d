"""What NumPy does in JAX's place."""

import jax
import numpy as np
import pytest

from rrjax.factor.arrays import permutation
from rrjax.factor.estimator import key_words


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("size", [30, 2000], ids=["one sort", "two sorts"])
@pytest.mark.parametrize("seed", [0, 7, 2**40 + 3])
def test_the_permutation_is_the_one_that_jax_draws(seed, size):
    expected = jax.random.permutation(jax.random.key(seed), size)
    np.testing.assert_array_equal(permutation(key_words(seed), size), expected)
