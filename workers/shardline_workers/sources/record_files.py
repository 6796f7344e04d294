"""The source of unparsed records that lists files, and hands each to the reader of its format.

A file's first bytes show whether it is TFRecord or ArrayRecord.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from shardline_loader.data import Array
from shardline_loader.errors import Refused, printable
from shardline_loader.shards import Cut, Manifest, Shard
from shardline_loader.tasks import Read, Settings

from ..chunk import Chunk
from ..storage import Content, FileInfo, describe_file, file_types
from .array_record import ArrayRecords
from .base import Workspace
from .file_source import ShardFiles
from .reports import Damage, Good, Indexed
from .tfrecord import TFRecords

_TFRECORD, _ARRAY_RECORD = TFRecords(()), ArrayRecords(())


@dataclass(frozen=True)
class RecordFiles(ShardFiles):
    """TFRecord or ArrayRecord files. Chunks have each payload in the column "record"."""

    def _identify(self, path: str) -> Shard:
        """Each look at a remote file costs requests, so only an unclear one gets a second."""
        size, stamp, digest, head = describe_file(path)
        shard = Shard(os.fsencode(path), size, stamp, digest, "none")
        if (found := file_types.format_of(head)) == "ArrayRecord":
            return ArrayRecords.marked(shard, head)
        if found != "TFRecord":
            return _TFRECORD._identify(path)
        plain = file_types.starts_with_record(head)
        return shard if plain else replace(shard, compression=file_types.compression_of(head))

    def _content(self, file_info: FileInfo) -> Content:
        if _ARRAY_RECORD._content(file_info) == "shard":
            return "shard"
        return _TFRECORD._content(file_info)

    def _records_in(self, shard: Shard) -> int:
        return _reader(shard)._records_in(shard)

    def manifest_of(self, shards: list[Shard]) -> Manifest:
        if (first := next((shard for shard in shards if shard.array_record), None)) is None:
            return _TFRECORD.manifest_of(shards)
        if other := next((s for s in shards if s.size and not s.array_record), None):
            raise Refused(
                f"{printable(first.path)} is an ArrayRecord file, and {printable(other.path)} is "
                "not, or is damaged. A Dataset's files need one format. Name those of one format, "
                "or make a Dataset for each and combine them with sl.Mix."
            )
        # A file of 0 bytes shows no format, and one task must have one reader.
        marked = [s if s.size else replace(s, array_record="small groups") for s in shards]
        return _ARRAY_RECORD.manifest_of(marked)

    def ranges(
        self, shard: Shard, cut: Cut, settings: Settings, progress: Callable[[int], None]
    ) -> tuple[Array, Array]:
        return _reader(shard).ranges(shard, cut, settings, progress)

    def prepare(self, shard: Shard, settings: Settings, progress: Callable[[int], None]) -> None:
        _reader(shard).prepare(shard, settings, progress)

    def prefetch(self, task: Read) -> None:
        _reader(*task.shards.values()).prefetch(task)

    def read(self, task: Read, workspace: Workspace) -> tuple[Chunk, bool]:
        return _reader(*task.shards.values()).read(task, workspace)

    def scan(self, file: Shard, progress: Callable[[int], None]) -> Iterator[Good | Damage]:
        return _reader(file).scan(file, progress)

    def store_index(self, file: Shard, progress: Callable[[int], None], force: bool) -> Indexed:
        return _reader(file).store_index(file, progress, force)


def _reader(*shards: Shard) -> ShardFiles:
    return _ARRAY_RECORD if any(shard.array_record for shard in shards) else _TFRECORD
