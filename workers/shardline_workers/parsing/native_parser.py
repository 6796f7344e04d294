"""The calls to the compiled parser, and the codes in its answers (native/example.h)."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from shardline_loader.data import Array, Ragged, Spans, offsets_of
from shardline_loader.native import _core

BYTES, FLOAT, INT64 = 1, 2, 3
KIND_DTYPES = {BYTES: "bytes", FLOAT: "float32", INT64: "int64"}

# In place of a count. Another kind's is UNSET minus that kind.
ABSENT, UNSET, MALFORMED, IN_STEPS = -1, -2, -6, -7

_OTHER_KEYS = 64  # one for each bit of a row


class OtherKeys(NamedTuple):
    """Room for the first keys that the records have and no request names."""

    spans: Array  # each key's start and stop in the records' data
    rows: Array  # for each record, bit i is set if it has key i

    @classmethod
    def room(cls, rows: int) -> "OtherKeys":
        return cls(np.zeros((_OTHER_KEYS, 2), np.int64), np.zeros(rows, np.uint64))


def room(kind: int, rows: int, width: int) -> Array:
    """An array for the parser to fill. A bytes value takes two numbers: its start and its stop."""
    if kind == BYTES:
        return np.zeros((rows, width, 2), np.int64)  # so that a value never written is a valid span
    return np.empty((rows, width), KIND_DTYPES[kind])


def value_bytes(kind: int) -> int:
    """What one value takes in `room`."""
    return {BYTES: 16, FLOAT: 4, INT64: 8}[kind]


def flat(kind: int, values: Array) -> Array:
    return values.reshape((-1, 2) if kind == BYTES else -1)


def spans_in(data: Array, values: Array) -> Spans:
    return Spans(data, values[:, 0].copy(), values[:, 1].copy())


def parse(records: Spans, requests: list[Any], others: OtherKeys | None = None) -> Array:
    """Each record's count for each request."""
    counts = np.empty((len(records), len(requests)), np.int32)
    _core.parse_examples(
        records.data, records.starts, records.stops, requests, counts, *others or ()
    )
    return counts


def count(records: Spans, keys: Iterable[str]) -> Array:
    """Each record's answer to a request for each key's bytes, which reads no values."""
    nothing = room(BYTES, len(records), 0)
    return parse(records, [(key.encode(), BYTES, 0, nothing) for key in keys])


def has_key(counts: Array) -> Array:
    """Which of these answers show that the record has the key, as a list or a feature list."""
    found: Array = (counts != ABSENT) & (counts != MALFORMED)
    return found


def find_steps(records: Spans, key: str) -> tuple[Array, Spans]:
    """Each record's count of steps in its feature list, and the steps of all."""
    counts, steps = _read(_core.find_steps, records, key, BYTES)
    return counts, spans_in(records.data, steps.values)


def parse_steps(steps: Spans, kind: int) -> tuple[Array, Ragged]:
    """Each step's count, and its values."""
    return _read(_core.parse_steps, steps, "", kind)


def _read(reader: Callable[..., None], rows: Spans, key: str, kind: int) -> tuple[Array, Ragged]:
    """The first pass counts, and the second has the room to read."""
    where, counts = (rows.data, rows.starts, rows.stops), np.empty(len(rows), np.int32)
    reader(*where, (key.encode(), kind, 0, room(kind, len(rows), 0)), counts)
    offsets = offsets_of(np.maximum(counts, 0))
    values = room(kind, offsets[-1], 1)
    if len(values):
        reader(*where, (key.encode(), kind, offsets, values), counts)
    return counts, Ragged(flat(kind, values), offsets)
