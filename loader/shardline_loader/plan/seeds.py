"""Derives every seed and permutation from the loader's seed.

NumPy's generators are not used, because their output may change between releases, and a saved state
must replay the same order.
"""

from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..native import _core

_MASK = 2**64 - 1
GOLDEN = 0x9E3779B97F4A7C15

Key = TypeVar("Key", int, NDArray[np.uint64])


class Purpose(IntEnum):
    """Mixed into a derived key, so that each use of randomness gets independent draws."""

    PLAN = 1
    WINDOW = 2
    RECORD = 3
    MIX = 4
    SHARE = 5
    BATCH = 6
    SPLIT = 7
    BUCKET = 8


def derive(key: Key, *parts: Any) -> Key:
    """Hash a key and `parts`, in order, into a new 64-bit key. Any may be a uint64 array."""
    bits: Any = key
    for part in parts:
        bits = (_scramble(bits) + part) & _MASK
    derived: Key = _scramble(bits)
    return derived


def _scramble(bits: Any) -> Any:
    bits = (bits + GOLDEN) & _MASK
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & _MASK
    return bits ^ (bits >> 31)


def permutation(count: int, key: int) -> NDArray[np.int64]:
    """A permutation of `range(count)` that depends only on `key`."""
    order = np.arange(count, dtype=np.int64)
    _core.permute(order, key)
    return order
