"""The cached bytes of one version of a remote object.

Jobs ask for different byte ranges, so bytes are stored by their offset. Each PART_BYTES of the
object has a sparse file, with the bytes in their places, and after them a list of the *pieces* that
are present. A piece is a run of bytes with a CRC. It never crosses a multiple of PIECE_BYTES, so a
read has little to check beyond what it wants.

Writers need no lock. Any two of them write the same bytes to the same places, and each appends its
pieces to the list only after their bytes.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from isal.isal_zlib import crc32

from shardline_loader.credentials import without_credentials
from shardline_loader.shards import Shard

from .folder import BLOCK_BYTES, KEY_BYTES, Folder, closing
from .room import Room

PART_BYTES, PIECE_BYTES = 128 * 2**20, 128 * 1024
# A list starts with a line of zeros. Lines never cross a block, so a full disk can't tear one.
_LINE = np.dtype([("start", "<i8"), ("size", "<u4"), ("crc", "<u4")])

Span: TypeAlias = tuple[int, int]  # a start and a stop, as offsets in the object


class Piece(NamedTuple):
    start: int
    size: int
    crc: int


class Damaged(Exception):
    """A file's bytes were not those that were stored. The file has been removed, if possible."""


class Copy:
    """What the cache has of a shard. Methods may raise Damaged, and plain OSErrors."""

    def __init__(self, folder: Folder, shard: Shard) -> None:
        facts = without_credentials(shard.path), shard.size, shard.digest, shard.stamp
        self.key = hashlib.sha256(ascii(facts).encode()).digest()[:KEY_BYTES]
        self._folder, self._size = folder, shard.size

    def look_up(self, start: int, stop: int) -> tuple[list[Piece], list[Span]]:
        """The pieces that hold bytes of this span, and the gaps between them, both in order."""
        pieces, gaps, at = [], [], start
        for first, _ in _split(start, stop, PART_BYTES):
            for piece in self._listed(first // PART_BYTES, start, stop):
                if piece.start > at:
                    gaps.append((at, piece.start))
                if piece.start + piece.size > at:
                    pieces.append(piece)
                    at = piece.start + piece.size
        if at < stop:
            gaps.append((at, stop))
        return pieces, gaps

    def _listed(self, part: int, start: int, stop: int) -> list[Piece]:
        try:
            descriptor = self._folder.open_to_read(self._name(part))
        except (FileNotFoundError, PermissionError):  # the next write replaces a private file
            return []
        with closing(descriptor):
            first = self._list_offset(part)
            data = os.pread(descriptor, max(0, os.fstat(descriptor).st_size - first), first)
        if len(data) % _LINE.itemsize:
            raise self._damaged(part)
        lines = np.frombuffer(data, _LINE)
        lines = lines[(lines["start"] < stop) & (lines["start"] + lines["size"] > start)]
        pieces = sorted(map(Piece._make, lines.tolist()))
        for piece in pieces:
            if piece.start // PART_BYTES != part or not 0 < piece.size <= PIECE_BYTES:
                raise self._damaged(part)
        return pieces

    def read_into(self, pieces: Sequence[Piece], offset: int, view: memoryview) -> None:
        """Copy these pieces' bytes to their places in `view`, which starts at `offset`."""
        for part, own in groupby(pieces, lambda piece: piece.start // PART_BYTES):
            with closing(self._folder.open_to_read(self._name(part))) as descriptor:
                for start, size, crc in own:
                    at = start - offset
                    inside = 0 <= at <= len(view) - size
                    whole = view[at : at + size] if inside else memoryview(bytearray(size))
                    count = os.preadv(descriptor, [whole], start % PART_BYTES)
                    if count != size or self._crc(start, whole) != crc:
                        raise self._damaged(part)
                    if not inside:
                        view[max(0, at) : at + size] = whole[max(0, -at) : len(view) - at]

    def store(self, offset: int, view: memoryview, room: Room) -> None:
        """Store the bytes that are still missing, as far as there is room."""
        gaps = self.look_up(offset, offset + len(view))[1]
        spans = [span for gap in gaps for span in _split(*gap, PIECE_BYTES)]
        if spans:
            spans = spans[: room.reserve(self._costs(spans))]
        for part, own in groupby(spans, lambda span: span[0] // PART_BYTES):
            self._write(
                part, [(start, view[start - offset : stop - offset]) for start, stop in own]
            )

    def _costs(self, spans: list[Span]) -> list[int]:
        """The most that each span adds to the disk: whole blocks, and at times one for the list."""
        costs, previous = [], None
        for start, stop in spans:
            blocks = (stop - 1) // BLOCK_BYTES - start // BLOCK_BYTES + 1
            costs.append(BLOCK_BYTES * (blocks + (start // PART_BYTES != previous)))
            previous = start // PART_BYTES
        return costs

    def _write(self, part: int, pieces: list[tuple[int, memoryview]]) -> None:
        lines = [(start, len(data), self._crc(start, data)) for start, data in pieces]
        with closing(self._folder.open_to_write(self._name(part))) as descriptor:
            _write_all(descriptor, memoryview(bytes(_LINE.itemsize)), self._list_offset(part))
            for start, data in pieces:
                _write_all(descriptor, data, start % PART_BYTES)
            fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
            os.write(descriptor, np.array(lines, _LINE).tobytes())

    def _name(self, part: int) -> str:
        return f"{self.key.hex()}.{part}.data"

    def _list_offset(self, part: int) -> int:
        size = min(PART_BYTES, self._size - part * PART_BYTES)
        return size + -size % BLOCK_BYTES

    def _crc(self, start: int, data: memoryview) -> int:
        """It covers the key and the offset too, so good bytes in a wrong place fail as well."""
        return crc32(data, crc32(self.key + start.to_bytes(8, "little")))

    def _damaged(self, part: int) -> Damaged:
        with suppress(OSError):
            self._folder.remove(self._name(part))
        return Damaged()


def _split(start: int, stop: int, step: int) -> Iterator[Span]:
    """Cut a span at the multiples of `step`."""
    return pairwise([start, *range(start - start % step + step, stop, step), stop])


def _write_all(descriptor: int, data: memoryview, offset: int) -> None:
    while data:
        count = os.pwrite(descriptor, data, offset)
        data, offset = data[count:], offset + count
