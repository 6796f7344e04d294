"""Validates the columns given to `from_arrays`, and copies them so the caller can't change them."""

import math
from typing import Any, TypeAlias

import numpy as np

from shardline_loader.data import Array, Ragged, as_array, objects, offsets_of

from .memory_maps import Mapped, mapped

Values: TypeAlias = Array | Mapped

_NUMBERS = "biuf"
_TAKES = "A column holds numbers, or bytes, or text"


def owned_columns(given: Any) -> dict[str, Values | Ragged]:
    """Validate and copy each column, and check that all have the same length."""
    if not hasattr(given, "keys"):
        raise TypeError(
            "from_arrays takes a dict of names to arrays, or an opened .npz file, "
            f"not a {type(given).__name__}"
        )
    columns = {name: _column(name, given[name]) for name in list(given.keys())}
    if not columns:
        raise ValueError("from_arrays got no columns. Give at least one.")
    if len(set(map(len, columns.values()))) > 1:
        lengths = ", ".join(f"{name!r} has {len(column):,}" for name, column in columns.items())
        raise ValueError(f"the columns must have the same number of rows, but {lengths}")
    return columns


def _column(name: Any, given: Any) -> Values | Ragged:
    if not isinstance(name, str):
        raise TypeError(f"a column's name must be text, not {name!r}")
    if isinstance(given, Ragged):
        return _ragged(name, given)
    if isinstance(given, list | tuple):
        given = _from_rows(name, given)
    elif getattr(given, "dtype", None) == np.dtype(object) and np.ndim(given) == 1:
        given = _from_rows(name, list(given))
    return given if isinstance(given, Ragged) else _owned(name, given)


def _ragged(name: str, given: Ragged) -> Ragged:
    offsets = np.array(given.offsets)
    if not (
        offsets.ndim == 1
        and len(offsets)
        and offsets.dtype.kind in "iu"
        and (np.diff(offsets.astype(np.int64), prepend=0, append=len(given.values)) >= 0).all()
    ):
        raise ValueError(
            f"column {name!r} has wrong offsets. They must be whole, in order and within `values`."
        )
    return Ragged(_owned(name, given.values, "value"), offsets.astype(np.int64))


def _from_rows(name: str, rows: list[Any] | tuple[Any, ...]) -> Array | Ragged:
    """Stack a list of rows into an array, or into a Ragged if they differ in length."""
    types = set(map(type, rows))
    if types == {int} and not -(2**63) <= min(rows) <= max(rows) < 2**63:
        row = next(row for row, value in enumerate(rows) if not -(2**63) <= value < 2**63)
        raise ValueError(
            f"column {name!r} has a number in row {row:,} that int64 can't hold. "
            "Give an array with a dtype that can."
        )
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in types):
        return np.array(rows)
    if any(issubclass(kind, bytes | bytearray | str) for kind in types):
        return objects(rows)
    try:
        arrays = list(map(as_array, rows))
    except ValueError:
        raise ValueError(
            f"column {name!r} has rows of uneven lists. Flatten or pad them."
        ) from None
    single = not any(array.ndim for array in arrays)
    for row, array in enumerate(arrays):
        if not array.ndim and (array.dtype == object or not single):
            raise TypeError(
                f"column {name!r} has {rows[row]!r} in row {row:,}. {_TAKES}, alike in all rows."
            )
    if single:
        return np.stack(arrays)
    filled = [(row, array) for row, array in enumerate(arrays) if array.size] or [(0, arrays[0])]
    first_row, first = filled[0]
    for row, array in filled:
        if array.shape[1:] != first.shape[1:]:
            raise ValueError(
                f"column {name!r} has the shape {array.shape} in row {row:,}, but {first.shape} in "
                f"row {first_row:,}. Only the first axis may differ from row to row."
            )
    values, lengths = np.concatenate([array for _, array in filled]), list(map(len, arrays))
    if len(set(lengths)) == 1 and lengths[0]:
        return values.reshape(len(rows), *first.shape)
    return Ragged(_owned(name, values, "value"), offsets_of(lengths))


def _owned(name: str, given: Any, unit: str = "row") -> Any:
    """Validate and copy an array. A read-only memory map becomes a Mapped instead."""
    if np.ma.is_masked(given):
        raise ValueError(f"column {name!r} has masked values. Replace them with filled().")
    array = as_array(given)
    if not array.ndim:
        raise TypeError(
            f"column {name!r} is a single {type(given).__name__}. Give an array or a list of rows."
        )
    if 0 in array.shape[1:]:
        raise ValueError(f"column {name!r} has the shape {array.shape}, and so empty rows")
    if array.dtype == object:
        return _texts(name, array, unit)
    if array.dtype.kind not in _NUMBERS:
        raise TypeError(f"column {name!r} has the dtype {array.dtype}. {_TAKES}.")
    return mapped(array) or np.array(array, array.dtype.newbyteorder("="), order="C")


def _texts(name: str, array: Array, unit: str) -> Array:
    """Copy an object array that is all bytes or all text. `unit` names its first axis in errors."""
    kind = str if isinstance(next(array.flat, b""), str) else bytes
    items: list[bytes | str] = []
    for item in array.flat:
        try:
            if kind is str and isinstance(item, str):
                items.append(str.encode(item).decode())  # a plain str, checked to be valid UTF-8
                continue
            if kind is bytes and isinstance(item, bytes | bytearray):
                items.append(item if type(item) is bytes else memoryview(item).tobytes())
                continue
            found = "None" if item is None else f"a value of the type {type(item).__name__}"
        except UnicodeEncodeError:
            found = "text that UTF-8 can't encode"
        row = len(items) // math.prod(array.shape[1:])
        raise TypeError(f"column {name!r} has {found} in {unit} {row:,}. {_TAKES}, never a mix.")
    return objects(items).reshape(array.shape)
