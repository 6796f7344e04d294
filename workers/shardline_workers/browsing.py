"""Reads a dataset in the calling process, for its `head()`, `len()`, indexing and iteration."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from shardline_loader.plan import Purpose, derive
from shardline_loader.shards import Manifest, RangeTable, Shard, kept_before, kept_in, narrowed
from shardline_loader.tasks import Settings

from .chunk import Chunk
from .functions import Views
from .pipeline import Pipeline
from .sources import chunks, narrowed_here, range_chunks, shard_table

_KEY = derive(0, Purpose.RECORD, 0)  # random ops behave as with seed 0 in epoch 0


class Browser:
    """Lists and counts the files once, and keeps the result."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._given = pipeline
        self._tables: dict[bytes, RangeTable] = {}  # of whole shards, by location

    @cached_property
    def pipeline(self) -> Pipeline:
        """With its features inferred, if none were given."""
        pipeline = self._given
        if not pipeline.needs_inference:
            return pipeline
        return pipeline.with_inferred(pipeline.inferred(pipeline.source.manifest()))

    @cached_property
    def _manifest(self) -> Manifest:
        return self._listed()

    def _listed(self) -> Manifest:
        pipeline = self._given
        return narrowed_here(pipeline.source, pipeline.manifest(), pipeline.choices)

    @cached_property
    def length(self) -> int:
        """The number of records."""
        shards = self._manifest.shards
        return sum(map(kept_in, shards, self._count(shards)))

    def rows(self) -> Iterator[dict[str, Any]]:
        """All rows in file order, from the files as they are now."""
        manifest, source = self._listed(), self._given.source
        for number, shard in enumerate(manifest.shards):
            if shard.subset:
                table = shard_table(source, shard, manifest.cut(0), Settings())
                yield from self._rows(self._chunks(shard, table, manifest, number))
            else:
                yield from self._rows(chunks(source, shard, number, _KEY, manifest.cut(0)))

    def rows_of(self, record: int) -> list[dict[str, Any]] | None:
        """The rows of one record, or None if there is no such record."""
        part = narrowed(self._manifest, [slice(record, record + 1 or None)], self._count)
        (shard,) = part.shards
        table = self._table(shard)
        own = RangeTable(
            table.firsts, table.records, table.offsets, kept_before(shard.subset, table.records)
        )
        if not len(own.with_rows()):
            return None
        number = [each.location for each in self._manifest.shards].index(shard.location)
        return list(self._rows(self._chunks(shard, own, self._manifest, number)))

    def _table(self, shard: Shard) -> RangeTable:
        if shard.location not in self._tables:
            source, cut = self._given.source, self._manifest.cut(0)
            self._tables[shard.location] = shard_table(source, shard, cut, Settings())
        return self._tables[shard.location]

    def _count(self, shards: list[Shard]) -> list[int]:
        return [
            int(self._table(shard).records[-1]) if shard.records is None else shard.records
            for shard in shards
        ]

    def _chunks(
        self, shard: Shard, table: RangeTable, manifest: Manifest, number: int
    ) -> Iterator[Chunk]:
        source, ids, cut = self._given.source, table.with_rows(), manifest.cut(0)
        return range_chunks(source, shard, table, ids, cut, Settings(), number, _KEY)

    def _rows(self, chunks: Iterator[Chunk]) -> Iterator[dict[str, Any]]:
        for chunk in chunks:
            good, fault = self.pipeline.process(chunk.in_subset()).until_fault()
            yield from Views().rows(good.columns) if len(good) else ()
            if fault:
                raise fault
