"""Reads a dataset in the calling process, for its `head()`, `len()`, indexing and iteration."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from shardline_loader.plan import Purpose, derive
from shardline_loader.shards import (
    Cut,
    Manifest,
    RangeTable,
    Shard,
    kept_before,
    kept_in,
    narrowed,
    require_cheap_count,
)
from shardline_loader.tasks import Settings

from .chunk import Chunk
from .functions import Views
from .pipeline import Pipeline
from .sources import chunks, narrowed_here, range_chunks, shard_table

_KEY = derive(0, Purpose.RECORD, 0)  # random ops behave as with seed 0 in epoch 0
_WINDOWS_AT_ONCE = 8


def _start(shard: Shard) -> tuple[bytes, int]:
    """Identifies a shard, whatever its subset."""
    return shard.location, shard.first_record


class Browser:
    """Lists and counts the files once, and keeps the result."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._given = pipeline
        self._tables: dict[tuple[bytes, int], RangeTable] = {}  # of whole shards

    @cached_property
    def pipeline(self) -> Pipeline:
        """With its features inferred, if none were given."""
        pipeline = self._given
        if not pipeline.needs_inference:
            return pipeline
        return pipeline.with_inferred(pipeline.inferred(pipeline.source.manifest()))

    @cached_property
    def _manifest(self) -> Manifest:
        return narrowed(self._given.manifest(), self._given.choices, self._count)

    @cached_property
    def length(self) -> int:
        """The number of records."""
        shards = self._manifest.shards
        if any(shard.records is None for shard in shards):
            require_cheap_count(self._manifest.unindexed_bytes)
        return sum(map(kept_in, shards, self._count(shards)))

    def rows(self) -> Iterator[dict[str, Any]]:
        """All rows in file order, from the files as they are now."""
        source = self._given.source
        manifest = narrowed_here(source, self._given.manifest(), self._given.choices)
        for number, shard in enumerate(manifest.shards):
            if shard.subset:
                table = shard_table(source, shard, manifest.cut(0), Settings())
                yield from self._rows(self._chunks(shard, table, manifest.cut(0), number, _KEY))
            else:
                yield from self._rows(chunks(source, shard, number, _KEY, manifest.cut(0)))

    def row(self, record: int) -> dict[str, Any] | None:
        """The row of one record, or None if there is no such record."""
        (shard,) = narrowed(self._manifest, [slice(record, record + 1 or None)], self._count).shards
        table = replace(whole := self._table(shard), rows=kept_before(shard.subset, whole.records))
        number = list(map(_start, self._manifest.shards)).index(_start(shard))
        # A function's draws start anew for each call, so they would be the same for each record.
        key = derive(_KEY, record % 2**64) if self._given.draws_by_range else _KEY
        return next(self._rows(self._chunks(shard, table, Cut(), number, key)), None)

    def _table(self, shard: Shard) -> RangeTable:
        if (start := _start(shard)) not in self._tables:
            self._tables[start] = shard_table(self._given.source, shard, Cut(), Settings())
        return self._tables[start]

    def _count(self, shards: list[Shard]) -> list[int]:
        return [
            int(self._table(shard).records[-1]) if shard.records is None else shard.records
            for shard in shards
        ]

    def _chunks(
        self, shard: Shard, table: RangeTable, cut: Cut, number: int, key: int
    ) -> Iterator[Chunk]:
        source, ids = self._given.source, table.with_rows()
        return range_chunks(source, shard, table, ids, cut, Settings(), number, key)

    def _rows(self, chunks: Iterator[Chunk]) -> Iterator[dict[str, Any]]:
        for chunk in chunks:
            for part in self._processed(chunk.in_subset()):
                good, fault = part.until_fault()
                yield from Views().rows(good.columns) if len(good) else ()
                if fault:
                    raise fault

    def _processed(self, chunk: Chunk) -> Iterator[Chunk]:
        """An episode's windows are decoded a few at a time, if no function draws through them."""
        pipeline = self.pipeline
        if not pipeline.has_windows or pipeline.after_maker not in pipeline.late_starts():
            yield pipeline.process(chunk)
            return
        chunk = pipeline.process(chunk, stop=pipeline.after_maker)
        for start in range(0, max(1, len(chunk)), _WINDOWS_AT_ONCE):
            rows = np.arange(start, min(len(chunk), start + _WINDOWS_AT_ONCE))
            yield pipeline.process(chunk.take(rows), pipeline.after_maker)
