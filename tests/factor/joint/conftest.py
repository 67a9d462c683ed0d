import pandas as pd
import pytest

from rrjax import BayesianPartialFactor
from tests.factor.examples import sparse_factor_data


@pytest.fixture(scope="session")
def direct_data():
    """y uses two of three factors, and columns 3 and 10 directly. Rows after the first 50 are new."""
    X, y, loads = sparse_factor_data(0, n=1050, direct=1)
    return pd.DataFrame(X).add_prefix("gene"), y, loads


@pytest.fixture(scope="session")
def direct_fit(direct_data):
    X, y, _ = direct_data
    return BayesianPartialFactor(n_factors=3).fit(X[:50], y[:50])
