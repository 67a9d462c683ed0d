"""The one way from a seed to random keys."""

from __future__ import annotations

import hashlib
import json

import numpy as np

from rrjax.core.checks import whole_number


def digest(description: object) -> str:
    """64 bits, in hexadecimal, that stand for any JSON value. Stored studies depend on this recipe."""
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()[:16]


def key_data(*parts: object) -> np.ndarray:
    """The raw data of a Threefry key that depends on `parts` alone: a seed, and what it is for.

    It is made without JAX, so that nothing is compiled and no JAX setting can change it.
    """
    return np.frombuffer(bytes.fromhex(digest(parts)), ">u4").astype(np.uint32)


def numbered_keys(seed: int, count: int) -> np.ndarray:
    """Raw keys for `count` data sets. No key depends on how many there are."""
    entropy = key_data(whole_number("seed", seed))
    return np.random.SeedSequence(entropy).generate_state(2 * count).reshape(count, 2)
