"""Reads parts of compressed shards, each from the checkpoint at or before its start.

A *span* is the inflated bytes from one checkpoint to the next. Whole spans are inflated, and each
is checked against its CRC, so a changed file or a wrong checkpoint can't give wrong bytes. A *run*
is consecutive spans, which take one read. Where a task stops within a span, the *rest* of that is
kept for the task that goes on from there.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from shardline_loader.data import Array
from shardline_loader.errors import CorruptRecord, printable
from shardline_loader.shards import Shard
from shardline_workers.storage import (
    REMEDY,
    Entry,
    ShardFile,
    inflate_into,
    map_concurrently,
    span_crc,
    storage_of,
)

from ..stored import UnusableIndex
from .file_format import CheckpointFile
from .finding import Checkpoints, already_open, close
from .pages import KEPT, Part

Wanted: TypeAlias = Sequence[tuple[int, memoryview]]  # views to fill from these inflated offsets

# A span's last code may go on after the next checkpoint's start, and ISA-L looks a little ahead.
_OVERLAP_BYTES = 32


@dataclass
class _Run:
    """The spans from row `first` up to row `stop` of a batch's table."""

    batch: int
    table: Array
    first: int
    stop: int
    users: list[int]  # the numbers of the parts that need it
    entered: bool  # whether it is one span, of which the first part wants only the end or middle

    @property
    def rows(self) -> Array:
        return self.table[self.first : self.stop + 1]

    def stored(self, shard: Shard) -> Part:
        start, stop = self.table["start"][[self.first, self.stop]].tolist()
        return start, min(stop + _OVERLAP_BYTES, shard.size) - start


def _batches(file: CheckpointFile, offset: int, size: int) -> range:
    first, stop = bisect_right(file.bounds, offset) - 1, bisect_left(file.bounds, offset + size)
    if first < 0 or stop == len(file.bounds):
        raise UnusableIndex
    return range(first, stop)


def _runs(file: CheckpointFile, parts: Sequence[Part], tables: Mapping[int, Array]) -> list[_Run]:
    """The runs that hold these parts, in the batches of `tables`. Parts of one span share a run."""
    runs: list[_Run] = []
    for number in sorted(range(len(parts)), key=parts.__getitem__):
        offset, size = parts[number]
        for batch in filter(tables.__contains__, _batches(file, offset, size)):
            offsets = tables[batch]["offset"]
            first = max(0, int(offsets.searchsorted(offset, "right")) - 1)
            stop = min(len(offsets) - 1, int(offsets.searchsorted(offset + size)))
            # An entered span is its own run, so the next is the same whether or not it was kept.
            middle = first + bool(offsets[first] < offset)
            for start, end in (first, middle), (middle, stop):
                if runs and runs[-1].batch == batch and runs[-1].stop > start and start < end:
                    runs[-1].stop = max(runs[-1].stop, end)
                    runs[-1].users.append(number)
                elif start < end:
                    runs.append(_Run(batch, tables[batch], start, end, [number], start < middle))
    return runs


def _entry_parts(file: CheckpointFile, runs: Iterable[_Run]) -> list[Part]:
    return [file.entry_part(run.batch, run.table[run.first]) for run in runs]


def _request(shard: Shard, runs: Iterable[_Run]) -> None:
    for run in runs:
        storage_of(shard.path).prefetch(shard, *run.stored(shard))


def prefetch(shard: Shard, parts: Sequence[Part]) -> None:
    """Start the requests for these parts of a remote shard, as far as that takes no waiting."""
    if file := already_open(shard):
        with suppress(UnusableIndex):  # reading will meet it too
            kept = {b: file.kept_table(b) for part in parts for b in _batches(file, *part)}
            tables = {batch: table for batch, table in kept.items() if table is not None}
            # The task before will probably leave the rest of an entered span.
            runs = [run for run in _runs(file, parts, tables) if not run.entered]
            _request(shard, runs)
            unknown = file.table_parts(kept.keys() - tables.keys())
            file.pages.prefetch([*unknown, *_entry_parts(file, runs)])


def read_into(wanted: Sequence[tuple[Checkpoints, Wanted]]) -> None:
    """Fill the views, none of which is empty, with each shard's inflated bytes."""
    wanted = [(each, left) for each, own in wanted if (left := _from_rests(each.shard, own))]
    waits = len(wanted) > 1 and any(checkpoints.shard.remote for checkpoints, _ in wanted)
    found = map_concurrently(lambda item: _located(*item), wanted, waits)
    for (checkpoints, own), runs in zip(wanted, found, strict=True):
        try:
            _read_runs(checkpoints.shard, runs, own)
        except CorruptRecord:  # `shardline index --force` may have run since they were opened
            close(checkpoints.shard)
            _read_runs(checkpoints.shard, _located(checkpoints, own), own)


def _from_rests(shard: Shard, wanted: Wanted) -> Wanted:
    """Fill what the kept rests of spans can, and return what is still wanted."""
    left = []
    for offset, view in wanted:
        rest = KEPT.take((shard, offset)) or b""
        size = min(len(rest), len(view))
        view[:size] = rest[:size]
        _keep_rest(shard, offset + size, rest[size:])
        if size < len(view):
            left.append((offset + size, view[size:]))
    return left


def _keep_rest(shard: Shard, offset: int, rest: bytes | memoryview) -> None:
    if rest:
        KEPT.put((shard, offset), bytes(rest), len(rest))


def _read_runs(shard: Shard, runs: Sequence[tuple[_Run, Entry]], wanted: Wanted) -> None:
    extents = [run.stored(shard) for run, _ in runs]
    stored = [(at, np.empty(size, np.uint8).data) for at, size in extents]
    with ShardFile(shard) as file:
        file.read_into(stored)
    for (run, entry), (_, data) in zip(runs, stored, strict=True):
        _fill(shard, run, entry, data, [wanted[number] for number in run.users])


def _located(checkpoints: Checkpoints, wanted: Wanted) -> list[tuple[_Run, Entry]]:
    parts = [(offset, len(view)) for offset, view in wanted]
    return checkpoints.use(partial(_locate, checkpoints.shard, parts))


def _locate(shard: Shard, parts: Sequence[Part], file: CheckpointFile) -> list[tuple[_Run, Entry]]:
    tables = file.tables({batch for part in parts for batch in _batches(file, *part)})
    _request(shard, runs := _runs(file, parts, tables))
    return list(zip(runs, file.entries(_entry_parts(file, runs)), strict=True))


def _fill(shard: Shard, run: _Run, entry: Entry, stored: memoryview, wanted: Wanted) -> None:
    offsets, crcs = run.rows["offset"].tolist(), run.rows["crc"].tolist()
    start, stop = offsets[0], offsets[-1]
    direct = [(offset, len(view)) for offset, view in wanted] == [(start, stop - start)]
    out = wanted[0][1] if direct else np.empty(stop - start, np.uint8).data
    filled = inflate_into(shard, entry, stored, out)
    for (first, last), crc in zip(pairwise(offsets), crcs, strict=False):
        if last - start > filled or span_crc(first, out[first - start : last - start]) != crc:
            raise _mismatch(shard, first, last)
    for offset, view in () if direct else wanted:
        first, last = max(offset, start), min(offset + len(view), stop)
        view[first - offset : last - offset] = out[first - start : last - start]
    end = max(offset + len(view) for offset, view in wanted)
    _keep_rest(shard, end, out[end - start :])


def _mismatch(shard: Shard, start: int, stop: int) -> CorruptRecord:
    return CorruptRecord(
        f"{printable(shard.path)}: the {shard.compression} stream is damaged between inflated "
        f"bytes {start:,} and {stop:,}, which fail the CRC in its checkpoints. {REMEDY}. If it was "
        "changed on purpose, run `shardline index --force`.",
        shard.path,
        start,
    )
