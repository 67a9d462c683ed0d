"""Regression with many correlated predictors, on JAX."""

import lazy_loader

__version__ = "0.2.0.dev0"

# The names are listed in __init__.pyi, where editors see them. Each loads when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
