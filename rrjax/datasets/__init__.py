"""Example data. Each data set's credit and licence lie beside it."""

from rrjax.datasets.diabetes11 import MatchedExample, load_diabetes11

__all__ = ["MatchedExample", "load_diabetes11"]
