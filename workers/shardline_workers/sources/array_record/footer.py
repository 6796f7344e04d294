"""Reads the footer of an ArrayRecord file, and cuts the file into ranges of whole groups.

The file's last block starts with a *postscript*, which holds the footer's offset. Both are groups
of small protobuf messages, whose hashes the library checks.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from shardline_loader.data import Array, Ints, offsets_of, runs
from shardline_loader.errors import CorruptRecord, printable
from shardline_loader.shards import RANGE, Cut, Cutter, Shard
from shardline_workers.storage import ShardFile

from .decoding import MAGIC, decode
from .riegeli import BLOCK_BYTES, Damaged, find_groups, varint

_POSTSCRIPT_BYTES = 512
_MAX_MESSAGE_BYTES = 1024
_VERSION_1 = re.compile(rb"\n[\x80-\xff]?.\x08\x01", re.DOTALL)
_POSTSCRIPT = re.compile(
    rb"\x08([\x80-\xff]{0,8}[\0-\x7f])\x10" + re.escape(varint(MAGIC)), re.DOTALL
)
_ENTRY_TAGS = 0x08, 0x10, 0x18  # a group's offset, decoded size and record count
_MAX_DECODED_BYTES = 2**60


class Footer(NamedTuple):
    """For each group, and then for the end of the last, how much of the file comes before it."""

    offsets: Ints  # the first is 0, so that the groups' bytes add up to their offsets
    records: Ints
    decoded: Ints

    def of_records(self, first: int, count: int) -> "Footer":
        """Only the groups with these records, which start and end with a group."""
        start, stop = np.searchsorted(self.records, [first, first + count]).tolist()
        return Footer(*(column[start : stop + 1] for column in self))

    def ranges(self, cut: Cut) -> Array:
        """An array of RANGE, with stored sizes. Saved states rely on these rules."""
        sizes = np.maximum(np.diff(self.offsets), np.diff(self.decoded))
        if not len(sizes):
            return np.empty(0, RANGE)
        groups = max(1, cut.records // int(self.records[1] - self.records[0]))
        firsts = Cutter(Cut(groups, cut.min_bytes, cut.max_bytes)).starts(sizes)[:, 0]
        bounds, ranges = np.append(firsts, len(sizes)), np.zeros(len(firsts), RANGE)
        ranges["record"], ranges["count"] = self.records[firsts], np.diff(self.records[bounds])
        ranges["offset"], ranges["size"] = self.offsets[firsts], np.diff(self.offsets[bounds])
        return ranges


@lru_cache(4)  # a file's parts, and its damaged groups, each need it
def read_footer(file: Shard) -> Footer:
    """Read a whole file's footer, and check its record count against that of TFDS."""
    footer = _read(file) if file.size else parse_entries([], 0)
    if file.records not in (None, records := int(footer.records[-1])):
        raise CorruptRecord(
            f"{printable(file.path)} has {records:,} records, but dataset_info.json lists "
            f"{file.records:,}. Copy it again.",
            file.path,
            int(footer.offsets[-1]),
        )
    return footer


def _read(file: Shard) -> Footer:
    last = file.size - BLOCK_BYTES
    with ShardFile(file) as stored:
        try:
            if last <= 0 or last % BLOCK_BYTES:
                raise Damaged
            start = _footer_offset(_messages(stored.read(last, _POSTSCRIPT_BYTES), last)[0], last)
        except Damaged:
            raise CorruptRecord(
                f"{printable(file.path)} ends at byte {file.size:,} without an ArrayRecord footer, "
                "so no record can be found. If it is cut short or damaged, or its writer was not "
                "closed, copy or write it again. If it is a plain Riegeli file, read it with "
                "Riegeli's library, and write shards with sl.Writer.",
                file.path,
                file.size,
            ) from None
        try:
            totals, *entries = _messages(stored.read(start, last - start), start)
            if not _VERSION_1.match(totals):
                raise Damaged
            return parse_entries(entries, start)
        except Damaged:
            raise CorruptRecord(
                f"{printable(file.path)}: the footer at byte {start:,} is damaged, or of a later "
                "format, so no record can be found. Copy or write the file again.",
                file.path,
                start,
            ) from None


def _messages(data: bytearray, offset: int) -> list[bytes]:
    """The records of the first group in `data`."""
    found = find_groups(memoryview(data), offset, 1)
    if found.sizes[0] > found.counts[0] * _MAX_MESSAGE_BYTES:
        raise Damaged
    return decode([found])


def _footer_offset(postscript: bytes, last: int) -> int:
    if not (match := _POSTSCRIPT.match(postscript)):
        raise Damaged
    (start,), _ = _varints(match[1])
    if start >= last:
        raise Damaged
    return int(start)


def parse_entries(entries: list[bytes], end: int) -> Footer:
    """Parse the footer's message for each group. The groups must lie in order before `end`."""
    numbers, bounds = _varints(b"".join(entries))
    lengths = np.fromiter(map(len, entries), np.int64, len(entries))
    if not np.array_equal(bounds[:: 2 * len(_ENTRY_TAGS)], offsets_of(lengths)):
        raise Damaged
    tags, values = numbers.reshape(-1, len(_ENTRY_TAGS), 2).T
    starts, sizes, counts = values
    offsets = np.append(starts, end)
    # Riegeli stores at least one byte for each record.
    fitting = (counts > 0) & (counts <= np.diff(offsets))
    if (tags.T != _ENTRY_TAGS).any() or not fitting.all():
        raise Damaged
    if sizes.sum(dtype=np.float64) > _MAX_DECODED_BYTES:
        raise Damaged
    offsets[0] = 0
    return Footer(offsets, offsets_of(counts), offsets_of(sizes))


def _varints(data: bytes) -> tuple[Ints, Ints]:
    """The values and the bounds of varints that lie end to end. Each must be under 2**63."""
    stored = np.frombuffer(data, np.uint8)
    bounds = np.append(0, np.flatnonzero(stored < 128) + 1)
    widths = np.diff(bounds)
    if bounds[-1] != len(stored) or widths.max(initial=0) > 9:
        raise Damaged
    bits = (stored & 127).astype(np.int64) << 7 * runs(0 * widths, widths)
    return np.add.reduceat(bits, bounds[:-1]), bounds
