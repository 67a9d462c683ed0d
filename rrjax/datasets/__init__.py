"""Example data. Each data set's credit and licence lie beside it."""

from rrjax.datasets.diabetes11 import MatchedExample, load_diabetes11
from rrjax.datasets.meats import load_meats

__all__ = ["MatchedExample", "load_diabetes11", "load_meats"]
