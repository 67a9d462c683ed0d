"""Figures. Every function returns a Matplotlib figure."""

import lazy_loader

# The names are listed in __init__.pyi, where editors see them. Each loads when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
