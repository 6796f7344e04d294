"""The source that reads ArrayRecord shards as unparsed records.

Files with small groups are read as shuffled ranges of whole groups. A range has its offset and size
in the file, so a task needs no footer. Files with large groups are divided into *parts*, which are
read as streams, so that a group is decoded once for all its ranges. `grouped.py` explains those.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from shardline_loader.data import Array, Ints, Spans, offsets_of
from shardline_loader.errors import CorruptRecord, Error, place
from shardline_loader.shards import RANGE, WIDE_CUT, Cut, Manifest, Shard
from shardline_loader.tasks import Read, ReadRanges, ReadStream, Settings
from shardline_workers.chunk import RECORD, Chunk, Records
from shardline_workers.storage import (
    Content,
    FileInfo,
    ShardFile,
    describe_file,
    file_types,
    map_concurrently,
    storage_of,
)

from ..base import MAX_TASK_BYTES, Workspace, first_ranges
from ..file_source import ShardFiles
from ..grouped import Block, Group, mark_lost, part_ranges, parts_of, read_part
from .decoding import decode
from .footer import Footer, read_footer
from .riegeli import SIGNATURE_BYTES, Damaged, Groups, find_groups, intact_header

# A file's groups are small if its first has one record, or is within both of these limits. Saved
# states rely on these numbers.
_SMALL_GROUP_RECORDS, _SMALL_GROUP_BYTES = 64, 2**20
_MAX_DECODED_BYTES = 4 * MAX_TASK_BYTES  # a task takes no further range after these
_RANGES_AHEAD = 4  # of a remote shard that is read in order


class _Stored(NamedTuple):
    """Whole groups of a file, with this many `records` from number `first` on."""

    file: Shard
    first: int
    records: int
    offset: int
    data: memoryview


class _Decoded(NamedTuple):
    """Records, each with the offset of its group."""

    payloads: list[bytes]
    offsets: Ints


@dataclass(frozen=True)
class ArrayRecords(ShardFiles):
    """ArrayRecord files of any content. Chunks have each payload in the column "record"."""

    def _identify(self, path: str) -> Shard:
        size, stamp, digest, head = describe_file(path)
        return self.marked(Shard(os.fsencode(path), size, stamp, digest, "none"), head)

    @staticmethod
    def marked(shard: Shard, head: bytes) -> Shard:
        """The shard as an ArrayRecord file, with the size of groups that its first bytes show."""
        count, size = intact_header(memoryview(head), 0, SIGNATURE_BYTES) or (1, 0)
        small = count <= 1 or (count <= _SMALL_GROUP_RECORDS and size <= _SMALL_GROUP_BYTES)
        return replace(shard, array_record="small groups" if small else "large groups")

    def _content(self, file_info: FileInfo) -> Content:
        return "shard" if file_types.format_of(file_info.head) == "ArrayRecord" else "other"

    def _records_in(self, shard: Shard) -> int:
        """Too many for an empty file to pass as a shard: even one without records has a footer."""
        return shard.size

    def manifest_of(self, shards: list[Shard]) -> Manifest:
        remote = any(shard.remote for shard in shards)
        if all(shard.array_record != "large groups" for shard in shards):
            return Manifest(shards, streamed=False, wide=remote)
        groups = map_concurrently(_groups, shards, remote)
        return Manifest(parts_of(list(zip(shards, groups, strict=True))), streamed=True)

    def ranges(
        self, shard: Shard, cut: Cut, settings: Settings, progress: Callable[[int], None]
    ) -> tuple[Array, Array]:
        if shard.part:
            return part_ranges(shard, cut)
        ranges = read_footer(shard).ranges(cut)
        return ranges["count"], ranges["size"]

    def prefetch(self, task: Read) -> None:
        if isinstance(task, ReadRanges):
            _prefetch(task.shards, first_ranges(np.frombuffer(task.ranges, RANGE)))

    def read(self, task: Read, workspace: Workspace) -> tuple[Chunk, bool]:
        limit = workspace.settings.max_record_bytes
        if any(shard.part for shard in task.shards.values()):
            records, origins, blocks, ended = read_part(
                self, task, workspace, partial(_part_blocks, limit=limit)
            )
        else:
            wanted, ended = _wanted_ranges(task)
            count, blocks = _decoded(_fetch(task.shards, first_ranges(wanted)), limit)
            ranges, ended = wanted[:count], ended and count == len(wanted)
            offsets = np.zeros(ranges["count"].sum(), np.int64)
            records = Records(task.shards, ranges, offsets, task.key)
            origins = mark_lost(records, blocks)
        return _chunk(records, origins, blocks), ended


def _groups(file: Shard) -> list[Group]:
    offsets, records, decoded = (np.diff(column).tolist() for column in read_footer(file))
    return list(map(Group, records, offsets, decoded))


def _wanted_ranges(task: Read) -> tuple[Array, bool]:
    """The task's ranges, and whether it asks for any past the end of its shard."""
    if isinstance(task, ReadRanges):
        return np.frombuffer(task.ranges, RANGE), False
    assert isinstance(task, ReadStream)
    ((number, shard),) = task.shards.items()
    ranges = _all_ranges(shard, number, task.cut)
    wanted = ranges[[own for own in task.numbers if own < len(ranges)]]
    if len(task.numbers) == 1 and task.numbers[0]:  # as `sl.read` asks, which prefetches nothing
        _prefetch(task.shards, ranges[task.numbers[0] :][: 1 + _RANGES_AHEAD])
    return wanted, len(wanted) < len(task.numbers)


@lru_cache(32)
def _all_ranges(shard: Shard, number: int, cut: Cut) -> Array:
    ranges = read_footer(shard).ranges(cut)
    ranges["shard"] = number
    return ranges


def _part_blocks(part: Shard, limit: int) -> Iterator[Block[_Decoded]]:
    files, footer = {0: part.file}, read_footer(part.file)
    ranges = footer.of_records(part.first_record, part.records or 0).ranges(WIDE_CUT)
    for number in range(len(ranges)):
        if number:  # a sample often needs only the first
            _prefetch(files, ranges[number : number + 2])
        yield from _decoded(_fetch(files, ranges[number : number + 1]), limit)[1]


def _prefetch(files: dict[int, Shard], ranges: Array) -> None:
    if remote := {number: file for number, file in files.items() if file.remote}:
        for number, _, _, offset, size in ranges.tolist():
            if file := remote.get(number):
                storage_of(file.path).prefetch(file, offset, size)


def _fetch(files: dict[int, Shard], ranges: Array) -> list[_Stored]:
    _prefetch(files, ranges)
    view, found = np.empty(ranges["size"].sum(), np.uint8).data, []
    parts: dict[int, list[tuple[int, memoryview]]] = {}
    for number, record, count, offset, size in ranges.tolist():
        found.append(_Stored(files[number], record, count, offset, view[:size]))
        parts.setdefault(number, []).append((offset, view[:size]))
        view = view[size:]
    for number, own in parts.items():
        with ShardFile(files[number]) as file:
            file.read_into(own)
    return found


def _decoded(ranges: list[_Stored], limit: int) -> tuple[int, list[Block[_Decoded]]]:
    """Decode the first ranges, up to _MAX_DECODED_BYTES. Returns their number and their records."""
    pieces, size = list[tuple[_Stored, Groups | None]](), 0
    for stored in ranges:
        pieces.append((stored, groups := _groups_in(stored, limit)))
        if (size := size + sum(groups.sizes if groups else ())) >= _MAX_DECODED_BYTES:
            break
    return len(pieces), list(_blocks(pieces, limit)) if pieces else []


def _groups_in(stored: _Stored, limit: int) -> Groups | None:
    """The groups, or None if their headers are damaged. Raises if one is too large to decode."""
    try:
        groups = find_groups(stored.data, stored.offset, stored.records)
    except Damaged:
        return None
    if sum(groups.counts) != stored.records:
        return None
    if max(groups.sizes) > limit:
        record = stored.first
        for start, count, size in zip(groups.starts, groups.counts, groups.sizes, strict=True):
            if size > count * limit:
                if not intact_header(stored.data, stored.offset, start):
                    return None
                raise _too_large(place(stored.file.path, record, start), size, count, limit)
            record += count
    return groups


def _too_large(where: str, size: int, count: int, limit: int) -> Error:
    what = "has" if count == 1 else f"starts a group of {count:,} records with"
    return Error(
        f"{where} {what} {size:,} bytes, and the limit for a record is {limit:,}. "
        "Write smaller records, or raise Options(max_record_bytes=)."
    )


def _blocks(
    pieces: Sequence[tuple[_Stored, Groups | None]], limit: int
) -> Iterator[Block[_Decoded]]:
    """Decode all the pieces at once. If that fails, halve them until the damaged groups remain."""
    if len(found := [groups for _, groups in pieces if groups]) == len(pieces):
        with suppress(Damaged):
            yield _block(found, [stored for stored, _ in pieces], limit)
            return
    if len(pieces) == 1:
        stored = pieces[0][0]
        footer = read_footer(stored.file).of_records(stored.first, stored.records)
        if len(footer.records) <= 2:
            yield Block(_damage(stored), 0, stored.records)
            return
        pieces = [(group, _groups_in(group, limit)) for group in _each_group(stored, footer)]
    yield from _blocks(pieces[: len(pieces) // 2], limit)
    yield from _blocks(pieces[len(pieces) // 2 :], limit)


def _block(found: list[Groups], ranges: list[_Stored], limit: int) -> Block[_Decoded]:
    payloads = decode(found)
    starts = list(chain.from_iterable(groups.starts for groups in found))
    offsets = np.repeat(starts, list(chain.from_iterable(groups.counts for groups in found)))
    if max(max(groups.sizes) for groups in found) > limit:
        places = ((each.file.path, each.first + n) for each in ranges for n in range(each.records))
        for payload, (path, record), offset in zip(payloads, places, offsets.tolist(), strict=True):
            if len(payload) > limit:
                raise _too_large(place(path, record, offset), len(payload), 1, limit)
    return Block(_Decoded(payloads, offsets), 0, len(payloads))


def _each_group(stored: _Stored, footer: Footer) -> Iterator[_Stored]:
    """Divide a range by its footer, since a damaged header hides the groups after it."""
    records, offsets = footer.records.tolist(), footer.offsets.tolist()
    for n in range(len(records) - 1):
        data = stored.data[offsets[n] - stored.offset : offsets[n + 1] - stored.offset]
        yield _Stored(stored.file, records[n], records[n + 1] - records[n], offsets[n], data)


def _damage(group: _Stored) -> CorruptRecord:
    path, offset = group.file.path, max(group.offset, SIGNATURE_BYTES)
    what = (
        "the record" if group.records == 1 else f"the group of {group.records:,} records from here"
    )
    return CorruptRecord(
        f"{place(path, group.first, offset)}: {what} fails its hash, or can't be decoded. "
        "Copy or write the file again.",
        path,
        offset,
    )


def _chunk(records: Records, origins: Ints, blocks: list[Block[_Decoded]]) -> Chunk:
    payloads: list[bytes] = []
    for data, start, stop in blocks:
        if isinstance(data, _Decoded):
            records.offsets[origins[len(payloads) :][: stop - start]] = data.offsets[start:stop]
            payloads += data.payloads[start:stop]
    bounds = offsets_of(np.fromiter(map(len, payloads), np.int64, len(payloads)))
    joined = np.frombuffer(bytearray().join(payloads), np.uint8)
    return Chunk({RECORD: Spans(joined, bounds[:-1], bounds[1:])}, origins, records)
