"""Finds *checkpoints* in a gzip or zlib file: places at which inflating can start.

A checkpoint can be at any inflated offset, however large the file's deflate blocks are. It needs
the header of the block that it is in, the position of the next code, and the last 32 KiB of output,
which that code and later ones may copy from. Most of that *history* is never copied, and is stored
as zeros.

ISA-L, which does the reading, can start only at a whole byte and at the start of a block. So a
checkpoint has a *lead-in* to put before the file's bytes: empty blocks, then the block's header,
and then the first bits of the code. The empty blocks make it end on a whole byte.
"""

import struct
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from isal import igzip_lib, isal_zlib

from shardline_loader.shards import Shard

from .decompress import Entry, damaged_stream
from .system_zlib import Mark, ZlibInflater

HISTORY_BYTES = 32 * 1024
_LONGEST_COPY = 258
_HEADER_BYTES = 1024  # more than any block's header takes


class Checkpoint(NamedTuple):
    offset: int  # in inflated bytes
    start: int  # the byte of the file that follows the lead-in
    crc: int  # `span_crc` of the *span*: the inflated bytes from here to the next checkpoint
    entry: Entry


def span_crc(offset: int, data: bytes | memoryview = b"") -> int:
    """The CRC of a span, which also covers its offset: the right bytes elsewhere don't pass."""
    return isal_zlib.crc32(data, isal_zlib.crc32(b"%d" % offset))


class _Bits(NamedTuple):
    """A string of bits, whose first is the lowest of `value`, as deflate packs them."""

    value: int = 0
    length: int = 0


def _joined(*parts: tuple[int, int]) -> _Bits:
    value = length = 0
    for own, count in parts:
        value, length = value | own << length, length + count
    return _Bits(value, length)


# A block of fixed codes, with only the code that ends it: 10 bits.
_EVEN_PADDING = _joined((0b010, 3), (0, 7))
# An empty block of dynamic codes: 95 bits.
_ODD_PADDING = _joined(
    (0b100, 3),
    (0, 5),  # 257 literal and length codes,
    (1, 5),  # 2 distance codes,
    (15, 4),  # and 19 codes for their lengths,
    (1 << 3 * 2 | 1 << 3 * 17, 3 * 19),  # of which "a run of zeros" and "1" take a bit each.
    (1 | (138 - 11) << 1, 8),  # Two runs, for the literals up to 254.
    (1 | (117 - 11) << 1, 8),
    (0, 4),  # Literal 255, the end of the block and both distances have length 1.
    (1, 1),  # The end of the block.
)


def _whole_bytes(bits: _Bits) -> bytes:
    """The bits, after the empty blocks that fill their last byte."""
    if bits.length % 2:
        bits = _joined(_ODD_PADDING, bits)
    while bits.length % 8:
        bits = _joined(_EVEN_PADDING, bits)
    return bits.value.to_bytes(bits.length // 8, "little")


@dataclass
class _Open:
    """A checkpoint that is not complete: its span goes on, or its history may still be copied."""

    offset: int
    start: int
    entry: Entry
    crc: int
    following: bytes = b""  # the file's bytes from `start`, once the history is out of reach


class CheckpointFinder:
    """Give it the file's bytes with `feed`, and then the offsets, rising, of its checkpoints."""

    def __init__(self, shard: Shard) -> None:
        self._shard, self._inflater = shard, ZlibInflater()
        self._input: deque[bytes] = deque()
        self._recent, self._recent_at = bytearray(), 0  # the file's bytes that may still be needed
        self._offset, self._history = 0, b""
        self._block_at, self._header = 0, _Bits()
        self._open: deque[_Open] = deque()

    def feed(self, data: bytes | bytearray) -> None:
        self._input.append(bytes(data))

    def add(self, offset: int) -> Iterator[Checkpoint]:
        """Put a checkpoint here, and yield the earlier ones that are now complete.

        The bytes that were fed must inflate to beyond `offset`.
        """
        self._inflate_to(offset, to_next_code=True)
        mark = self._inflater.mark()
        history = self._history[: len(self._history) - mark.emitted][-HISTORY_BYTES:]
        entry = Entry(self._lead_in(mark), history, mark.emitted)
        self._open.append(_Open(offset, -(-mark.bit // 8), entry, span_crc(offset)))
        while self._open[0].offset + HISTORY_BYTES <= offset:
            yield self._completed()

    def finish(self, offset: int) -> Iterator[Checkpoint]:
        """End the last span here, and yield the remaining checkpoints."""
        self._inflate_to(offset, to_next_code=False)
        while self._open:
            yield self._completed()

    def _inflate_to(self, offset: int, to_next_code: bool) -> None:
        inflater, waits = self._inflater, False
        while self._offset < offset or (to_next_code and not waits):
            if inflater.needs_input and self._input:
                self._give_input()
            try:
                step = inflater.step(offset - self._offset)
            except zlib.error as error:
                raise damaged_stream(self._shard, self._offset, error) from None
            self._note_output(step.output)
            if step.at_block:
                self._block_at = inflater.bit
            elif step.after_header:
                self._header = self._bits(self._block_at, inflater.bit)
            stopped = step.at_block or step.after_header or step.after_member
            starved = inflater.needs_input and bool(self._input)
            waits = not (stopped or starved)
            if waits and not step.output and self._offset < offset:
                raise damaged_stream(self._shard, self._offset, "zlib finds no more")

    def _give_input(self) -> None:
        needed = [self._inflater.bit // 8 - _HEADER_BYTES]
        for point in self._open:
            if not point.following and point.offset + HISTORY_BYTES <= self._offset:
                point.following = self._following(point)
            if not point.following:
                needed.append(point.start)
        if (spare := min(needed) - self._recent_at) > 0:
            del self._recent[:spare]
            self._recent_at += spare
        self._inflater.give(data := self._input.popleft())
        self._recent += data

    def _note_output(self, output: bytes) -> None:
        if output:
            kept = HISTORY_BYTES + _LONGEST_COPY
            self._history = (self._history + output[-kept:])[-kept:]
            self._offset += len(output)
            if self._open:
                self._open[-1].crc = isal_zlib.crc32(output, self._open[-1].crc)

    def _bits(self, start: int, stop: int) -> _Bits:
        data = self._recent[start // 8 - self._recent_at : -(-stop // 8) - self._recent_at]
        value = int.from_bytes(data, "little") >> start % 8
        return _Bits(value & (1 << stop - start) - 1, stop - start)

    def _lead_in(self, mark: Mark) -> bytes:
        if left := mark.stored_left:
            return struct.pack("<BHH", mark.last_block, left, left ^ 0xFFFF)
        return _whole_bytes(_joined(self._header, self._bits(mark.bit, mark.bit + -mark.bit % 8)))

    def _following(self, point: _Open) -> bytes:
        return point.following or bytes(self._recent[point.start - self._recent_at :])

    def _completed(self) -> Checkpoint:
        point = self._open.popleft()
        try:
            history = _copied(point.entry.history, point.entry.lead_in + self._following(point))
        except igzip_lib.IsalError as error:  # type: ignore[misc]
            raise damaged_stream(self._shard, point.offset, error) from None
        return Checkpoint(
            point.offset, point.start, point.crc, point.entry._replace(history=history)
        )


# Two made-up histories that differ at every place, and together spell each place's number.
_PLACES = np.arange(HISTORY_BYTES)
_LOW = _PLACES.astype(np.uint8)
_HIGH = (_PLACES >> 8 | ~_PLACES & 128).astype(np.uint8)


def _copied(history: bytes, blocks: bytes) -> bytes:
    """The history from the first byte that these deflate blocks copy, with zeros for the others.

    Output that was copied from the history is the output that changes with it.
    """
    low, high = (
        np.frombuffer(_start_of(blocks, each.tobytes()), np.uint8) for each in (_LOW, _HIGH)
    )
    copies = low != high
    places = (high[copies] & 127).astype(np.intp) << 8 | low[copies]
    whole = np.frombuffer(history.rjust(HISTORY_BYTES, b"\0"), np.uint8)
    sparse = np.zeros(HISTORY_BYTES, np.uint8)
    sparse[places] = whole[places]
    return sparse[places.min(initial=HISTORY_BYTES) :].tobytes()


def _start_of(blocks: bytes, history: bytes) -> bytes:
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE, zdict=history)
    return inflater.decompress(blocks, HISTORY_BYTES)
