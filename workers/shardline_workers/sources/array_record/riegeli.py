"""Riegeli's framing: finds the groups of records in stored bytes, and frames new groups.

A group is a 40-byte header and its data. Whatever is stored there, a 24-byte block header
interrupts the file at every multiple of 64 KiB. Groups without records are padding or metadata.
"""

import struct
from typing import NamedTuple

from .highway_hash import highway_hash

BLOCK_BYTES, BLOCK_HEADER_BYTES = 2**16, 24
SIGNATURE_BYTES = 64

_USABLE_BYTES = BLOCK_BYTES - BLOCK_HEADER_BYTES
# After the header's own hash: the data's size and hash, the record count above a byte for the
# group's type, and the records' total size.
_HEADER = struct.Struct("<8x4Q")


class Damaged(Exception):
    """Stored bytes are not the groups that they should be."""


class Groups(NamedTuple):
    """The unchecked groups in `data`, which is a file's bytes from `offset` on."""

    data: memoryview
    offset: int
    starts: list[int]  # in the file
    counts: list[int]
    sizes: list[int]  # of each one's records, decoded


def find_groups(data: memoryview, offset: int, records: int) -> Groups:
    """Follow the headers from the start of `data`, until they have at least this many records."""
    found, start, stop = Groups(data, offset, [], [], []), offset, offset + len(data)
    unpack, header_bytes = _HEADER.unpack_from, _HEADER.size
    while records > 0:
        room = -start % BLOCK_BYTES
        try:
            if room >= header_bytes:
                stored, _, count, size = unpack(data, start - offset)
            else:
                stored, _, count, size = unpack(_header(data, offset, start))
        except struct.error:
            raise Damaged from None
        if count := count >> 8:
            found.starts.append(start)
            found.counts.append(count)
            found.sizes.append(size)
            records -= count
        stored += header_bytes
        start = start + stored if count <= stored <= room else _end(start, stored, count)
        if start > stop:
            raise Damaged
    return found


def intact_header(data: memoryview, offset: int, start: int) -> tuple[int, int] | None:
    """The record count and decoded size of the group at `start`, if its header's hash is right."""
    header = _header(data, offset, start)
    if len(header) < _HEADER.size or header != _hashed(header[8:]):
        return None
    _, _, count, size = _HEADER.unpack(header)
    return count >> 8, size


def _header(data: memoryview, offset: int, start: int) -> bytes:
    stored = bytes(data[start - offset :][: _HEADER.size + BLOCK_HEADER_BYTES])
    room = -start % BLOCK_BYTES
    return (stored[:room] + stored[room + BLOCK_HEADER_BYTES :])[: _HEADER.size]


def _end(start: int, stored: int, count: int) -> int:
    """Where the next group starts. A group is padded to at least one byte for each record."""
    block_headers = (stored + (start + _USABLE_BYTES - 1) % BLOCK_BYTES) // _USABLE_BYTES
    padded = start + count
    padded += max(0, -padded % BLOCK_BYTES - _USABLE_BYTES + 1)
    return max(start + stored + block_headers * BLOCK_HEADER_BYTES, padded)


def framed(start: int, sizes: bytes, records: bytes) -> bytes:
    """An uncompressed group as it is stored at `start`. Each record has under 128 bytes."""
    data = b"\0" + varint(len(sizes)) + sizes + records
    return _framed(start, b"r", data, len(sizes), len(records))


def signature() -> bytes:
    """The first bytes of every file."""
    return _framed(0, b"s", b"", 0, 0)


def _framed(start: int, kind: bytes, data: bytes, count: int, size: int) -> bytes:
    header = _HEADER.pack(len(data), highway_hash(data), count << 8 | ord(kind), size)
    group = _hashed(header[8:]) + data
    end, room = _end(start, len(group), count), -start % BLOCK_BYTES
    pieces = [group[:room]]
    for block, at in enumerate(range(room, len(group), _USABLE_BYTES)):
        boundary = start + room + block * BLOCK_BYTES
        pieces.append(_hashed(struct.pack("<2Q", boundary - start, end - boundary)))
        pieces.append(group[at : at + _USABLE_BYTES])
    return b"".join(pieces)


def _hashed(header: bytes) -> bytes:
    return highway_hash(header).to_bytes(8, "little") + header


def varint(number: int) -> bytes:
    *low, high = (number >> shift & 127 for shift in range(0, number.bit_length() or 1, 7))
    return bytes([*(bits | 128 for bits in low), high])
