"""Validates and normalises users' arguments: numbers, flags, shapes and dtypes.

A check returns the value in its plain form, or raises TypeError or ValueError. `name` is the
argument's name, for the message.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def feature_key(key: Any) -> str | None:
    if key is not None and not isinstance(key, str):
        raise TypeError(f"key must be text, not {key!r}")
    return key


def number_dtype(dtype: Any) -> str:
    """The name of a numeric or boolean dtype, keeping a non-native byte order."""
    try:
        found = np.dtype(dtype)
    except TypeError:
        found = np.dtype(object)
    if found.kind not in "biuf" or dtype is None:
        raise ValueError(f"{dtype!r} is no dtype of numbers. Use one like 'int64' or 'float32'.")
    return str(found.name if found.isnative else found.str)


def value_dtype(dtype: Any) -> str:
    """The name of a feature's dtype: "bytes", "str", or a numeric one without its byte order."""
    for text in (bytes, str):
        if dtype is text or (isinstance(dtype, str) and dtype == text.__name__):
            return text.__name__
    try:
        return str(np.dtype(number_dtype(dtype)).name)
    except ValueError:
        raise ValueError(
            f"{dtype!r} is no feature dtype. Use 'bytes', 'str', or one like 'int64' or 'float32'."
        ) from None


def holds(dtype: Any, value: Any) -> bool:
    """Whether `value` is numeric and survives a cast to `dtype`. Floats may be rounded."""
    given = np.asarray(value)
    if given.dtype.kind not in "biuf":
        return False
    with np.errstate(all="ignore"):
        return not changed_by_cast(given, given.astype(dtype)).any()


def changed_by_cast(given: NDArray[Any], typed: NDArray[Any]) -> NDArray[Any]:
    """A mask of the numbers that a cast changed. Rounding a float counts only if it overflows."""
    changed: NDArray[Any] = (
        np.isinf(typed) & ~np.isinf(given) if typed.dtype.kind == "f" else typed != given
    )
    return changed


def is_addressable(sizes: Iterable[int | None]) -> bool:
    """Whether NumPy can count the bytes of such an array, even of one with an empty axis."""
    return math.prod(map(int, filter(None, sizes))) < 2**56


def _require_addressable(sizes: Iterable[int | None], shape: Any) -> None:
    if not is_addressable(sizes):
        raise ValueError(f"no array can have the shape {shape!r}. Check its sizes.")


def shape_of(shape: Any) -> tuple[int, ...]:
    """A shape of positive sizes. A single number stands for one axis."""
    sizes = _listed(shape)
    if not all(isinstance(size, int | np.integer) and size > 0 for size in sizes):
        raise ValueError(
            f"a shape is positive whole numbers, not {shape!r}. VarLen takes any length."
        )
    _require_addressable(sizes, shape)
    return tuple(map(int, sizes))


def open_shape_of(shape: Any) -> tuple[int | None, ...]:
    """A shape whose sizes may be 0, or None where they vary."""
    sizes = _listed(shape)
    if not all(
        size is None or (isinstance(size, int | np.integer) and size >= 0) for size in sizes
    ):
        raise ValueError(f"a shape is whole numbers, and None where a size varies, not {shape!r}")
    _require_addressable(sizes, shape)
    return tuple(None if size is None else int(size) for size in sizes)


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """An integer of at least `least`. Booleans are rejected."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}")
    return operator.index(value)


def true_or_false(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def finite_number(name: str, value: Any) -> float:
    if np.ndim(value) or not holds("float64", value):
        raise TypeError(f"{name} must be one number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value!r}")
    return float(value)


def whole_numbers(name: str, values: Any, least: int = 0) -> tuple[int, ...]:
    """A tuple of integers of at least `least`. A single number gives a tuple of one."""
    return tuple(whole_number(f"each of {name}", value, least) for value in _listed(values))


def _listed(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, Iterable) else (values,)
