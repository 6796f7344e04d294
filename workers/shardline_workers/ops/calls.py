"""The ops that call users' functions, on rows or on columns.

They run on one range at a time, with the generators seeded for it. Seeding costs too much to do for
each row, and a range is the same whichever task, rank or run it falls to.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, pairwise
from operator import itemgetter
from time import perf_counter
from typing import NamedTuple

import numpy as np

from shardline_loader.columns import Column, Ints
from shardline_loader.seeds import derive

from ..chunk import Chunk, Records
from . import generators
from .base import Op
from .functions import Batched, Call, RowFunction, as_dict, blame
from .outputs import Outputs
from .stacking import Stacker, column_names
from .views import Row, Views, holds_arrays, shown


class _Rows(NamedTuple):
    origins: list[int]
    rows: list[Row]


@dataclass(frozen=True)
class _Call(Op):
    outputs: Outputs
    final: bool  # no transform follows

    def _stacker(self, label: str, name: str, origins: Ints, records: Records) -> Stacker:
        return Stacker(label, name, self.outputs.get(name), self.final, origins, records)


@dataclass(frozen=True)
class RowCalls(_Call):
    """Consecutive row functions, by label. What passes between them need not fit in a column."""

    functions: dict[str, RowFunction]
    any_size: frozenset[str]  # the columns of images that an op is about to give one size

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        records, views = chunk.records, Views()
        given, done = _Rows(chunk.origins.tolist(), views.rows(chunk.columns)), _Rows([], [])
        with generators.preserved():
            for start, stop, key in _ranges(chunk, stage):
                part = _Rows(given.origins[start:stop], given.rows[start:stop])
                for step, (label, function) in enumerate(self.functions.items()):
                    part = self._run(label, function._bound(key, step), part, records, views)
                done.origins.extend(part.origins)
                done.rows.extend(part.rows)
        records.clear_crumb()
        origins = np.array(done.origins, np.int64)
        rows, label, columns = done.rows, " or ".join(self.functions), {}
        for name in column_names(label, rows, origins, records) if rows else ():
            stacker = self._stacker(label, name, origins, records)
            values = list(map(itemgetter(name), rows))
            columns[name] = (
                stacker.of_images(values, views)
                if name in self.any_size
                else stacker.of_rows(values, views)
            )
        return Chunk(columns, origins, records)

    def _run(self, label: str, call: Call, given: _Rows, records: Records, views: Views) -> _Rows:
        began, rows_from = perf_counter(), self.functions[label]._rows
        # This is `records.leave_crumb`, without a method's cost for each row.
        at_record, (shards, numbers, offsets) = records.breadcrumb.at_record, records.whereabouts
        origins: list[int] = []
        rows: list[Row] = []
        for origin, row in zip(*given, strict=True):
            at_record(shards[origin], numbers[origin], offsets[origin])
            try:
                for result in rows_from(call, row, views):
                    origins.append(origin)
                    rows.append(result)
            except Exception as error:
                blame(label, error, records, [origin])
        records.spend(label, perf_counter() - began)
        if records.faults:
            good = [origin not in records.faults for origin in origins]
            return _Rows(list(compress(origins, good)), list(compress(rows, good)))
        return _Rows(origins, rows)


@dataclass(frozen=True)
class ColumnCall(_Call):
    """One Batched function."""

    label: str
    function: Batched

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        records, results, parts = chunk.records, [], []
        with generators.preserved():
            for start, stop, key in _ranges(chunk, stage):
                part = chunk.take(np.arange(start, stop))
                records.leave_crumb(part.origins[0])
                if (result := self._call(part, key)) is not None:
                    results.append(result)
                    parts.append(part.origins)
        records.clear_crumb()
        if not results:
            return Chunk({}, chunk.origins[:0], records)
        origins, firsts, columns = np.concatenate(parts), np.array([p[0] for p in parts]), {}
        for name in column_names(self.label, results, firsts, records):
            stacker = self._stacker(self.label, name, origins, records)
            columns[name] = stacker.of_parts([result[name] for result in results])
        return Chunk(columns, origins, records)

    def _call(self, part: Chunk, key: int) -> dict[str, Column] | None:
        origins, records = part.origins, part.records
        given = {name: shown(column) for name, column in part.columns.items()}
        # A column that comes back as the very same object keeps its container.
        passed = {id(given[n]): c for n, c in part.columns.items() if holds_arrays(given[n])}
        try:
            result = as_dict(self.function._bound(key)(dict(given)))
        except Exception as error:
            what = f" on the {len(origins):,} rows from {records.place(origins[0])}"
            blame(self.label, error, records, origins.tolist(), what)
            return None
        return {
            name: passed[id(value)]
            if id(value) in passed
            else self._stacker(self.label, name, origins, records).of_column(value)
            for name, value in result.items()
        }


def _ranges(chunk: Chunk, stage: int) -> Iterator[tuple[int, int, int]]:
    """Each range's first row, last row plus one, and key, with the global generators seeded."""
    records = chunk.records
    ranges = records.range_of[chunk.origins]
    bounds = [0, *(np.flatnonzero(np.diff(ranges)) + 1).tolist(), len(chunk)]
    for start, stop in pairwise(bounds):
        shard, record, *_ = records.ranges[ranges[start]].tolist()
        key = derive(records.key, shard, record, stage)
        generators.seed_globals(key)
        yield start, stop, key
