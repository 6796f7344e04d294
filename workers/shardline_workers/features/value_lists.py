"""ValueLists: the parser's output for one key, which a feature spec decodes into a column.

Its methods also reject bad records, with messages that suggest a spec that would fit.
"""

import difflib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from shardline_loader.data import Array, Ints, Ragged, Spans, take
from shardline_loader.errors import SchemaError

from ..chunk import Chunk
from ..parsing import ABSENT, IN_STEPS, KIND_DTYPES, MALFORMED, UNSET, native_parser, protos

if TYPE_CHECKING:
    from .base import FeatureSpec


@dataclass
class ValueLists:
    """One key's values from every row of a chunk. Bytes values are (start, stop) pairs.

    If `stepwise`, the rows are the steps of a sequence, and `records` has each step's record. Sizes
    and errors are tracked by *origin*, the index of a row's record within the task.
    """

    chunk: Chunk
    records: Spans  # serialized
    name: str  # of the column
    key: str
    kind: int  # the type of list that the spec expects: BYTES, FLOAT or INT64
    # Each row's number of values, or a negative code: ABSENT (no such key), UNSET (no list),
    # MALFORMED, IN_STEPS (a feature list), or `UNSET - kind` for a list of another kind.
    counts: Array
    values: Array  # of all rows, end to end
    offsets: Ints | None  # each row's start in `values`; None if the spec has a fixed width
    siblings: Mapping[str, "FeatureSpec"]  # all columns' specs, this one included
    stepwise: bool = False
    hashes: Ints | None = None  # of the values, if the spec hashes them and that is already done
    _decoded: Counter[int] = field(default_factory=Counter)  # bytes, by origin
    _all_decoded: int = 0

    def spans(self) -> Spans:
        """The bytes values, as views of the records' data."""
        return native_parser.spans_in(self.records.data, self.values)

    def single_values(self, reader: str) -> Spans:
        """Each row's one bytes value. Rejects other counts, naming the spec `reader`."""

        def describe(row: int) -> str:
            unread = self.code("VarLen('bytes')")
            if self.counts[row] <= 0:
                return self.missing(row, f"use {unread}")
            several = f"has {self.counts[row]:,} values, but {reader} reads one. Use {unread}"
            if self.stepwise:
                return f"{several}."
            return f"{several}, or {self.code(repr(self.siblings[self.name]), True)}."

        self.reject(np.flatnonzero(self.counts != 1), describe)
        return self.spans()

    def integers_of(self, key: str) -> Ragged:
        """Parse another key's int64 list, once for each record that has rows here."""
        firsts = np.unique(self.chunk.origins, return_index=True)[1]
        return native_parser.integers(take(self.records, firsts), key)

    def reject(self, rows: Array, describe: Callable[[int], str]) -> None:
        """Mark these rows' records as bad.

        `describe(row)` continues the message "feature 'key' ...". It is not called for a record
        that is already bad.
        """
        faults, origins = self.chunk.records.faults, self.chunk.origins
        for row in rows.tolist():
            if origins[row] not in faults:
                step = row - np.searchsorted(origins, origins[row])
                where = f"at step {step:,} " if self.stepwise else ""
                self.chunk.fail(row, SchemaError, f"feature {self.key!r} {where}{describe(row)}")

    def reject_row(self, row: int, description: str) -> None:
        self.reject(np.array([row]), lambda _: description)

    def rows_of(self, values: Array) -> Array:
        """The rows that the values at these indices belong to."""
        if self.offsets is not None:
            return np.searchsorted(self.offsets, values, "right") - 1
        return values // max(1, len(self.values) // max(1, len(self.counts)))

    def bytes_left(self, row: int) -> int:
        """How many more bytes the row's record may decode to in this column."""
        limit = self.chunk.records.settings.max_record_bytes
        return max(0, limit - self._decoded[self.chunk.origins[row]])

    def try_reserve(self, row: int, size: int) -> bool:
        """Count `size` bytes against the record's limit, or reject the row and return False."""
        if size <= self.bytes_left(row):
            self._decoded[self.chunk.origins[row]] += size
            self._all_decoded += size
            self.chunk.records.reserve(self.key, self._all_decoded)
            return True
        limit = self.chunk.records.settings.max_record_bytes
        message = f"decodes to more than {limit:,} bytes. Raise Options(max_record_bytes=)."
        self.reject_row(row, message)
        return False

    def code(self, spec: str, stepwise: bool | None = None) -> str:
        """The code to suggest for this column, given a spec's repr with or without its key.

        The spec is wrapped in Steps if `stepwise`, which defaults to `self.stepwise`.
        """
        key = f"key={self.key!r})"
        spec = spec.replace(f", {key}", ")").replace(f"({key}", "()")
        if self.stepwise if stepwise is None else stepwise:
            spec = f"Steps(sl.{spec})"
        return f"sl.{spec}" if self.name == self.key else f"sl.{spec[:-1]}, {key}"

    def missing(self, row: int, remedy: str) -> str:
        """Describe a row whose key is empty or absent, and point out a likely typo."""
        if self.counts[row] != ABSENT:
            return f"has no values. {remedy[0].upper()}{remedy[1:]}."
        # For a mistyped key, the remedy would hide the mistake.
        otherwise = f"Only if other records do have it, {remedy}."
        start, stop = self.records.starts[row], self.records.stops[row]
        try:
            payload = self.records.data[start:stop].tobytes()
            keys = sorted({*(protos.lists_of(payload) or ()), *protos.steps_of(payload)})
        except SchemaError:
            return f"is missing; the record is too large to list its keys. Set key=. {otherwise}"
        if close := difflib.get_close_matches(self.key, keys, 1, 0.75):
            return f"is missing; the record has {close[0]!r}. Use key={close[0]!r}. {otherwise}"
        listed = ", ".join(map(repr, keys[:20])) + (", ..." if len(keys) > 20 else "")
        return f"is missing; the record has {listed or 'no features'}. Set key=. {otherwise}"

    def check_kinds(self) -> None:
        """Reject rows that are malformed, or have the key as another kind or as a feature list."""
        self.reject_malformed(np.flatnonzero(self.counts == MALFORMED), "Example")

        def describe(row: int) -> str:
            if self.counts[row] == IN_STEPS:
                return f"is a SequenceExample's feature list. Use {self.suggest_steps_spec(row)}."
            kind = UNSET - self.counts[row]
            return f"{self.other_kind(kind)} Use {self.suggest_spec(row, kind)}."

        self.reject(np.flatnonzero(self.counts < UNSET), describe)

    def reject_malformed(self, rows: Array, message: str) -> None:
        """Reject rows that are not a valid protobuf message of the type `message`."""
        text = f"it is not a valid {message}. Dataset.from_records gives records unparsed."
        for row in rows.tolist():
            self.chunk.fail(row, SchemaError, text)

    def other_kind(self, kind: int) -> str:
        """Describe a list that is of this kind instead of the expected one."""
        return f"holds {KIND_DTYPES[kind]} values, not {KIND_DTYPES[self.kind]}."

    def suggest_spec(self, row: int, kind: int) -> str:
        """The code for a spec that would read the record's flat list, which is of this kind."""
        request = (self.key.encode(), kind, 0, native_parser.allocate(kind, 1, 0))
        counts = native_parser.parse(take(self.records, np.array([row])), [request])[0]
        varies = self.siblings[self.name]._width is None
        return self.code(_plain_spec(kind, counts[:0] if varies else counts), False)

    def suggest_steps_spec(self, row: int) -> str:
        """The code for a spec that would read the record's feature list."""
        _, steps = native_parser.find_steps(take(self.records, np.array([row])), self.key)
        kind = self.kind
        counts, _ = native_parser.parse_steps(steps, kind)
        if len(other_kinds := UNSET - counts[(counts < UNSET) & (counts > MALFORMED)]):
            kind = int(other_kinds[0])
            counts, _ = native_parser.parse_steps(steps, kind)
            if (counts < UNSET).any():
                return "Dataset.from_records, since its steps differ in kind"
        return self.code(_plain_spec(kind, counts), True)


def _plain_spec(kind: int, counts: Array) -> str:
    if not len(counts) or counts.min() != counts.max() or counts[0] < 1:
        return f"VarLen({KIND_DTYPES[kind]!r})"
    return f"Fixed({KIND_DTYPES[kind]!r}{f', ({counts[0]},)' if counts[0] > 1 else ''})"
