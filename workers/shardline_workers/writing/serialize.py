"""Serializes columns as Examples, a column at a time.

This writes protobuf's wire format itself, since filling a message takes a Python object for each
value. Every level of an Example is a length-delimited field: a tag, a size, and the contents.
"""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from shardline_loader.data import Array, Ints, Ragged, objects, offsets_of
from shardline_loader.native import _core

from ..features import ESCAPED, FeatureSpec, Raw, Steps, Tensor, serialize_tensor
from ..parsing import BYTES, FLOAT, INT64

_VARINTS_AT_ONCE = 2**16  # so that the temporary arrays stay in the CPU's cache


def examples(
    columns: Mapping[str, Array | Ragged], specs: Mapping[str, FeatureSpec]
) -> list[bytes]:
    """An Example for each row, from which the specs read the same columns."""
    parts: list[list[bytes]] = []
    for name, column in columns.items():
        key, kind = name.encode(), specs[name]._kind
        lists = _lists(column, specs[name])
        starts = {size: _entry_start(key, kind, size) for size in set(map(len, lists))}
        parts += [list(map(starts.__getitem__, map(len, lists))), lists]
    return _as_fields(map(b"".join, zip(*parts, strict=True)))


def _lists(column: Array | Ragged, spec: FeatureSpec) -> list[bytes]:
    """Each row's bytes list, or the packed values of its float or int64 list."""
    if isinstance(spec, Tensor):
        return _as_fields(map(_tensor, iter(column)))
    values = column.values if isinstance(column, Ragged) else column
    offsets = column.offsets if isinstance(column, Ragged) else np.arange(len(column) + 1)
    offsets, values = offsets.astype(np.int64) * math.prod(values.shape[1:]), values.reshape(-1)
    if values.dtype.hasobject:
        tensors = isinstance(spec, Steps) and isinstance(spec.spec, Tensor)
        items = _as_fields(map(_tensor if tensors else _utf8, values.tolist()))
        return [b"".join(items[start:stop]) for start, stop in pairwise(offsets.tolist())]
    if spec._kind == INT64:
        data, sizes = _varints(values)
        return _slices(data, offsets_of(sizes)[offsets])
    data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8)
    rows = _slices(data, offsets * values.itemsize)
    return _as_fields(rows) if isinstance(spec, Raw) else rows


def _tensor(item: Array | list[Any]) -> bytes:
    if isinstance(item, list):
        texts = np.array(item, object)
        item = objects(list(map(_utf8, texts.flat))).reshape(texts.shape)
    return serialize_tensor(np.asarray(item))


def _utf8(text: bytes | str) -> bytes:
    return text.encode(errors=ESCAPED) if isinstance(text, str) else text


def _slices(data: Array, offsets: Ints) -> list[bytes]:
    return _core.slice_bytes(data, offsets[:-1], offsets[1:])


def _varints(values: Array) -> tuple[Array, Array]:
    """The integers as varints, end to end, and the size of each."""
    data, sizes = [np.empty(0, np.uint8)], np.ones(len(values), np.uint8)
    for start in range(0, len(values), _VARINTS_AT_ONCE):
        part = slice(start, start + _VARINTS_AT_ONCE)
        rest = values[part].astype(np.int64).view(np.uint64)
        rest = rest.astype(np.min_scalar_type(largest := int(rest.max())))
        groups = np.empty((len(rest), max(1, -(-largest.bit_length() // 7))), np.uint8)
        used = np.ones(groups.shape, bool)
        for group in range(groups.shape[1] - 1):
            used[:, group + 1] = more = rest > 0x7F
            groups[:, group] = rest.astype(np.uint8) | more * np.uint8(0x80)
            sizes[part] += more
            rest >>= 7
        groups[:, -1] = rest
        data.append(np.compress(used.reshape(-1), groups))
    return np.concatenate(data), sizes


def _entry_start(key: bytes, kind: int, size: int) -> bytes:
    """What comes before a row of `_lists` in its entry of the Example's map of features."""
    start = _field_start(1, size) if kind in (FLOAT, INT64) and size else b""
    start = _field_start({BYTES: 1, FLOAT: 2, INT64: 3}[kind], len(start) + size) + start
    start = _field_start(1, len(key)) + key + _field_start(2, len(start) + size) + start
    return _field_start(1, len(start) + size) + start


def _as_fields(contents: Iterable[bytes]) -> list[bytes]:
    """Each as field 1, which is both a value in a bytes list and the features of an Example."""
    return [_field_start(1, len(each)) + each for each in contents]


@lru_cache(maxsize=2**14)
def _field_start(number: int, size: int) -> bytes:
    start = bytearray([number << 3 | 2])
    while size > 0x7F:
        start.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*start, size])
