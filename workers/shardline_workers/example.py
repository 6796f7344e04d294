"""Examples to columns: asks the compiled parser for each feature's lists, and words the faults."""

import difflib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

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

    @property
    def verbatim(self) -> bool:
        """Whether it is one number, which needs no decoding as long as every record has it."""
        return False

    @abstractmethod
    def decode(self, lists: "Lists") -> Column:
        """The column. Rows that it rejects may hold anything."""

    def finisher(self, name: str) -> Op | None:
        """The op that completes the column, if `decode` leaves work for a later op to take over."""
        return None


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

    def single_values(self, reader: str) -> Spans:
        """Each row's one bytes value. Rows with more or none are rejected."""

        def describe(row: int) -> str:
            if self.counts[row] <= 0:
                return self.missing(row, "use sl.VarLen('bytes')")
            return (
                f"has {self.counts[row]:,} values, but {reader} reads one. Use sl.VarLen('bytes')."
            )

        self.reject(np.flatnonzero(self.counts != 1), describe)
        return self.spans()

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
            return f"has no values. {remedy[0].upper()}{remedy[1:]}."
        start, stop = self.records.starts[row], self.records.stops[row]
        keys = sorted(protos.lists_of(self.records.data[start:stop].tobytes()) or ())
        if close := difflib.get_close_matches(self.key, keys, 1, 0.75):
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


class _Wanted(NamedTuple):
    name: str
    feature: Feature
    key: str
    kind: int
    width: int | None
    verbatim: bool


class Parse(Op):
    def __init__(self, features: Mapping[str, Feature]) -> None:
        self._features = features
        self._wanted = [
            _Wanted(name, f, name if f.key is None else f.key, f.kind, f.width, f.verbatim)
            for name, f in features.items()
        ]
        self._widths = np.array([wanted.width or 0 for wanted in self._wanted], np.int32)
        self._varying = [n for n, wanted in enumerate(self._wanted) if wanted.width is None]
        # Single numbers go side by side, in the order of a packed row, which so takes one copy.
        scalars = [w for w in self._wanted if w.width == 1 and w.kind != BYTES]
        self._fields = {name: f"f{n}" for n, name in enumerate(sorted(w.name for w in scalars))}
        kinds = {wanted.name: KIND_DTYPES[wanted.kind] for wanted in scalars}
        self._scalars = np.dtype([(field, kinds[name]) for name, field in self._fields.items()])

    @property
    def label(self) -> str:
        return "parse"

    def apply(self, chunk: Chunk, stage: int) -> Chunk:
        records, rows = chunk.columns[RECORD], len(chunk)
        assert isinstance(records, Spans)
        scalars = np.empty(rows, self._scalars)
        values, requests = [], []
        for name, _, key, kind, width, _ in self._wanted:
            field = self._fields.get(name)
            values.append(scalars[field] if field else _room(kind, rows, width or 0))
            requests.append((key.encode(), kind, width or 0, values[-1]))
        counts = _parse(records, requests)
        offsets = self._read_varying(records, counts, values)
        odd = counts != self._widths
        odd[:, self._varying] = False
        regular = not odd.any()
        miscast = counts.min(initial=0) < _UNSET
        columns: dict[str, Column] = {}
        for n, (name, feature, key, kind, _, verbatim) in enumerate(self._wanted):
            if verbatim and regular:
                columns[name] = values[n]
                continue
            flat = values[n].reshape((-1, 2) if kind == BYTES else -1)
            lists = Lists(
                chunk, records, key, kind, counts[:, n], flat, offsets.get(n), self._features
            )
            if miscast:
                lists.check_kinds()
            columns[name] = feature.decode(lists)
        return Chunk(columns, chunk.origins, chunk.records)

    def _read_varying(self, records: Spans, counts: Array, values: list[Array]) -> dict[int, Ints]:
        """Lists that vary in length have only been counted. Now there is room to read them."""
        offsets, requests = {}, []
        for n in self._varying:
            _, _, key, kind, _, _ = self._wanted[n]
            offsets[n] = offsets_of(np.maximum(counts[:, n], 0))
            values[n] = _room(kind, offsets[n][-1], 1)
            requests.append((key.encode(), kind, offsets[n], values[n]))
        if requests:
            counts[:, self._varying] = _parse(records, requests)
        return offsets


def _parse(records: Spans, requests: list[Any]) -> Array:
    counts = np.empty((len(records), len(requests)), np.int32)
    _core.parse_examples(records.data, records.starts, records.stops, requests, counts)
    return counts


def _room(kind: int, rows: int, width: int) -> Array:
    if kind == BYTES:
        return np.zeros((rows, width, 2), np.int64)  # so that a value never written is a valid span
    return np.empty((rows, width), KIND_DTYPES[kind])
