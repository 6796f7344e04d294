"""The pipeline stages that call users' functions, on single rows or on whole columns.

Functions run on one *range* at a time (a run of consecutive records in a shard), with the random
generators seeded for that range. Seeding every row would be too slow, and ranges are the same in
every task, rank and run, so the draws are reproducible. AfterShuffle functions have no such
neighbours, and are seeded for each row. A Batched function that draws nothing gets several ranges
in one call.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import compress, pairwise
from operator import itemgetter
from time import perf_counter
from typing import NamedTuple, TypeAlias

import numpy as np

from shardline_loader.data import Column, Ints, Marked, Spans, nbytes
from shardline_loader.plan import derive

from ..chunk import Chunk, Op, Records
from . import global_rngs, padding
from .carried_rngs import CarriedGenerators
from .outputs import Outputs
from .stacking import Stacker, column_names
from .views import Row, Views, as_plain, holds_arrays
from .wrappers import AfterShuffle, Batched, Call, RowFunction, as_dict, fail_records

# Seeds the generators for the call that starts at this row, and returns its random key.
_Seed: TypeAlias = Callable[[int], int]

# If a later stage ends the task early, the functions before it must run again on the ranges that it
# leaves out. So it does that only to save the worker's memory.
_LATER_STAGE_BYTES = 512 * 2**20


class _Rows(NamedTuple):
    numbers: Sequence[int]  # for each row, the index of the input row that it came from
    rows: list[Row]


class _Columns(NamedTuple):
    columns: dict[str, Column]
    sources: dict[str, str]  # each column's input name, if it was passed through


@dataclass(frozen=True)
class FunctionCall(Op):
    """The base of the stages that call functions. Seeds the generators and tracks padding."""

    outputs: Outputs
    final: bool  # whether this is the last transform
    marks_padding: bool  # whether an op or `outputs=` follows, and needs the padding marked
    carried: CarriedGenerators

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        # With workers=0 the trainer may replace a generator between two epochs, or two loaders.
        # Each loader then has its own crash marker, which tells them apart.
        if not self.carried.start(len(chunk), (chunk.records.key, chunk.records.crash_marker)):
            return self._seeded(chunk, stage)
        # If a function creates a generator during this chunk, the chunk is run again with that one
        # seeded too. Functions may change arrays in place, so the second run needs a copy.
        columns = {n: c if isinstance(c, Spans) else deepcopy(c) for n, c in chunk.columns.items()}
        faults = dict(chunk.records.faults)
        result = self._seeded(chunk, stage)
        if not self.carried.found_more():
            return result
        chunk.records.faults = faults
        return self._seeded(chunk.replaced(columns), stage)

    def _seeded(self, chunk: Chunk, stage: int) -> Chunk:
        snapshots = padding.snapshots_of(chunk.columns) if self.marks_padding else {}
        plain: dict[str, Column] = {
            n: c.rows for n, c in chunk.columns.items() if isinstance(c, Marked)
        }
        with global_rngs.preserved(), self.carried.seeding() as seed:
            seeder = (_by_row if self.after_shuffle else _by_range)(chunk, stage, seed)
            result = self._called(chunk.replaced(plain), seeder, snapshots)
        chunk.records.max_bytes = max(chunk.records.max_bytes, _LATER_STAGE_BYTES)
        return result

    @property
    def after_shuffle(self) -> bool:
        """Whether the functions are AfterShuffle."""
        return False

    @abstractmethod
    def _called(self, chunk: Chunk, seed: _Seed, snapshots: dict[str, padding.Snapshot]) -> Chunk:
        """Call the functions on each range. `snapshots` has the input padding to track."""

    def _stacker(self, label: str, name: str, origins: Ints, records: Records) -> Stacker:
        return Stacker(label, name, self.outputs.get(name), self.final, origins, records)


@dataclass(frozen=True)
class RowCalls(FunctionCall):
    """Calls consecutive row functions, which `functions` has by label.

    Rows stay dicts from one function to the next, so they may hold values that no column could.
    """

    functions: dict[str, RowFunction]
    any_size: frozenset[str]  # image columns whose sizes may vary, since a later op fixes the size

    @property
    def after_shuffle(self) -> bool:
        return isinstance(next(iter(self.functions.values())), AfterShuffle)

    def _called(self, chunk: Chunk, seed: _Seed, snapshots: dict[str, padding.Snapshot]) -> Chunk:
        records, views, origin_of = chunk.records, Views(snapshots), chunk.origins.tolist()
        given = views.rows(chunk.columns)
        kept: list[int] = []
        rows: list[Row] = []
        size = 0
        calls = np.arange(len(chunk)) if self.after_shuffle else records.range_of[chunk.origins]
        for start, stop in _spans(calls):
            if _is_full(chunk, start, size):
                break
            part, key = _Rows(range(start, stop), given[start:stop]), seed(start)
            for step, (label, function) in enumerate(self.functions.items()):
                part = self._run(label, function._bound(key, step), part, origin_of, records, views)
            kept += part.numbers
            rows += part.rows
            size += len(part.rows) and len(part.rows) * sum(map(_size, part.rows[0].values()))
        records.peak_bytes = max(records.peak_bytes, size)
        records.clear_mark()
        numbers = np.array(kept, np.int64)
        origins = chunk.origins[numbers]
        label, columns = " or ".join(self.functions), {}
        for name in column_names(label, rows, origins, records) if rows else ():
            stacker = self._stacker(label, name, origins, records)
            values = list(map(itemgetter(name), rows))
            columns[name] = (
                stacker.of_images(values, views)
                if name in self.any_size
                else stacker.of_rows(values, views)
            )
            if snapshots:
                sources = [views.name(value, name) for value in values]
                columns[name] = padding.marked(
                    columns[name], sources, numbers, snapshots, chunk.columns
                )
        return Chunk(columns, origins, records)

    def _run(
        self,
        label: str,
        call: Call,
        given: _Rows,
        origin_of: list[int],
        records: Records,
        views: Views,
    ) -> _Rows:
        """Call one function on the rows of one range, and drop the rows of bad records."""
        began, rows_from = perf_counter(), self.functions[label]._rows
        # `records.mark_record`, inlined to save a method call for each row.
        at_record, (shards, numbers, offsets) = records.crash_marker.at_record, records.locations
        kept: list[int] = []
        rows: list[Row] = []
        for number, row in zip(*given, strict=True):
            origin = origin_of[number]
            at_record(shards[origin], numbers[origin], offsets[origin])
            try:
                for result in rows_from(call, row, views):
                    kept.append(number)
                    rows.append(result)
            except Exception as error:
                fail_records(label, error, records, [origin])
        records.add_time(label, perf_counter() - began)
        if records.faults:
            good = [origin_of[number] not in records.faults for number in kept]
            return _Rows(list(compress(kept, good)), list(compress(rows, good)))
        return _Rows(kept, rows)


@dataclass(frozen=True)
class ColumnCall(FunctionCall):
    """Calls one Batched function on the columns of each range, or of several."""

    label: str
    function: Batched

    def _called(self, chunk: Chunk, seed: _Seed, snapshots: dict[str, padding.Snapshot]) -> Chunk:
        records, results, parts = chunk.records, [], []
        sources: dict[str, list[str]] = defaultdict(list)
        size = 0
        for start, stop in _spans(records.call_of[chunk.origins]):
            if _is_full(chunk, start, size):
                break
            for rows, called in self._calls(chunk, np.arange(start, stop), seed):
                results.append(called.columns)
                size += sum(map(nbytes, called.columns.values()))
                parts.append(rows)
                for name, source in called.sources.items() if snapshots else ():
                    sources[name] += [source] * len(rows)
        records.peak_bytes = max(records.peak_bytes, size)
        records.clear_mark()
        if not results:
            return Chunk({}, chunk.origins[:0], records)
        numbers, firsts = np.concatenate(parts), chunk.origins[[part[0] for part in parts]]
        origins, columns = chunk.origins[numbers], {}
        for name in column_names(self.label, results, firsts, records):
            stacker = self._stacker(self.label, name, origins, records)
            column = stacker.of_parts([result[name] for result in results])
            columns[name] = padding.marked(column, sources[name], numbers, snapshots, chunk.columns)
        return Chunk(columns, origins, records)

    def _calls(self, chunk: Chunk, rows: Ints, seed: _Seed) -> Iterator[tuple[Ints, _Columns]]:
        """The results for these rows: for their first range, and then for all the others at once.

        Draws are keyed by range, and an exception should cost only its range's records. So if the
        first call draws, each range gets its own. The same holds if the long call draws or raises,
        which is then discarded. Nothing is remembered, or the calls would depend on the worker.
        """
        records = chunk.records
        first, *others = (rows[a:b] for a, b in _spans(records.range_of[chunk.origins[rows]]))
        may_merge = len(others) > 1 and not self.function._wants_rng
        called, drew = self._watched_call(chunk, first, seed, may_merge)
        if called:
            yield first, called
        if may_merge and not drew:
            rest, faults = rows[len(first) :], dict(records.faults)
            called, drew = self._watched_call(chunk, rest, seed, True)
            if called and not drew:
                yield rest, called
                return
            records.faults = faults
        for own in others:
            if called := self._call(chunk.take(own), seed(own[0])):
                yield own, called

    def _watched_call(
        self, chunk: Chunk, rows: Ints, seed: _Seed, watch: bool
    ) -> tuple[_Columns | None, bool]:
        """A call's result and, if it is watched, whether it used a random generator."""
        key = seed(rows[0])
        states = self.carried.states() if watch else None
        called = self._call(chunk.take(rows), key)
        return called, watch and self.carried.states() != states

    def _call(self, part: Chunk, key: int) -> _Columns | None:
        """Call the function once. If it raises, fail all the records and return None."""
        origins, records = part.origins, part.records
        records.mark_record(origins[0])
        given = {name: as_plain(column) for name, column in part.columns.items()}
        # A column that is returned as the same object stays ragged, padded or an object array.
        passed = {id(given[n]): c for n, c in part.columns.items() if holds_arrays(given[n])}
        try:
            result = as_dict(self.function._bound(key)(dict(given)))
        except Exception as error:
            what = f" on the {len(origins):,} rows from {records.place(origins[0])}"
            fail_records(self.label, error, records, origins.tolist(), what)
            return None
        columns = {
            name: passed[id(value)]
            if id(value) in passed
            else self._stacker(self.label, name, origins, records).of_column(value)
            for name, value in result.items()
        }
        names = {id(value): name for name, value in given.items()}
        return _Columns(columns, {name: names.get(id(v), name) for name, v in result.items()})


def _spans(numbers: Ints) -> Iterator[tuple[int, int]]:
    """The start and stop of each run of equal numbers."""
    return pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)])


def _by_range(chunk: Chunk, stage: int, seed_carried: Callable[..., None]) -> _Seed:
    records = chunk.records

    def seed(row: int) -> int:
        shard, record, *_ = records.ranges[records.range_of[chunk.origins[row]]].tolist()
        key = derive(records.key, shard, record, stage)
        global_rngs.seed_globals(key)
        seed_carried(records.key, shard, record)
        return key

    return seed


def _by_row(chunk: Chunk, stage: int, seed_carried: Callable[..., None]) -> _Seed:
    # Carried generators that the user seeded alike must draw alike, in whichever stage they are.
    keys: list[int] = chunk.keys(stage).tolist()
    shared = chunk.keys(0).tolist()

    def seed(row: int) -> int:
        global_rngs.seed_globals(keys[row])
        seed_carried(shared[row])
        return keys[row]

    return seed


def _is_full(chunk: Chunk, row: int, size: int) -> bool:
    """Whether results of `size` bytes end the task before this row, where a call must start."""
    records = chunk.records
    if size <= records.max_bytes:
        return False
    before, call = records.call_of[chunk.origins[row - 1 : row + 1]].tolist()
    if before != call:
        first = call if records.stops is None else int(records.stops[call - 1])
        records.covered = min(records.covered, first)
    return bool(before != call)


def _size(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    return len(value) if isinstance(value, bytes | str) else 0
