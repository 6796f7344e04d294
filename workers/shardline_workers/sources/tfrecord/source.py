"""The source that reads TFRecord shards as unparsed records, and checks both CRCs of each.

To cut a shard into *ranges* of consecutive records, it needs the records' sizes. They come from a
stored or cached index, or else from a scan of the shard's headers.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from shardline_loader.data import Array, Spans, offsets_of
from shardline_loader.errors import CorruptRecord, Error, place, printable
from shardline_loader.native import _core
from shardline_loader.shards import Cut, Manifest, Shard, must_stream
from shardline_loader.tasks import Read, Settings
from shardline_workers.chunk import RECORD, Chunk, Records
from shardline_workers.storage import REMEDY, FileInfo, describe_file, file_types

from .. import index_cache
from ..base import Workspace, range_sizes
from ..byte_ranges import fetch, prefetch, prepare
from ..file_source import ShardFiles
from ..stored import Absent, UnusableIndex, checkpoints_path, existing, stored_path
from . import framing, index
from .framing import FOOTER_BYTES, HEADER_BYTES


@dataclass(frozen=True)
class TFRecords(ShardFiles):
    """TFRecord files of any content. Chunks have each payload in the column "record"."""

    def _identify(self, path: str) -> Shard:
        return framing.identify(path)

    def _content(self, file_info: FileInfo) -> file_types.Content:
        return file_types.tfrecord_content(file_info)

    def _records_in(self, shard: Shard) -> int:
        first = int.from_bytes(describe_file(shard.path)[3][:8], "little")
        return shard.size // (first + framing.OVERHEAD)

    def manifest_of(self, shards: list[Shard]) -> Manifest:
        indexes = [(shard, stored_path(shard)) for shard in shards if shard.remote]
        checkpoints = {s: checkpoints_path(s) for s in shards if s.compression != "none"}
        found = existing([*(path for _, path in indexes), *checkpoints.values()])
        unindexed = sum(shard.size for shard, path in indexes if path not in found)
        shards = [replace(s, checkpoints=checkpoints.get(s) in found) for s in shards]
        streamed = unindexed > 0 or must_stream(shards)
        return Manifest(shards, streamed, bool(indexes) and not streamed, unindexed)

    def ranges(
        self, shard: Shard, cut: Cut, settings: Settings, progress: Callable[[int], None]
    ) -> tuple[Array, Array]:
        def walked() -> Iterator[Array]:
            for sizes, done in framing.record_sizes(shard, settings.max_record_bytes):
                progress(done)
                yield sizes

        try:
            return _ranges(shard, index.load_stored(shard), cut, settings)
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
            return _ranges(shard, walked(), cut, settings)
        with suppress(UnusableIndex):
            return _ranges(shard, index.load(path, shard), cut, settings)
        return _ranges(shard, index.cache_while_reading(path, shard, walked()), cut, settings)

    def prepare(self, shard: Shard, settings: Settings, progress: Callable[[int], None]) -> None:
        prepare(shard, settings, progress, partial(framing.blocks, limit=settings.max_record_bytes))

    def prefetch(self, task: Read) -> None:
        prefetch(task)

    def read(self, task: Read, workspace: Workspace) -> tuple[Chunk, bool]:
        limit = workspace.settings.max_record_bytes
        ranges, data, ended = fetch(task, workspace, partial(framing.blocks, limit=limit))
        return _unframe(task, ranges, data, limit), ended


def _ranges(
    shard: Shard, blocks: Iterable[Array], cut: Cut, settings: Settings
) -> tuple[Array, Array]:
    """Cut ranges from blocks of record sizes. A final size of 0 is a truncated record."""
    counts, sizes = range_sizes(blocks, cut)
    records, offset = int(counts.sum()), int(sizes.sum())
    if not len(sizes) or sizes[-1]:
        framing.check_count(shard, records, offset)
    elif settings.strict:
        raise framing.cut_short(shard, records - 1, offset)
    return counts, sizes


def _unframe(task: Read, ranges: Array, data: Array, limit: int) -> Chunk:
    """Find and check the records of ranges that lie end to end in `data`."""
    range_starts = offsets_of(ranges["size"])
    whole = np.repeat(ranges["size"] > 0, ranges["count"])
    ends = np.empty(np.count_nonzero(whole) + 1, np.int64)
    ends[0] = 0
    count, _ = _core.walk_records(data, limit, ends[1:])
    firsts = offsets_of(np.where(ranges["size"] > 0, ranges["count"], 0))
    if count != len(ends) - 1 or (ends[firsts] != range_starts).any():
        raise _misframed(task, ranges, data, limit)
    shifts = np.repeat(ranges["offset"] - range_starts[:-1], ranges["count"])
    records = Records(task.shards, ranges, shifts + ends[offsets_of(whole)[:-1]], task.key)
    spans = Spans(data, ends[:-1] + HEADER_BYTES, ends[1:] - FOOTER_BYTES)
    chunk = Chunk({RECORD: spans}, np.flatnonzero(whole), records)
    for origin in np.flatnonzero(~whole).tolist():
        shard = task.shards[int(records.shard_of[origin])]
        records.faults[origin] = framing.cut_short(shard, *records.locate(origin)[1:])
    bad = np.empty(count, np.int64)
    for row in bad[: _core.find_bad_payloads(data, spans.starts, spans.stops, bad)]:
        path, record, offset = records.locate(origin := int(chunk.origins[row]))
        message = f"{place(path, record, offset)}: the payload fails its CRC. {REMEDY}."
        records.faults[origin] = CorruptRecord(message, path, offset)
    return chunk


def _misframed(task: Read, ranges: Array, data: Array, limit: int) -> Exception:
    """The error for records that are no longer where the index says they are."""
    start = 0
    for number, record, count, offset, size in ranges.tolist():
        shard = task.shards[number]
        ends, error = framing.walk(shard, data[start : start + size], record, offset, limit)
        if error:
            return error
        if size and (len(ends) != count or ends[-1] != size):
            break
        start += size
    return CorruptRecord(
        f"{place(shard.path, record, offset)}: the records are not where the index has them. "
        "The file was changed in place: touch it, to have it indexed again, or run "
        "`shardline index --force` if its index is stored with it.",
        shard.path,
        offset,
    )
