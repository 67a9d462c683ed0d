import pandas as pd
import pytest

from benchmarks.joint_factor_data import simulate
from rrjax import BayesianPartialFactor


@pytest.fixture(scope="session")
def direct_data():
    """y uses two of three factors, and columns 3 and 10 directly. Rows after the first 50 are new."""
    X, y, loads = simulate(0, n=1050, direct=1)
    return pd.DataFrame(X).add_prefix("gene"), y, loads


@pytest.fixture(scope="session")
def direct_fit(direct_data):
    X, y, _ = direct_data
    return BayesianPartialFactor(n_factors=3).fit(X[:50], y[:50])
