"""scikit-learn's estimator checks."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from rrjax import BayesianPartialFactor
from rrjax.factor.joint.fitting import Converged, Problem
from rrjax.factor.joint.results import BY_COLUMN, Means

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")


def failures(model):
    results = check_estimator(model, on_fail=None)
    assert sum(result["status"] == "passed" for result in results) > 40
    return [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"]


def least_squares(problem, *_):
    """Stands in for the sampler, which would be compiled for each of the checks' many shapes."""
    p, k = len(problem.columns), problem.k
    widths = dict.fromkeys(BY_COLUMN, p) | {"factor_used": k, "n_factors_used": k + 1, "dimension": k + 1}
    draws = {name: np.ones((4, 2, widths[name]) if name in widths else (4, 2)) for name in Means._fields}
    draws["coef"] *= np.linalg.lstsq(problem.rows.x.T, problem.rows.y)[0]
    perfect = np.ones(sum(part[0, 0].size for part in draws.values()))
    return Converged(draws, perfect, perfect, 0)


@pytest.mark.thorough
def test_everything_around_the_sampler_passes_the_checks(monkeypatch):
    monkeypatch.setattr(Problem, "sample", least_squares)
    assert failures(BayesianPartialFactor()) == []


@pytest.mark.slow
def test_the_whole_estimator_passes_the_checks():
    assert failures(BayesianPartialFactor(ess=100, rhat=1.05)) == []
