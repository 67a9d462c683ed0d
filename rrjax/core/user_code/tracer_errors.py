"""A short message, in place of JAX's long one, for code that was not written for JAX."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax

from rrjax.core.user_code.namespaces import is_library
from rrjax.errors import RrjaxError, SettingsError

# What JAX raises when code branches on a traced number, or hands one to NumPy.
NEEDS_CONSTANTS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
NOT_FOR_JAX = {"numpy", "pandas", "polars", "scipy", "sklearn", "statsmodels"}
ADVICE = "If it is ordinary Python, mark it with @rrjax.in_python, which `simulate` runs as it is."


@contextmanager
def explaining_tracer_errors(owner: str) -> Iterator[None]:
    """Any other error is a fault in code that was meant for JAX, and keeps its traceback."""
    try:
        yield
    except RrjaxError:
        raise
    except Exception as error:
        frames = [
            (frame.f_globals.get("__name__", "__main__"), f"{Path(frame.f_code.co_filename).name}:{line}")
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        libraries = {module.partition(".")[0] for module, _ in frames}
        if not (isinstance(error, NEEDS_CONSTANTS) or "Tracer" in str(error) or libraries & NOT_FOR_JAX):
            error.add_note(f"{owner} was being traced by JAX. {ADVICE}")
            raise
        own = [f" at {place}" for module, place in frames if not is_library(module)]
        raise SettingsError(
            f"{owner} cannot be traced by JAX ({type(error).__name__}{''.join(own[-1:])}). {ADVICE} "
            "In JAX, use jax.numpy, and jnp.where in place of `if`."
        ) from None
