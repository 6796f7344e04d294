"""Calls the compiled Example parser (native/records/example.h), and defines its result codes.

A *request* is a tuple (key, kind, width, output array). The kind is the type of list: BYTES, FLOAT
or INT64. The width is the number of values to store per record, or an array of offsets if that
varies. For each record and request, the parser returns the number of values or a negative code.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from shardline_loader.data import Array, Ragged, Spans, offsets_of
from shardline_loader.native import _core

BYTES, FLOAT, INT64 = 1, 2, 3
KIND_DTYPES = {BYTES: "bytes", FLOAT: "float32", INT64: "int64"}

# Codes in place of a count: the key is missing, its Feature has no list, the record is invalid, or
# the key is a SequenceExample's feature list. A list of another kind gives UNSET minus that kind.
ABSENT, UNSET, MALFORMED, IN_STEPS = -1, -2, -6, -7

_OTHER_KEYS = 64  # one for each bit of a row


class OtherKeys(NamedTuple):
    """Output arrays in which the parser notes the first 64 keys that were not requested."""

    spans: Array  # each key's start and stop in the records' data
    rows: Array  # for each record, bit i is set if it has key i

    @classmethod
    def allocate(cls, rows: int) -> "OtherKeys":
        return cls(np.zeros((_OTHER_KEYS, 2), np.int64), np.zeros(rows, np.uint64))


def allocate(kind: int, rows: int, width: int) -> Array:
    """Allocate the parser's output array. A bytes value is stored as its start and stop offsets."""
    if kind == BYTES:
        return np.zeros((rows, width, 2), np.int64)  # so that a value never written is a valid span
    return np.empty((rows, width), KIND_DTYPES[kind])


def value_bytes(kind: int) -> int:
    """The size of one value in the parser's output array."""
    return {BYTES: 16, FLOAT: 4, INT64: 8}[kind]


def flat(kind: int, values: Array) -> Array:
    """Reshape the parser's output to one entry per value."""
    return values.reshape((-1, 2) if kind == BYTES else -1)


def spans_in(data: Array, values: Array) -> Spans:
    """Wrap the parser's (start, stop) pairs as Spans that view `data`."""
    return Spans(data, values[:, 0].copy(), values[:, 1].copy())


def parse(records: Spans, requests: list[Any], others: OtherKeys | None = None) -> Array:
    """Fill the requests' output arrays, and return counts or codes of shape [records, requests]."""
    counts = np.empty((len(records), len(requests)), np.int32)
    _core.parse_examples(
        records.data, records.starts, records.stops, requests, counts, *others or ()
    )
    return counts


def count(records: Spans, keys: Iterable[str]) -> Array:
    """Count each key's bytes values without reading them. Other kinds of list give their code."""
    nothing = allocate(BYTES, len(records), 0)
    return parse(records, [(key.encode(), BYTES, 0, nothing) for key in keys])


def integers(records: Spans, key: str) -> Ragged:
    """Each record's int64 values of one key. Empty where it has none, or another kind of list."""
    counts = parse(records, [(key.encode(), INT64, 0, allocate(INT64, len(records), 0))])
    offsets = offsets_of(np.maximum(counts[:, 0], 0))
    parse(records, [(key.encode(), INT64, offsets, values := allocate(INT64, offsets[-1], 1))])
    return Ragged(flat(INT64, values), offsets)


def has_key(counts: Array) -> Array:
    """A mask of the counts that show the key is present, as a list or as a feature list."""
    found: Array = (counts != ABSENT) & (counts != MALFORMED)
    return found


def find_steps(records: Spans, key: str) -> tuple[Array, Spans]:
    """Each record's number of steps in the feature list `key`, and all the steps' bytes."""
    counts, steps = _read(_core.find_steps, records, key, BYTES)
    return counts, spans_in(records.data, steps.values)


def parse_steps(steps: Spans, kind: int) -> tuple[Array, Ragged]:
    """Parse the steps from `find_steps`, and return each one's count and values."""
    return _read(_core.parse_steps, steps, "", kind)


def _read(reader: Callable[..., None], rows: Spans, key: str, kind: int) -> tuple[Array, Ragged]:
    """Read in two passes: count the values, then allocate the output and fill it."""
    where, counts = (rows.data, rows.starts, rows.stops), np.empty(len(rows), np.int32)
    reader(*where, (key.encode(), kind, 0, allocate(kind, len(rows), 0)), counts)
    offsets = offsets_of(np.maximum(counts, 0))
    values = allocate(kind, offsets[-1], 1)
    if len(values):
        reader(*where, (key.encode(), kind, offsets, values), counts)
    return counts, Ragged(flat(kind, values), offsets)
