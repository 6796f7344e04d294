"""The source that reads TFRecord shards as unparsed records, and checks both CRCs of each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from shardline_loader.data import Array, Ints, Spans, offsets_of
from shardline_loader.errors import CorruptRecord, place
from shardline_loader.native import _core
from shardline_loader.shards import Shard
from shardline_loader.tasks import Read
from shardline_workers.chunk import RECORD, Chunk, Records
from shardline_workers.storage import REMEDY, Decompressed, FileInfo, describe_file, file_types

from ..indexed_files import IndexedFiles, moved_records
from ..reports import Damage, Good
from . import framing
from .framing import FOOTER_BYTES, HEADER_BYTES
from .recovery import Scan


@dataclass(frozen=True)
class TFRecords(IndexedFiles):
    """TFRecord files of any content. Chunks have each payload in the column "record"."""

    def scan(self, file: Shard, progress: Callable[[int], None]) -> Iterator[Good | Damage]:
        return iter(Scan(file, progress))

    def _identify(self, path: str) -> Shard:
        return framing.identify(path)

    def _content(self, file_info: FileInfo) -> file_types.Content:
        return file_types.tfrecord_content(file_info)

    def _records_in(self, shard: Shard) -> int:
        first = int.from_bytes(describe_file(shard.path)[3][:8], "little")
        return shard.size // (first + framing.OVERHEAD)

    def _local_sizes(self, shard: Shard, limit: int) -> Iterator[tuple[Ints, int]]:
        return framing.record_sizes(shard, limit)

    def _blocks(
        self, shard: Shard, contents: Decompressed, limit: int
    ) -> Iterator[tuple[memoryview, Ints]]:
        return framing.blocks(shard, contents, limit)

    def _chunk(self, task: Read, ranges: Array, data: Array, limit: int) -> Chunk:
        return _unframe(task, ranges, data, limit)

    def _cut_short(self, shard: Shard, record: int, offset: int) -> CorruptRecord:
        return framing.cut_short(shard, record, offset)

    def _check_count(self, shard: Shard, records: int, offset: int) -> None:
        framing.check_count(shard, records, offset)


def _unframe(task: Read, ranges: Array, data: Array, limit: int) -> Chunk:
    """Find and check the records of ranges that lie end to end in `data`."""
    range_starts, cut_short = offsets_of(ranges["size"]), ranges["size"] == 0
    firsts = offsets_of(np.where(cut_short, 0, ranges["count"]))
    ends, bad = np.empty(firsts[-1] + 1, np.int64), np.empty(firsts[-1], bool)
    ends[0] = 0
    count = _core.check_records(data, limit, ends[1:], bad)
    if count != len(bad) or (ends[firsts] != range_starts).any():
        raise _misframed(task, ranges, data, limit)
    origins, starts, broken = np.arange(count), ends[:-1], []
    if cut_short.any():
        whole = np.repeat(~cut_short, ranges["count"])
        origins, starts = np.flatnonzero(whole), ends[offsets_of(whole)[:-1]]
        broken = np.flatnonzero(~whole).tolist()
    shifts = np.repeat(ranges["offset"] - range_starts[:-1], ranges["count"])
    records = Records(task.shards, ranges, shifts + starts, task.key)
    spans = Spans(data, ends[:-1] + HEADER_BYTES, ends[1:] - FOOTER_BYTES)
    chunk = Chunk({RECORD: spans}, origins, records)
    for origin in broken:
        shard = task.shards[int(records.shard_of[origin])]
        records.faults[origin] = framing.cut_short(shard, *records.locate(origin)[1:])
    for row in np.flatnonzero(bad):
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
    return moved_records(shard, record, offset)
