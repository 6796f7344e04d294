"""The pipeline stage that turns `KeyedRecords` into columns, through the same specs as Examples.

A spec reads one flat list from each record, so a key's levels of lists are flattened for it, and
Steps takes the outermost. A null is a bad record, unless the spec has a default to put there.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardline_loader.checks import holds
from shardline_loader.data import Array, Column, Ints, Picked, Ragged, Spans

from ..chunk import RECORD, Chunk, Op
from ..parsing import ABSENT, BYTES, FLOAT, ParsedKeys
from .base import FeatureSpec
from .fixed_varlen import TEXT, Fixed, VarLen
from .frames import all_frames
from .keyed import KeyedRecords, Level, Stored
from .parse import rejecting_colour
from .steps import Steps, by_record, dense, innermost
from .value_lists import ValueLists


class ParseKeyed(Op):
    """Replaces a chunk's KeyedRecords with one column for each feature. It is built as Parse is."""

    def __init__(
        self, features: Mapping[str, FeatureSpec], inferred: bool = False, sampled: bool = False
    ) -> None:
        self._features = {n: rejecting_colour(f) if sampled else f for n, f in features.items()}
        self._keys = {name: key_of(name, spec) for name, spec in features.items()}
        self._inferred = inferred

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        records, origins = chunk.columns[RECORD], chunk.origins
        assert isinstance(records, KeyedRecords)
        held, asked = records.keys(), dict.fromkeys(self._keys.values())
        others = [
            (key, origins if mask is None else origins[mask])
            for key, mask in held.items()
            if self._inferred and key not in asked
        ]
        chunk.records.parsed_keys = ParsedKeys([key for key in asked if key not in held], others)
        columns = {name: self._column(chunk, records, name) for name in self._features}
        return Chunk(columns, origins, chunk.records)

    def _column(self, chunk: Chunk, records: KeyedRecords, name: str) -> Column:
        spec, key = self._features[name], self._keys[name]
        stored = records.stored(key, numbers=spec._kind != BYTES)
        reading = _Reading(name, key, self._features, records.describe_null(key))
        return reading.column(spec, stored, chunk, np.arange(len(chunk)), stepwise=False)


def key_of(name: str, spec: FeatureSpec) -> str:
    """The key that a spec reads from KeyedRecords."""
    return name if spec.key is None else spec.key


@dataclass(frozen=True)
class _Reading:
    """Decodes one column. `rows` has the chunk's row for each row or step that is being read."""

    name: str
    key: str
    siblings: Mapping[str, FeatureSpec]
    describe_null: Callable[[int], str]

    def column(
        self, spec: FeatureSpec, stored: Stored, chunk: Chunk, rows: Ints, stepwise: bool
    ) -> Column:
        nothing = np.zeros(len(chunk), np.int64)
        records = Spans(np.empty(0, np.uint8), nothing, nothing)
        siblings = {self.name: spec} if stepwise else self.siblings
        lists = ValueLists(
            chunk, records, self.name, self.key, spec._kind, nothing, nothing, None, siblings
        )
        lists.stepwise = stepwise
        for row, problem in stored.problems.items():
            lists.reject_row(row, problem)
        if isinstance(spec, Steps):
            return self._steps(spec, stored, lists, rows)
        return spec._decode(self._filled(spec, _of_kind(stored, lists), lists, rows))

    def _steps(self, spec: Steps, stored: Stored, lists: ValueLists, rows: Ints) -> Column:
        if not stored.levels:
            single = lists.code(repr(spec.spec))
            held = np.arange(len(rows)) if stored.nulls is None else np.flatnonzero(~stored.nulls)
            lists.reject(held, lambda _: f"is no list, and so has no steps. Use {single}.")
            empty = Level(np.zeros(len(rows) + 1, np.int64), stored.nulls)
            stored = Stored(_no_values(spec._kind), levels=(empty,))
        outer, *inner = stored.levels
        if getattr(innermost(spec), "default", None) is None:
            self._reject_nulls(spec, outer.nulls, lists, rows)
        lengths = np.diff(outer.offsets)
        chunk, own = lists.chunk.items(lengths), Stored(stored.values, stored.nulls, tuple(inner))
        steps = self.column(spec.spec, own, chunk, np.repeat(rows, lengths), stepwise=True)
        return by_record(
            all_frames(steps, chunk) if isinstance(steps, Picked) else steps, outer.offsets
        )

    def _filled(
        self, spec: FeatureSpec, stored: Stored, lists: ValueLists, rows: Ints
    ) -> ValueLists:
        """The lists as the parser would give them, with defaults for null items."""
        values, levels, default = stored.values, stored.levels, getattr(spec, "default", None)
        offsets, missing = np.arange(len(rows) + 1), levels[0].nulls if levels else stored.nulls
        holed = np.zeros(len(rows), bool)
        for depth, level in enumerate(levels):
            if depth and level.nulls is not None:
                holed |= _any_in(level.nulls, offsets)
            _check_lengths(spec, levels, depth, offsets, lists)
            offsets = level.offsets[offsets]
        if levels and stored.nulls is not None:
            if default is None or isinstance(default, list):
                holed |= _any_in(stored.nulls, offsets)
            else:
                values = _with_default(values, stored.nulls, default, spec)
        if holed.any():
            remedy = f"Give a single default, as in {_with_a_default(spec, lists)}."
            lists.reject(np.flatnonzero(holed), lambda _: f"has a null in its list. {remedy}")
        # Where a record has one value at most, a VarLen's lengths show which have none.
        if default is None and (levels or not isinstance(spec, VarLen)):
            self._reject_nulls(spec, missing, lists, rows)
        if isinstance(values, Spans):
            lists.records = replace(lists.records, data=values.data)
            values = np.column_stack([values.starts, values.stops])
        counts = np.diff(offsets)
        if missing is not None:
            if not levels:
                values, offsets = values[~missing], np.append(0, np.cumsum(~missing))
            counts[missing] = ABSENT
        if (width := spec._width) is None:
            return replace(lists, counts=counts, values=values, offsets=offsets)
        return replace(lists, counts=counts, values=dense(lists, Ragged(values, offsets), width))

    def _reject_nulls(
        self, spec: FeatureSpec, nulls: Array | None, lists: ValueLists, rows: Ints
    ) -> None:
        if nulls is not None:
            remedy = f"To keep such records, give a default, as in {_with_a_default(spec, lists)}."
            describe = (lambda _: "is null") if lists.stepwise else self.describe_null
            lists.reject(np.flatnonzero(nulls), lambda row: f"{describe(rows[row])}. {remedy}")


def _no_values(kind: int, count: int = 0) -> Array | Spans:
    zeros = np.zeros(count, np.int64)
    return Spans(np.empty(0, np.uint8), zeros, zeros) if kind == BYTES else zeros


def _of_kind(stored: Stored, lists: ValueLists) -> Stored:
    """Reject all records if they have text for a spec of numbers, or numbers for any other."""
    if isinstance(values := stored.values, Spans) == (lists.kind == BYTES):
        return stored
    dtype = "bytes" if isinstance(values, Spans) else values.dtype.name
    fitting = lists.code(repr(VarLen(dtype) if stored.levels else Fixed(dtype)))
    lists.reject(np.arange(len(lists.counts)), lambda _: f"holds {dtype} values. Use {fitting}.")
    return stored._replace(values=_no_values(lists.kind, len(values)))


def _any_in(mask: Array, offsets: Ints) -> Array:
    """For each run of the mask between two offsets, whether it has a true."""
    return np.diff(np.append(0, np.cumsum(mask))[offsets]) > 0


def _check_lengths(
    spec: FeatureSpec, levels: tuple[Level, ...], depth: int, offsets: Ints, lists: ValueLists
) -> None:
    """Reject the records with an inner list whose length is not its axis's in the spec's shape."""
    shape = spec.shape if isinstance(spec, Fixed | VarLen) else ()
    if depth and len(shape) == len(levels) - isinstance(spec, VarLen):
        length = shape[depth - len(levels)]
        wrong = _any_in(np.diff(levels[depth].offsets) != length, offsets)
        lists.reject(
            np.flatnonzero(wrong),
            lambda _: f"has an inner list whose length is not {length:,}, as {spec!r} needs.",
        )


def _with_default(values: Array | Spans, nulls: Array, default: Any, spec: Any) -> Array | Spans:
    if not isinstance(values, Spans):
        own = values.dtype if holds(values.dtype.name, default) else spec.dtype
        return np.where(
            nulls, np.array(default, spec.dtype if spec._kind == FLOAT else own), values
        )
    encoded = default.encode(errors=spec.errors) if isinstance(default, str) else default
    data = np.concatenate([values.data, np.frombuffer(encoded, np.uint8)])
    starts = np.where(nulls, len(values.data), values.starts)
    return Spans(data, starts, np.where(nulls, len(data), values.stops))


def _with_a_default(spec: FeatureSpec, lists: ValueLists) -> str:
    """The code for a spec that has a default, and reads the same key."""

    def given(own: FeatureSpec) -> FeatureSpec:
        if isinstance(own, Steps):
            return replace(own, spec=given(own.spec))
        if isinstance(own, Fixed | VarLen):
            return replace(own, default="" if own.dtype in TEXT else 0)
        return Fixed("bytes", default=b"")

    return lists.code(repr(given(spec)))
