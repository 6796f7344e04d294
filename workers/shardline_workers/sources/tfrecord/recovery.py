"""Scans a shard past any damage, to find its good records. `shardline verify` uses this.

A payload can itself contain TFRecord framing, so records are never found by searching for a header.
Each must start where the previous one ends. After a damaged header, the scan continues only if the
payload's CRC confirms the record's length.
"""

import zlib
from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from shardline_loader.data import Ints
from shardline_loader.errors import CorruptRecord
from shardline_loader.native import _core
from shardline_loader.shards import Shard
from shardline_loader.tasks import MAX_RECORD_BYTES
from shardline_workers.storage import Decompressed, file_types

from ..reports import Damage, Good
from . import framing
from .framing import FOOTER_BYTES, HEADER_BYTES, OVERHEAD

_MASK_DELTA, _POLYNOMIAL, _ONES = 0xA282EAD8, 0x82F63B78, 0xFFFFFFFF
_STEP_BYTES, _HEAD_BYTES = 4096, 1024


class Scan:
    """Iterates over a shard's runs of good records and its damaged parts, in file order.

    `progress` is called with the number of file bytes read since its last call.
    """

    def __init__(self, shard: Shard, progress: Callable[[int], object]) -> None:
        self._shard, self._progress = shard, progress
        self._buffers = self._read()
        self._unread = bytearray()  # from the start of the next record on
        self._record = self._offset = 0
        self._stream_problem = ""
        self._lost_rest = False

    def __iter__(self) -> Iterator[Good | Damage]:
        while self._fill(HEADER_BYTES):
            ends, _ = framing.walk(
                self._shard, self._unread, self._record, self._offset, MAX_RECORD_BYTES
            )
            if len(ends):
                if not self._fill(int(ends[0])):
                    break
                yield from self._check_payloads(ends[ends <= len(self._unread)])
            elif self._header_is_valid():
                yield self._lose_rest("too-long", "the record is over the limit of 1 GiB")
                break
            elif (payload := self._recover_payload()) is not None:
                yield self._damage("header", 0, "the header fails its CRC, but the record is whole")
                yield Good(framing.frame(payload), 1)
                self._advance(1, len(payload) + OVERHEAD)
            else:
                problem = "the header fails its CRC, so no later record can be found"
                if not self._offset:
                    problem += f". {_describe_format(bytes(self._unread[:_HEAD_BYTES]))}"
                yield self._lose_rest("header", problem)
                break
        if self._fill(1):
            yield self._lose_rest("cut", "the contents end inside this record")
        if self._stream_problem:
            yield self._damage("stream", 0, self._stream_problem)
        elif not self._lost_rest and (listed := self._shard.records) not in (None, self._record):
            problem = f"the shard ends here, but dataset_info.json lists {listed:,} records"
            yield self._damage("count", 0, problem)

    def _read(self) -> Iterator[bytes | bytearray]:
        contents, read, size = Decompressed(self._shard), 0, 0
        stream = f"the {self._shard.compression} stream"
        try:
            for buffer in contents:
                self._progress(contents.bytes_read - read)
                read, size = contents.bytes_read, size + len(buffer)
                yield buffer
            if not contents.complete:
                self._stream_problem = f"{stream} is cut short, and any later records are missing"
        except CorruptRecord:
            self._stream_problem = f"{stream} is damaged, and any later records can't be inflated"
            for buffer in (
                _inflate_until_damage(self._shard) if self._shard.takes_checkpoints else ()
            ):
                yield buffer[size:]
                size = max(0, size - len(buffer))
        self._progress(self._shard.size - read)

    def _fill(self, size: int) -> bool:
        """Buffer at least `size` bytes. Returns False if the shard does not have that many left."""
        if self._shard.compression == "none" and self._offset + size > self._shard.size:
            return False  # without filling memory to find that out
        while len(self._unread) < size and (buffer := next(self._buffers, None)) is not None:
            self._unread += buffer
        return len(self._unread) >= size

    def _advance(self, records: int, size: int) -> None:
        del self._unread[:size]
        self._record, self._offset = self._record + records, self._offset + size

    def _check_payloads(self, ends: Ints) -> Iterator[Good | Damage]:
        starts, bad, done = np.append(0, ends[:-1]), np.empty(len(ends), bool), 0
        _core.check_records(self._unread, MAX_RECORD_BYTES, np.empty_like(ends), bad)
        for row in [*np.flatnonzero(bad).tolist(), len(ends)]:
            if row > done:
                size = int(ends[row - 1] - starts[done])
                yield Good(self._unread[:size], row - done)
                self._advance(row - done, size)
            if row < len(ends):
                size = int(ends[row] - starts[row])
                yield self._damage("payload", size, "the payload fails its CRC")
                self._advance(1, size)
            done = row + 1

    def _header_is_valid(self) -> bool:
        return _core.masked_crc(self._unread[:8]) == _number(self._unread[8:HEADER_BYTES])

    def _recover_payload(self) -> bytes | None:
        """Recover the payload behind a damaged header, or return None.

        A header has the length twice, as a number and as its CRC, and one may be intact. Both are
        tried, and the payload's own CRC shows which is right.
        """
        lengths = _number(self._unread[:8]), _length_with_crc(_number(self._unread[8:HEADER_BYTES]))
        for length in sorted(lengths):
            if length <= MAX_RECORD_BYTES and self._fill(length + OVERHEAD):
                end = HEADER_BYTES + length
                payload = self._unread[HEADER_BYTES:end]
                if _core.masked_crc(payload) == _number(self._unread[end : end + FOOTER_BYTES]):
                    return bytes(payload)
        return None

    def _lose_rest(self, kind: str, problem: str) -> Damage:
        """Skip the rest of the shard, and report it as lost."""
        size = len(self._unread) + sum(map(len, self._buffers))
        damage = self._damage(kind, size, problem)
        self._advance(0, size)
        self._lost_rest = True
        return damage

    def _damage(self, kind: str, lost: int, problem: str) -> Damage:
        return Damage(self._shard.path, self._record, self._offset, kind, lost, problem)


def _describe_format(start: bytes) -> str:
    if other := file_types.other_format(start):
        return f"This is no TFRecord file: it is {other[0]}"
    return f"This may be no TFRecord file: it starts with {start[:24]!r}"


def _number(field: bytearray) -> int:
    return int.from_bytes(field, "little")


def _length_with_crc(masked: int) -> int:
    """The one length under 4 GiB that has this masked CRC, by running CRC-32C backwards."""
    rotated = (masked - _MASK_DELTA) & _ONES
    state = ((rotated << 15 | rotated >> 17) & _ONES) ^ _ONES
    for _ in range(64):
        state = (state ^ _POLYNOMIAL) << 1 | 1 if state >> 31 else state << 1
    return state ^ _ONES


def _inflate_until_damage(shard: Shard) -> Iterator[bytes]:
    """Decompress as much as possible of a damaged stream.

    A zlib call that hits the damage returns no output, so its input is retried byte by byte.
    """
    inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
    for stored in Decompressed(replace(shard, compression="none")):
        at, step = 0, _STEP_BYTES
        while data := stored[at : at + step]:
            before = inflater.copy()
            try:
                yield inflater.decompress(data)
            except zlib.error:
                if step == 1:
                    return
                inflater, step = before, 1
                continue
            at += len(data) - len(inflater.unused_data)
            if inflater.eof:
                inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
