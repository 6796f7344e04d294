"""The file that holds one shard's checkpoints. A reader needs only small parts of it.

    header     a line of JSON: the format's version, and the shard's size, digest and stamp
    batches    each of up to 256 checkpoints: their table, and then their entries
    directory  a _BATCH for each batch, and then one whose offset is the end of the last span
    4 bytes    the directory's size

A table has a _ROW for each checkpoint, and then one with the offset and start of the next. An entry
is two uint16 (its `skip`, and the size of its lead-in), the lead-in and the history, all deflated.
Remote shards' ranges start at only some checkpoints, so those entries come first, where few
requests fetch them all. Each table and entry, and the directory, ends in its CRC-32. Numbers are
little-endian.
"""

import struct
import zlib
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from isal import isal_zlib
from msgspec import json

from shardline_loader.data import Array
from shardline_loader.shards import Shard
from shardline_workers.storage import Checkpoint, Entry

from ..stored import UnusableIndex
from .pages import KEPT, Pages, Part

VERSION = 1

_BATCH = np.dtype([("offset", "<i8"), ("at", "<i8"), ("size", "<i8")])  # `at` and `size`: its table
# `at` and `size` locate the entry, counting from the table. The others are a Checkpoint's.
_ROW = np.dtype(
    [("offset", "<i8"), ("start", "<i8"), ("crc", "<u4"), ("at", "<u4"), ("size", "<u4")]
)
_BATCH_CHECKPOINTS = 256
_ENTRY_HEADER = struct.Struct("<HH")
_MAX_ENTRY_BYTES = 40 * 1024
_CRC_BYTES = 4
_MAX_TABLE_BYTES = (_BATCH_CHECKPOINTS + 1) * _ROW.itemsize + _CRC_BYTES
_MAX_INFLATION = 1040  # more than deflate can reach


def _header(shard: Shard) -> bytes:
    facts = {"size": shard.size, "digest": shard.digest, "stamp": shard.stamp}
    return json.encode({"format": "shardline-checkpoints", "version": VERSION} | facts) + b"\n"


def _sealed(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CRC_BYTES, "little")


def _unsealed(data: bytes) -> bytes:
    if _sealed(contents := data[:-_CRC_BYTES]) != data:
        raise UnusableIndex
    return contents


def _array(data: bytes, dtype: np.dtype[np.void]) -> Array:
    """A table or the directory. It is not empty, and its offsets rise."""
    if not (contents := _unsealed(data)) or len(contents) % dtype.itemsize:
        raise UnusableIndex
    offsets = (rows := np.frombuffer(contents, dtype))["offset"]
    if offsets[0] < 0 or (offsets[1:] <= offsets[:-1]).any():
        raise UnusableIndex
    return rows


def _packed(entry: Entry) -> bytes:
    data = _ENTRY_HEADER.pack(entry.skip, len(entry.lead_in)) + entry.lead_in + entry.history
    return _sealed(zlib.compress(data, 4, -zlib.MAX_WBITS))


def _entry(packed: bytes) -> Entry:
    inflater = isal_zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        data = inflater.decompress(_unsealed(packed), _MAX_ENTRY_BYTES)
        skip, size = _ENTRY_HEADER.unpack_from(data)
    except (isal_zlib.error, struct.error):  # type: ignore[misc]
        raise UnusableIndex from None
    middle = _ENTRY_HEADER.size + size
    return Entry(data[_ENTRY_HEADER.size : middle], data[middle:], skip)


class CheckpointWriter:
    """Passes the file's bytes to `write`. A stored file's `shard` has no stamp."""

    def __init__(self, shard: Shard, write: Callable[[bytes], object]) -> None:
        self._size, self._output, self._at = shard.size, write, 0
        self._batch: list[tuple[Checkpoint, bool]] = []
        self._directory: list[tuple[int, int, int]] = []
        self._write(_header(shard))

    def add(self, checkpoint: Checkpoint, wide: bool) -> None:
        """`wide` says whether a range of a remote shard usually starts here."""
        if len(self._batch) == _BATCH_CHECKPOINTS:
            self._end_batch(checkpoint.offset, checkpoint.start)
        self._batch.append((checkpoint, wide))

    def finish(self, offset: int) -> None:
        """`offset` is the end of the last span."""
        if self._batch:
            self._end_batch(offset, self._size)
        directory = _sealed(np.array([*self._directory, (offset, 0, 0)], _BATCH).tobytes())
        self._write(directory + len(directory).to_bytes(4, "little"))

    def _end_batch(self, offset: int, start: int) -> None:
        batch, self._batch = self._batch, []
        table, entries = np.zeros(len(batch) + 1, _ROW), []
        at = size = table.nbytes + _CRC_BYTES
        for number in sorted(range(len(batch)), key=lambda number: not batch[number][1]):
            point, _ = batch[number]
            entries.append(packed := _packed(point.entry))
            table[number] = point.offset, point.start, point.crc, at, len(packed)
            at += len(packed)
        table[-1] = offset, start, 0, 0, 0
        self._directory.append((batch[0][0].offset, self._at, size))
        self._write(b"".join([_sealed(table.tobytes()), *entries]))

    def _write(self, data: bytes) -> None:
        self._output(data)
        self._at += len(data)


class CheckpointFile:
    """An open file of checkpoints. Any method may raise UnusableIndex."""

    def __init__(self, pages: Pages, shard: Shard) -> None:
        if not pages.head.startswith(_header(shard)):
            raise UnusableIndex
        size = int.from_bytes(pages.tail[-4:], "little")
        if size + 4 <= len(pages.tail):
            directory = pages.tail[-4 - size : -4]
        else:
            (directory,) = pages.read([(pages.size - 4 - size, size)])
        self.pages, self._size, self._directory = pages, shard.size, _array(directory, _BATCH)
        # Where each batch starts in the inflated shard, and where the last one ends.
        self.bounds: list[int] = self._directory["offset"].tolist()
        self.kept_bytes = 3 * size

    def table_parts(self, batches: Iterable[int]) -> list[Part]:
        return [self._directory[batch].item()[1:] for batch in batches]

    def kept_table(self, batch: int) -> Array | None:
        """The batch's table, if that takes no reading."""
        table: Array | None = KEPT.get((self, batch))
        return table

    def tables(self, batches: Iterable[int]) -> dict[int, Array]:
        found = {batch: table for batch in batches if (table := self.kept_table(batch)) is not None}
        parts = self.table_parts(missing := [batch for batch in batches if batch not in found])
        if any(size > _MAX_TABLE_BYTES for _, size in parts):
            raise UnusableIndex
        for batch, data in zip(missing, self.pages.read(parts) if parts else (), strict=True):
            found[batch] = self._checked(batch, _array(data, _ROW))
            KEPT.put((self, batch), found[batch], len(data))
        return found

    def _checked(self, batch: int, table: Array) -> Array:
        offsets, starts = table["offset"], table["start"]
        if not (
            offsets[[0, -1]].tolist() == self.bounds[batch : batch + 2]
            and 0 <= starts.min() <= starts.max() <= self._size
            and (stored := np.diff(starts)).min() >= 0
            and (np.diff(offsets) // _MAX_INFLATION <= stored + 8).all()
            and table["size"].max() <= _MAX_ENTRY_BYTES
        ):
            raise UnusableIndex
        return table

    def entry_part(self, batch: int, row: np.void) -> Part:
        """Where the entry is for this row of the batch's table."""
        return int(self._directory["at"][batch]) + int(row["at"]), int(row["size"])

    def entries(self, parts: Sequence[Part]) -> list[Entry]:
        return list(map(_entry, self.pages.read(parts)))

    def check(self) -> None:
        """Read all of the file, a batch at a time."""
        for batch in range(len(self.bounds) - 1):
            self.entries([self.entry_part(batch, row) for row in self.tables([batch])[batch][:-1]])
