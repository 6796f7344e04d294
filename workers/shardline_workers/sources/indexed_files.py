"""The base class for formats whose records vary in size and lie end to end: TFRecord and tar.

To cut a shard into *ranges* of consecutive records, it needs the records' sizes. They come from a
stored or cached index, or else from a scan of the shard's headers. A final size of 0 stands for a
record that the end of the file truncates.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from msgspec.structs import replace

from shardline_loader.data import Array, Ints
from shardline_loader.errors import CorruptRecord, Error, place, printable
from shardline_loader.shards import Cut, Manifest, Shard, must_stream
from shardline_loader.tasks import Read, Settings

from ..chunk import Chunk
from ..storage import Decompressed
from . import checkpoints, index, index_cache
from .base import Workspace, range_sizes
from .byte_ranges import fetch, prefetch, prepare
from .file_source import ShardFiles
from .reports import Indexed
from .stored import Absent, UnusableIndex, checkpoints_path, existing, stored_path

_LARGEST_RECORD = 2**31 - 1  # an index must work with any max_record_bytes


@dataclass(frozen=True)
class IndexedFiles(ShardFiles):
    """Reads shards through indexes and checkpoints. Subclasses find the records in the bytes.

    In the methods that they supply, `limit` is `max_record_bytes`.
    """

    # Whether an uncompressed shard has bytes even without records, such as an end marker.
    _has_trailer: ClassVar[bool] = False

    def manifest_of(self, shards: list[Shard]) -> Manifest:
        indexes = [(shard, stored_path(shard)) for shard in shards if shard.remote]
        stored = {s: checkpoints_path(s) for s in shards if s.takes_checkpoints}
        found = existing([*(path for _, path in indexes), *stored.values()])
        unindexed = sum(shard.size for shard, path in indexes if path not in found)
        shards = [replace(s, checkpoints=stored.get(s) in found) for s in shards]
        streamed = unindexed > 0 or must_stream(shards)
        return Manifest(shards, streamed, bool(indexes) and not streamed, unindexed)

    def ranges(
        self, shard: Shard, cut: Cut, settings: Settings, progress: Callable[[int], None]
    ) -> tuple[Array, Array]:
        def walked() -> Iterator[Array]:
            for sizes, done in self._record_sizes(shard, settings.max_record_bytes):
                progress(done)
                yield sizes

        def ranges_of(blocks: Iterable[Array]) -> tuple[Array, Array]:
            counts, sizes = range_sizes(blocks, cut)
            records, offset = int(counts.sum()), int(sizes.sum())
            if not len(sizes) or sizes[-1]:
                self._check_count(shard, records, offset)
            elif settings.strict:
                raise self._cut_short(shard, records - 1, offset)
            return counts, sizes

        try:
            return ranges_of(index.load_stored(shard, self._has_trailer))
        except UnusableIndex as error:
            # Scanning a remote shard instead would download all of it, which the user did not ask
            # for.
            if shard.remote and not isinstance(error, Absent):
                raise Error(
                    f"{printable(stored_path(shard))} is damaged, or of a later format. "
                    "Run `shardline index` on the shards again."
                ) from None
        path = index_cache.cache_path(shard, settings.index_cache)
        if path is None:
            return ranges_of(walked())
        with suppress(UnusableIndex):
            return ranges_of(index.load(path, shard, self._has_trailer))
        return ranges_of(index.cache_while_reading(path, shard, walked()))

    def prepare(self, shard: Shard, settings: Settings, progress: Callable[[int], None]) -> None:
        prepare(shard, settings, progress, partial(self._blocks, limit=settings.max_record_bytes))

    def prefetch(self, task: Read) -> None:
        prefetch(task)

    def read(self, task: Read, workspace: Workspace) -> tuple[Chunk, bool]:
        limit = workspace.settings.max_record_bytes
        ranges, data, ended = fetch(task, workspace, partial(self._blocks, limit=limit))
        return self._chunk(task, ranges, data, limit), ended

    def store_index(self, file: Shard, progress: Callable[[int], None], force: bool) -> Indexed:
        def result(built: bool) -> Indexed:
            own = checkpoints_path(file) if file.takes_checkpoints else None
            return Indexed(file.path, stored_path(file), built, checkpoints=own)

        def walked() -> Iterator[Array]:
            before = 0
            for sizes, done in (
                checkpoints.storing(file, partial(self._blocks, limit=_LARGEST_RECORD))
                if file.takes_checkpoints
                else self._record_sizes(file, _LARGEST_RECORD)
            ):
                progress(done - before)
                before = done
                yield sizes

        if not force:
            with suppress(UnusableIndex):
                if file.takes_checkpoints:
                    checkpoints.check_stored(file)
                found = result(built=False)
                for _ in _counted(index.load_stored(file, self._has_trailer), found):
                    pass
                progress(file.size)
                return found
        index.store(file, _counted(walked(), found := result(built=True)))
        return found

    def _record_sizes(self, shard: Shard, limit: int) -> Iterator[tuple[Ints, int]]:
        """Yield blocks of record sizes, each with the number of file bytes covered so far."""
        if shard.compression == "none" and not shard.remote:
            return self._local_sizes(shard, limit)
        contents = Decompressed(shard)
        return ((sizes, contents.bytes_read) for _, sizes in self._blocks(shard, contents, limit))

    @abstractmethod
    def _local_sizes(self, shard: Shard, limit: int) -> Iterator[tuple[Ints, int]]:
        """`_record_sizes` for a local uncompressed file, where it can seek past large records."""

    @abstractmethod
    def _blocks(
        self, shard: Shard, contents: Decompressed, limit: int
    ) -> Iterator[tuple[memoryview, Ints]]:
        """Yield the shard as blocks of whole records, each with its records' sizes."""

    @abstractmethod
    def _chunk(self, task: Read, ranges: Array, data: Array, limit: int) -> Chunk:
        """Find and check the records of ranges that lie end to end in `data`."""

    @abstractmethod
    def _cut_short(self, shard: Shard, record: int, offset: int) -> CorruptRecord:
        """The error for a shard that is truncated at this record."""

    def _check_count(self, shard: Shard, records: int, offset: int) -> None:
        """Raise if a shard that ends at `offset` should have another number of records."""


def moved_records(shard: Shard, record: int, offset: int) -> CorruptRecord:
    """The error for a range whose records are no longer where the index says they are."""
    return CorruptRecord(
        f"{place(shard.path, record, offset)}: the records are not where the index has them. "
        "The file was changed in place: touch it, to have it indexed again, or run "
        "`shardline index --force` if its index is stored with it.",
        shard.path,
        offset,
    )


def _counted(blocks: Iterable[Array], found: Indexed) -> Iterator[Array]:
    """Yield each block of record sizes, and count its records in `found`."""
    for sizes in blocks:
        found.records += int(np.count_nonzero(sizes))
        found.cut_short = not sizes.all()
        yield sizes
