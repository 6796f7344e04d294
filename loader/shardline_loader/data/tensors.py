"""Tells torch's and JAX's arrays from NumPy's, and converts between them, for Ragged.

Neither framework is a dependency. An array can be theirs only if the user has imported them.
"""

import sys
from typing import Any

import numpy as np

from .arrays import Array, Ints


def _is_instance(array: object, module: str, name: str) -> bool:
    # The module lacks the class while another thread is still importing it.
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def is_torch(array: object) -> bool:
    return _is_instance(array, "torch", "Tensor")


def is_jax(array: object) -> bool:
    return _is_instance(array, "jax", "Array")


def is_traced(array: object) -> bool:
    """Whether this stands for an array whose values are not known yet, as under `jax.jit`."""
    return _is_instance(array, "jax.core", "Tracer")


def on_host(array: Any) -> Array:
    """As a NumPy array. One on a device is copied, which waits for that device."""
    found: Array = array.numpy(force=True) if is_torch(array) else np.asarray(array)
    return found


def placed_like(old: Any, numbers: Ints) -> Any:
    """`numbers` in the framework of `old`, and on its device."""
    if is_torch(old):
        return as_tensor(numbers).to(old.device)
    if is_jax(old):
        # A sharding that divides `old` may not divide an array of another size.
        whole = old.committed and old.sharding.is_fully_replicated
        return sys.modules["jax"].device_put(numbers, old.sharding if whole else None)
    return numbers


def as_tensor(array: Any) -> Any:
    """As a torch tensor, which shares a NumPy array's memory if torch can."""
    import torch

    if is_torch(array):
        return array
    if not (array.flags.writeable and array.dtype.isnative and min(array.strides) >= 0):
        array = array.astype(array.dtype.newbyteorder("="), "C")
    return torch.from_numpy(array)
