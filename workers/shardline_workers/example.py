"""Examples to columns: asks the compiled parser for each feature's lists, and words the faults."""

import difflib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from shardline_loader.columns import Array, Column, Ints, Spans, offsets_of
from shardline_loader.errors import SchemaError
from shardline_loader.native import _core

from . import protos
from .chunk import Chunk
from .ops.base import Op
from .sources.base import RECORD

BYTES, FLOAT, INT64 = 1, 2, 3
KIND_DTYPES = {BYTES: "bytes", FLOAT: "float32", INT64: "int64"}

# In place of a count, as in native/example.h.
_ABSENT, _UNSET, _MALFORMED = -1, -2, -6


class Feature(ABC):
    """Which list a column needs from each record, and how to decode it."""

    key: str | None

    @property
    @abstractmethod
    def kind(self) -> int: ...

    @property
    @abstractmethod
    def width(self) -> int | None:
        """How many values each record has, or None if that varies."""

    @abstractmethod
    def decode(self, lists: "Lists") -> Column:
        """The column. Rows that it rejects may hold anything."""


@dataclass
class Lists:
    """One key's values from every record of a chunk. Bytes values are (start, stop) pairs."""

    chunk: Chunk
    records: Spans
    key: str
    kind: int
    counts: Array
    values: Array
    offsets: Ints | None
    siblings: Mapping[str, Feature]

    def spans(self) -> Spans:
        return Spans(self.records.data, self.values[:, 0].copy(), self.values[:, 1].copy())

    def reject(self, rows: Array, describe: Callable[[int], str]) -> None:
        faults, origins = self.chunk.records.faults, self.chunk.origins
        for row in rows.tolist():
            if origins[row] not in faults:
                self.chunk.fail(row, SchemaError, f"feature {self.key!r} {describe(row)}")

    def rows_of(self, values: Array) -> Array:
        """The rows that these values, by their numbers, belong to."""
        if self.offsets is not None:
            return np.searchsorted(self.offsets, values, "right") - 1
        return values // (len(self.values) // len(self.counts))

    def missing(self, row: int, remedy: str) -> str:
        if self.counts[row] != _ABSENT:
            return f"has no values. {remedy.capitalize()}."
        start, stop = self.records.starts[row], self.records.stops[row]
        keys = sorted(protos.lists_of(self.records.data[start:stop].tobytes()) or ())
        if close := difflib.get_close_matches(self.key, keys, 1):
            return f"is missing; the record has {close[0]!r}. Use key={close[0]!r}, or {remedy}."
        listed = ", ".join(map(repr, keys[:20])) + (", ..." if len(keys) > 20 else "")
        return f"is missing; the record has {listed or 'no features'}. Set key=, or {remedy}."

    def check_kinds(self) -> None:
        for row in np.flatnonzero(self.counts == _MALFORMED).tolist():
            message = "it is not a valid Example. Dataset.from_records gives records unparsed."
            self.chunk.fail(row, SchemaError, message)

        def describe(row: int) -> str:
            found = KIND_DTYPES[_UNSET - self.counts[row]]
            return f"holds {found} values, not {KIND_DTYPES[self.kind]}. Use the dtype {found!r}."

        self.reject(np.flatnonzero(self.counts < _UNSET), describe)


@dataclass(frozen=True)
class Parse(Op):
    features: Mapping[str, Feature]

    @property
    def label(self) -> str:
        return "parse"

    def apply(self, chunk: Chunk, stage: int) -> Chunk:
        return _parse(chunk, self.features)


def _parse(chunk: Chunk, features: Mapping[str, Feature]) -> Chunk:
    records = chunk.columns[RECORD]
    assert isinstance(records, Spans)
    rows = len(chunk)
    counts = np.empty((len(features), rows), np.int32)
    wanted, requests = [], []
    for (name, feature), line in zip(features.items(), counts, strict=True):
        key, kind, width = name if feature.key is None else feature.key, feature.kind, feature.width
        values = _room(kind, rows * (width or 0))
        wanted.append(Lists(chunk, records, key, kind, line, values, None, features))
        requests.append((key.encode(), kind, width or 0, values, line))
    _core.parse_examples(records.data, records.starts, records.stops, list(requests))

    # Lists that vary in length have only been counted. Now there is room to read them.
    varying = []
    for lists, feature in zip(wanted, features.values(), strict=True):
        if feature.width is None:
            lists.offsets = offsets = offsets_of(np.maximum(lists.counts, 0))
            lists.values = _room(lists.kind, offsets[-1])
            varying.append((lists.key.encode(), lists.kind, offsets, lists.values, lists.counts))
    if varying:
        _core.parse_examples(records.data, records.starts, records.stops, list(varying))

    if counts.min(initial=0) < _UNSET:
        for lists in wanted:
            lists.check_kinds()
    columns = {
        name: f.decode(lists) for (name, f), lists in zip(features.items(), wanted, strict=True)
    }
    return Chunk(columns, chunk.origins, chunk.records)


def _room(kind: int, count: int) -> Array:
    if kind == BYTES:
        return np.zeros((count, 2), np.int64)  # so that a value never written is a valid span
    return np.empty(count, np.float32 if kind == FLOAT else np.int64)
