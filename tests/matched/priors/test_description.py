"""What a fit says of its prior, against draws from priors that are written out afresh."""

import numpy as np
import pytest
from scipy import stats

import rrjax
from tests.matched.priors.studies import PAIRS, small_study


def test_the_stated_ranges_are_the_priors_quantiles():
    ridge, lasso = rrjax.BayesRidge(c1=3, c2=1).make_prior(), rrjax.BayesLasso().make_prior()
    assert ridge.limit_of(0.95, ridge.likely_scales()) == pytest.approx(
        stats.t.ppf(0.975, 6) / 3**0.5, rel=0.005
    )
    rng = np.random.default_rng(0)
    draws = rng.exponential(size=400_000) / np.sqrt(rng.gamma(2, 1 / 2, 400_000) * rng.gamma(5, 1, 400_000))
    limits = [lasso.limit_of(share, lasso.likely_scales()) for share in (0.5, 0.95)]
    np.testing.assert_allclose(limits, np.quantile(draws, [0.5, 0.95]), rtol=0.015)


@pytest.mark.thorough
def test_a_narrower_prior_is_stated_and_gives_narrower_intervals():
    fits = rrjax.prior_sensitivity(small_study(PAIRS), [1.5, 8], factors=0)
    assert list(fits) == ["prior OR 1.5", "prior OR 8"]
    narrow, wide = fits.values()
    assert "0.67 to 1.5 for 95%" in narrow.notes[-1]
    assert "The data chose" in " ".join(str(wide).split())
    assert (narrow.summary().se < wide.summary().se / 1.5).iloc[:3].all()
