"""Reads and writes streams of Snappy blocks, as TensorFlow and Hadoop frame them.

TensorFlow puts each block's compressed length before it. Hadoop also puts the total decompressed
length before each group of blocks. Both are big-endian uint32s. Neither framing has a magic number,
a checksum or a trailer. A block starts with its own decompressed length, as a varint.
"""

from collections.abc import Generator, Iterator
from typing import Any

from shardline_loader.errors import printable

from ..extras import MissingExtra, require

EMPTY_HADOOP_FILE = bytes(4)

_LENGTH_BYTES, _VARINT_BYTES = 4, 5
_MAX_BLOCK_BYTES = 2**31  # TensorFlow writes a large record as one block
_MAX_GROWTH = 22  # the densest element copies 64 bytes, and takes 3
_WRITTEN_BLOCK_BYTES = 128 * 1024  # TensorFlow's reader needs a block to fit in 256 KiB
_TRIAL_BYTES = 512


class BadBlock(Exception):
    """A block, or a length before it, is damaged."""


def first_bytes(head: bytes) -> bytes | None:
    """What a file's head decompresses to, or None if it is no Snappy stream. Needs no library."""
    tensorflows = _start_of_block(head)
    return _start_of_hadoop_group(head) if tensorflows is None else tensorflows


def decompressed(path: str, stored: Iterator[bytes | bytearray]) -> Generator[bytes, None, bool]:
    """Yield each block's contents. Returns False if the stream is cut short."""
    cramjam, held = _library(path), bytearray()

    def fill(size: int) -> bool:
        while len(held) < size and (data := next(stored, None)) is not None:
            held.extend(data)
        return len(held) >= size

    fill(_TRIAL_BYTES)
    hadoop, left = _start_of_block(bytes(held[:_TRIAL_BYTES])) is None, 0
    while fill(_LENGTH_BYTES):
        length = int.from_bytes(held[:_LENGTH_BYTES])
        del held[:_LENGTH_BYTES]
        if hadoop and not left:
            left = length
            continue
        # Checked first, so that a damaged length is neither buffered nor taken for a cut.
        if not fill(min(length, _VARINT_BYTES)):
            return False
        size, _ = _varint(held)
        if not _can_hold(length, size) or (hadoop and size > left):
            raise BadBlock(f"a block of {length:,} bytes can't hold the {size:,} that it claims")
        if not fill(length):
            return False
        try:
            block = bytes(cramjam.snappy.decompress_raw(held[:length]))
        except cramjam.DecompressionError as error:
            raise BadBlock(error) from None
        del held[:length]
        left -= size if hadoop else 0
        yield block
    return not held and not left


class Compressor:
    """Writes TensorFlow's framing, with the methods of zlib's compressors."""

    def __init__(self) -> None:
        self._snappy, self._held = _library("the copy").snappy, bytearray()

    def compress(self, data: bytes | bytearray, /) -> bytes:
        self._held += data
        return self._blocks(len(self._held) - len(self._held) % _WRITTEN_BLOCK_BYTES)

    def flush(self) -> bytes:
        return self._blocks(len(self._held))

    def _blocks(self, size: int) -> bytes:
        parts = (
            self._held[at : at + _WRITTEN_BLOCK_BYTES]
            for at in range(0, size, _WRITTEN_BLOCK_BYTES)
        )
        blocks = [bytes(self._snappy.compress_raw(part)) for part in parts]
        del self._held[:size]
        return b"".join(len(block).to_bytes(_LENGTH_BYTES) + block for block in blocks)


def _library(path: str) -> Any:
    try:
        return require("cramjam", "snappy")
    except MissingExtra as error:
        message = f"{printable(path)} is compressed with Snappy, and {error}"
        raise MissingExtra(message, error.extra) from None


def _varint(data: bytes | bytearray) -> tuple[int, int]:
    """The number at the start of the data, and how many bytes it takes."""
    value = count = 0
    for count, byte in enumerate(data[:_VARINT_BYTES], 1):
        value |= (byte & 0x7F) << 7 * (count - 1)
        if byte < 0x80:
            break
    return value, count


def _can_hold(length: int, size: int) -> bool:
    """Whether a Snappy compressor can turn `size` bytes into a block of `length`."""
    return 0 < length <= 32 + size + size // 6 and size <= min(
        _MAX_GROWTH * length, _MAX_BLOCK_BYTES
    )


def _start_of_hadoop_group(head: bytes) -> bytes | None:
    total, (size, _) = int.from_bytes(head[:_LENGTH_BYTES]), _varint(head[2 * _LENGTH_BYTES :])
    return _start_of_block(head[_LENGTH_BYTES:]) if 0 < size <= total else None


def _start_of_block(head: bytes) -> bytes | None:
    """Decompress the part of a block that follows its length in `head`. None if it is invalid."""
    length = int.from_bytes(head[:_LENGTH_BYTES])
    block = head[_LENGTH_BYTES:][:length]
    (size, at), contents = _varint(block), bytearray()
    if not block or not _can_hold(length, size):
        return None
    while at < len(block):
        kind, count = block[at] & 3, block[at] >> 2
        extra = (max(0, count - 59), 1, 2, 4)[kind]
        number = int.from_bytes(block[at + 1 : at + 1 + extra], "little")
        if (at := at + 1 + extra) > len(block):
            break
        if not kind:  # a literal
            count = (number if extra else count) + 1
            contents += block[at : at + count]
            at += count
            continue
        count, back = (
            ((count & 7) + 4, count >> 3 << 8 | number) if kind == 1 else (count + 1, number)
        )
        if not 0 < back <= len(contents):
            return None
        contents += (contents[-back:] * count)[:count]
    fits = (at, len(contents)) == (length, size) if len(block) == length else at <= length
    return bytes(contents) if fits and len(contents) <= size else None
