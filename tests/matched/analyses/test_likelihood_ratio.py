"""The likelihood-ratio test of the themes."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

from rrjax.errors import SettingsError
from rrjax.matched.analyses.likelihood_ratio import likelihood_ratio_test
from tests.matched.support import answers, pairs, study


def test_the_statistic_matches_r():
    result, wanted = likelihood_ratio_test(study()), answers("matched/bdendo/options.json")["themes"]
    found = [result.statistic, result.df, result.uncorrected_p_value]
    np.testing.assert_allclose(found, np.concatenate(list(wanted.values())), rtol=1e-8)
    assert result.p_value == pytest.approx(chi2.sf(result.statistic / result.correction, 3))
    assert "3 degrees of freedom" in str(result)
    with pytest.raises(SettingsError, match="clusters"):
        likelihood_ratio_test(study(cluster="clinic"))


@pytest.mark.thorough
def test_the_correction_is_williams_for_a_table_of_two_rows():
    """Each of two exposures differs in pairs of its own, so this is the G test of a 2 x 2 table."""
    table = np.array([[14, 6], [17, 13]])
    differences = np.repeat([[1.0, 0], [-1, 0], [0, 1], [0, -1]], table.ravel(), axis=0)
    result = likelihood_ratio_test(pairs(differences, themes={"both": ["x1", "x2"]}))
    rows, columns = (np.sum(50 / table.sum(axis)) - 1 for axis in (1, 0))
    assert result.correction == pytest.approx(1 + rows * columns / (6 * 50))


@pytest.mark.thorough
def test_it_keeps_its_level_with_five_pairs_for_each_exposure():
    rng, themes, results = np.random.default_rng(0), np.eye(3)[np.arange(30) % 3], []
    for _ in range(500):
        x = rng.normal(size=(150, 30))
        x *= np.sign(x @ themes @ [0.15, 0, 0] + rng.logistic(size=150))[:, None]
        results.append(likelihood_ratio_test(pairs(x, themes=themes, scale="none")))
    rejected = (pd.DataFrame(results)[["p_value", "uncorrected_p_value"]] < 0.05).mean()
    assert 0.025 < rejected["p_value"] < 0.08 and rejected["uncorrected_p_value"] > 0.1  # errors of 0.01
