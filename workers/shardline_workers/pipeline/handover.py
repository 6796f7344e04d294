"""Carries rows across the shuffle, from the early stages to the late ones, exactly as they were.

Packing keeps only plain arrays and Raggeds. So each other column is taken apart into those, and the
rest of it is pickled, for the trainer to pass on. A hidden column says where each row came from,
which seeds the late stages' draws and locates their errors.
"""

import pickle
from collections import ChainMap
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from shardline_loader.data import (
    Array,
    Column,
    Ints,
    Marked,
    Picked,
    Ragged,
    Refs,
    Spans,
    offsets_of,
    row_sizes,
    unpack,
    unpack_spans,
)
from shardline_loader.shards import RANGE, Shard

from ..chunk import Chunk, Records
from ..functions import with_marks
from . import shared_items

# Int64s for each row: its epoch's key, shard, record, byte offset, and index among its siblings.
_ORIGIN = "\0origin"
# Whether a column is Marked differs from chunk to chunk, so each row has its own pickle of its
# marks.
_MARKS = "\0marks"
_BYTES = "\0bytes"  # ends the name of the column with a Picked's items


class _Part(NamedTuple):
    """An array or a Ragged that is packed as the column `name`."""

    name: str
    dtype: np.dtype  # for its metadata, as in a column of varying images


class _Container(NamedTuple):
    """A column such as a Padded or a Scaled. The packed column `spans` has those of a Spans."""

    kind: type
    parts: dict[str, _Part]
    settings: dict[str, Any]
    spans: str | None


def take_apart(chunk: Chunk) -> tuple[dict[str, Column], bytes]:
    """The columns to pack, and the `containers` that `put_together` needs."""
    records, origins = chunk.records, chunk.origins
    key = records.base_keys[origins].view(np.int64)
    places = (each[origins] for each in (records.shard_of, records.numbers, records.offsets))
    packed: dict[str, Column] = {_ORIGIN: np.column_stack([key, *places, chunk.siblings()])}
    packed[_MARKS] = _pickled_marks(chunk)
    columns = {n: c.rows if isinstance(c, Marked) else c for n, c in chunk.columns.items()}

    def part(name: str, rows: Column) -> _Part:
        assert isinstance(rows, np.ndarray | Ragged)
        packed[name] = rows
        return _Part(name, (rows.values if isinstance(rows, Ragged) else rows).dtype)

    def container(name: str, column: Any) -> _Container | shared_items.Form:
        if isinstance(column, Picked):
            packed[name], packed[name + _BYTES], form = shared_items.take_apart(column)
            return form
        stored = (field.name for field in fields(column) if field.compare)  # caches are left out
        own = {field: getattr(column, field) for field in stored}
        if is_spans := isinstance(column, Spans):
            packed[name] = Spans(*(own.pop(field.name) for field in fields(Spans)))
        by_row = [field for field, value in own.items() if _has_rows(field, value)]
        names = [f"{name}\0{field}" if number else name for number, field in enumerate(by_row)]
        parts = {field: part(n, own.pop(field)) for field, n in zip(by_row, names, strict=True)}
        return _Container(type(column), parts, own, name if is_spans else None)

    containers = {
        name: container(name, column) if is_dataclass(column) else part(name, column)
        for name, column in columns.items()
    }
    return packed, pickle.dumps(containers)


def _pickled_marks(chunk: Chunk) -> Ragged:
    marked = {name: own for name, own in chunk.columns.items() if isinstance(own, Marked)}
    rows = [
        pickle.dumps(
            {
                name: (own.marks[row].astype(np.int8).tobytes(), own.pad)
                for name, own in marked.items()
            }
        )
        if marked
        else b""
        for row in range(len(chunk))
    ]
    return Ragged(np.frombuffer(b"".join(rows), np.uint8), offsets_of(list(map(len, rows))))


def _with_marks(columns: dict[str, Any], pickled: Ragged) -> dict[str, Column]:
    if not len(pickled.values):
        return columns
    rows: list[dict[str, Any]] = [pickle.loads(row.data) if len(row) else {} for row in pickled]
    for name, (_, pad) in ChainMap(*rows).items():
        marks = [row[name][0] if name in row else None for row in rows]
        columns[name] = with_marks(columns[name], marks, pad)
    return columns


def _has_rows(field: str, value: object) -> bool:
    return field != "pad" and isinstance(value, np.ndarray | Ragged)


def shards_of(refs: Refs) -> list[int]:
    """The numbers of the shards that these rows came from."""
    others = {name for chunk in refs.chunks.values() for name in chunk.names} - {_ORIGIN}
    return sorted(set(unpack(refs, leave_out=others)[_ORIGIN][:, 1].tolist()))


def put_together(
    refs: Refs, containers: bytes, shards: dict[int, Shard], place: Callable[[str, int, int], str]
) -> Chunk:
    """Copy the rows into a chunk for the late stages, in which each row is a range of its own."""
    found: dict[str, _Part | _Container | shared_items.Form] = pickle.loads(containers)
    spans = {each.spans for each in found.values() if isinstance(each, _Container) and each.spans}
    packed = unpack(refs, leave_out=spans)

    def column(own: _Part | _Container) -> Any:
        if isinstance(own, _Container):
            first = vars(unpack_spans(refs, own.spans)) if own.spans else {}
            parts = {field: column(part) for field, part in own.parts.items()}
            return own.kind(**first, **parts, **own.settings)
        if isinstance(rows := packed[own.name], Ragged):
            return Ragged(_with_metadata(rows.values, own.dtype), rows.offsets)
        return _with_metadata(rows, own.dtype)

    columns = {
        name: shared_items.put_together(packed[name], packed[name + _BYTES], own)
        if isinstance(own, shared_items.Form)
        else column(own)
        for name, own in found.items()
    }
    columns = _with_marks(columns, packed[_MARKS])
    records = _records(packed[_ORIGIN], row_sizes(refs), shards)
    records.format_place = place
    return Chunk(columns, np.arange(len(refs)), records)


def _with_metadata(array: Array, dtype: np.dtype) -> Array:
    return array.astype(dtype) if dtype.metadata else array


def _records(origins: Ints, sizes: Ints, shards: dict[int, Shard]) -> Records:
    keys, shard, record, offset, siblings = origins.T.copy()
    ranges = np.ones(len(origins), RANGE)
    for field, values in {
        "shard": shard,
        "record": record,
        "offset": offset,
        "size": sizes,
    }.items():
        ranges[field] = values
    keys = keys.view(np.uint64)
    return Records(shards, ranges, offset, int(keys[0]), epoch_keys=keys, siblings=siblings)
