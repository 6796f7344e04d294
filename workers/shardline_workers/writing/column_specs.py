"""Picks the feature spec that reads a column back exactly, which also says how to store it."""

from dataclasses import fields
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shardline_loader.data import Array, Padded, PaddedArrays, Ragged, unpadded
from shardline_loader.errors import SchemaError

from ..features import ESCAPED, FeatureSpec, Fixed, PaddedRaw, Raw, Steps, Tensor, VarLen
from ..ops import ImageFile

# How much of an object column's type its rows have shown. A Ragged may have no items at all, and
# an item may be an empty list. One text with escaped bytes decides how all the others are read.
NO_ITEMS, NO_VALUES, KNOWN, HAS_ESCAPES = range(4)

Padding: TypeAlias = Padded | PaddedArrays  # the columns whose spec has a pad


class ColumnSpec(NamedTuple):
    """A spec that reads these rows. Unless their type is KNOWN, other rows may call for another."""

    spec: FeatureSpec
    evidence: int = KNOWN


class _Unstorable(Exception):
    """The message continues "column 'name' can't be saved: ..."."""


def spec_of(name: str, column: Array | Ragged | Padding) -> ColumnSpec:
    """Raises SchemaError if no spec gives such a column."""
    rows: Any = unpadded(column)
    ragged = isinstance(rows, Ragged)
    values = rows.values if ragged else rows
    try:
        name.encode()
        if isinstance(column, PaddedArrays):
            return ColumnSpec(Tensor(column.arrays[0].dtype.name, column.shape, pad=column.pad))
        found = (
            _of_objects(values, ragged) if values.dtype.hasobject else _of_numbers(values, ragged)
        )
        return found._replace(spec=_padded(found.spec, column))
    except _Unstorable as error:
        problem = str(error)
    except ValueError as error:  # from a spec's constructor
        problem = f"{str(error).rstrip('.')}. Convert it in a transform"
    raise SchemaError(f"column {name!r} can't be saved: {problem}.")


def _of_numbers(values: Array, ragged: bool) -> ColumnSpec:
    dtype, shape = values.dtype, values.shape[1:]
    whole = (None, *shape) if ragged else shape
    if dtype.kind == "c" or 0 in shape:
        return ColumnSpec(Tensor(dtype.name, whole))
    # As an int64 list, an image would be half as large again, and take eight times the memory.
    is_image = dtype == np.uint8 and len(shape) >= 2
    if is_image or (dtype.kind == "f" and dtype != np.float32):
        return ColumnSpec(Raw(dtype.name, whole))
    return ColumnSpec((VarLen if ragged else Fixed)(dtype.name, shape))


def _of_objects(values: Array, ragged: bool) -> ColumnSpec:
    items, shape = values.reshape(-1).tolist(), values.shape[1:]
    if not shape and items and all(isinstance(item, ImageFile) for item in items):
        return _of_image_files(items, ragged)
    if not items or not isinstance(items[0], np.ndarray | list):
        dtype, evidence = _text_dtype(items), KNOWN if items else NO_ITEMS
        kind = VarLen if ragged else Fixed
        if dtype == "str" and _has_escapes(items):
            return ColumnSpec(kind(dtype, shape, errors=ESCAPED), HAS_ESCAPES)
        return ColumnSpec(kind(dtype, shape), evidence)
    if len(set(map(type, items))) > 1:
        raise _Unstorable("only some of its values are arrays. Make them alike")
    if isinstance(items[0], list) and any(map(_holds_arrays, items)):
        raise _Unstorable("it holds lists of arrays. Flatten or pad them in a transform")
    arrays = [np.array(item, object) if isinstance(item, list) else item for item in items]
    if len(kinds := {(array.dtype.name, array.ndim) for array in arrays}) > 1:
        raise _Unstorable("its arrays differ in dtype or in their number of axes. Make them alike")
    ((dtype, axes),), evidence = kinds, KNOWN
    if shape or axes < (1 if ragged else 2):
        raise _Unstorable(
            "no feature spec gives such an object array. Return a regular array, or declare rows "
            "of different lengths with outputs="
        )
    if dtype == "object":
        texts = [text for array in arrays for text in array.flat]
        dtype, evidence = _text_dtype(texts), KNOWN if texts else NO_VALUES
        if dtype == "str" and _has_escapes(texts):
            raise _Unstorable("its nested lists have text that is not UTF-8. Read it as bytes")
    tensor = Tensor(dtype, (None,) * axes)
    return ColumnSpec(Steps(tensor) if ragged else tensor, evidence)


def _of_image_files(items: list[Any], ragged: bool) -> ColumnSpec:
    spec, *others = dict.fromkeys(item.spec for item in items)
    if others:
        raise _Unstorable(
            f"it is sl.{spec!r} in some rows, and sl.{others[0]!r} in others. Make them alike"
        )
    return ColumnSpec(Steps(spec) if ragged else spec)


def _holds_arrays(item: Any) -> bool:
    return any(map(_holds_arrays, item)) if isinstance(item, list) else isinstance(item, np.ndarray)


def _text_dtype(items: list[Any]) -> str:
    types = set(map(type, items))
    for text in (bytes, str):
        if all(issubclass(kind, text) for kind in types):
            return text.__name__
    names = " and ".join(sorted(kind.__name__ for kind in types))
    raise _Unstorable(f"it holds {names}. Give it only bytes, or only text")


def _has_escapes(texts: list[str]) -> bool:
    """Whether any text has escaped bytes. Raises ValueError for other lone surrogates."""
    joined = "".join(texts)
    try:
        joined.encode()
    except UnicodeEncodeError:
        joined.encode(errors=ESCAPED)
        return True
    return False


def _padded(spec: FeatureSpec, column: Array | Ragged | Padded) -> FeatureSpec:
    """The spec with the column's padding settings, if it has any. A VarLen has the same fields."""
    if not isinstance(column, Padded):
        return spec
    if not isinstance(spec, VarLen | Raw):
        raise _Unstorable("no feature spec pads such values. Leave the column ragged")
    settings = {f.name: getattr(column, f.name) for f in fields(column) if f.name != "rows"}
    values = column.rows.values
    if not values.dtype.hasobject:
        settings["pad"] = np.array(column.pad, values.dtype).item()
    padding = VarLen(
        spec.dtype, values.shape[1:], errors=getattr(spec, "errors", "strict"), **settings
    )
    return (
        padding if isinstance(spec, VarLen) else PaddedRaw(spec.dtype, spec.shape, padding=padding)
    )
