"""Compiled programs kept on disk, so that a second run need not wait for the compiler."""

from __future__ import annotations

import hashlib
import os
import platform
import warnings
from pathlib import Path

from rrjax.core import checks
from rrjax.errors import RrjaxWarning, StoreError


def use_compilation_cache(folder: str | os.PathLike[str] | None = None, *, gigabytes: float = 0.5) -> Path:
    """Keep compiled programs on disk from now on. Call it at the top of a script; the commands do so.

    It turns on JAX's persistent cache for the whole process. Programs hold the shapes of data and no values,
    unless a design or method of your own closes over some.

    Args:
        folder: By default RRJAX_CACHE if that is set, or else `rrjax` in the user's cache folder.
        gigabytes: Beyond this size, the programs that were used longest ago are deleted.

    Returns:
        The subfolder that this kind of processor uses.

    Raises:
        StoreError: If the folder cannot be made, or others can write to it: what it holds is run as code.
    """
    import jax
    import numpy as np
    from platformdirs import user_cache_dir

    limit = int(1e9 * checks.number("gigabytes", gigabytes, 0.001, 1000))
    # A home folder may be shared by machines that cannot run each other's programs.
    processor = repr([platform.machine(), np.show_config("dicts")["SIMD Extensions"]])  # type: ignore[index]
    root = Path(folder or os.environ.get("RRJAX_CACHE") or user_cache_dir("rrjax"))
    path = root / hashlib.sha256(processor.encode()).hexdigest()[:8]
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = path.stat()
    except OSError as error:
        raise StoreError(
            f"Cannot keep compiled programs in {root}: {error.strerror}. Choose another."
        ) from error
    if os.name == "posix" and (found.st_uid != os.getuid() or found.st_mode & 0o022):
        raise StoreError(f"Others can write to {path}, so it cannot hold compiled programs. Choose another.")
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_compilation_cache_max_size", limit)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    return path


def use_default_cache() -> None:
    """For the commands. RRJAX_CACHE=off stops it, and a cache that the user gave JAX is left alone."""
    if os.environ.get("RRJAX_CACHE") == "off" or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        use_compilation_cache()
    except StoreError as error:
        warnings.warn(f"{error} Set RRJAX_CACHE to a folder, or to 'off'.", RrjaxWarning, stacklevel=2)
