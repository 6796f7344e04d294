"""Has the `array_record` library check and decode groups of records.

The library opens only local files, and parses a file's whole footer each time. So the groups that a
task needs, from all its shards, are copied into one temporary ArrayRecord file with a footer of its
own. A task's cost then depends on neither the size nor the number of the shards, no file stays
open, and local and remote shards are read alike.
"""

import os
import tempfile
from collections.abc import Sequence
from functools import cache
from typing import BinaryIO

import numpy as np

from shardline_loader.data import Ints, runs
from shardline_loader.errors import Error
from shardline_loader.native import _core
from shardline_workers.extras import require

from . import riegeli
from .riegeli import BLOCK_BYTES, BLOCK_HEADER_BYTES, Damaged, Groups, varint

MAGIC = 0x71930E704FDAE05E  # in a file's last block, after the footer's offset

# With one buffer for the whole file, the library does its work in the calling thread.
_OPTIONS = "readahead_buffer_size:1G,max_parallelism:0"
_signature = cache(riegeli.signature)


def decode(pieces: Sequence[Groups]) -> list[bytes]:
    """The records of all these groups, in order. Raises Damaged if any group is."""
    library = require("array_record.python.array_record_module", "array-record")
    counts = np.array([count for piece in pieces for count in piece.counts], np.int64)
    if not len(counts):
        return []
    most = int(counts.max())
    try:
        with _temporary_file() as file:
            _write(file, pieces, most)
            reader = library.ArrayRecordReader(f"/dev/fd/{file.fileno()}", _OPTIONS)
            if not reader.ok():
                reader.close()  # raises the reason
    except (OSError, RuntimeError) as error:
        raise Error(
            f"a temporary file for decoding ArrayRecord failed ({error}). "
            "Check the free memory, and the limit on open files."
        ) from None
    try:
        records: list[bytes] = reader.read_all()
    except RuntimeError:
        raise Damaged from None
    if counts.min() == most:
        return records
    # The library numbers the records as if all groups were equally large.
    return [records[n] for n in runs(np.arange(len(counts)) * most, counts).tolist()]


def _temporary_file() -> BinaryIO:
    try:
        return open(_core.memory_file("shardline-array-record"), "wb")
    except OSError:  # only Linux has these
        return tempfile.TemporaryFile()


def _write(file: BinaryIO, pieces: Sequence[Groups], group_size: int) -> None:
    def put(start: int, data: bytes | memoryview) -> int:
        file.seek(start)
        return start + file.write(data)

    def next_block(offset: int) -> int:
        return offset + -offset % BLOCK_BYTES

    end, shifts = put(0, _signature()), []
    for piece in pieces:
        # A block header holds its distance from the ends of its group, so it must stay aligned.
        free = all(_in_one_block(start, len(piece.data)) for start in (piece.offset, end))
        start = end if free else end + (piece.offset - end) % BLOCK_BYTES
        shifts.append(start - piece.offset)
        end = put(start, piece.data)
    starts = np.array([start for piece in pieces for start in piece.starts], np.int64)
    starts += np.repeat(shifts, [len(piece.starts) for piece in pieces])
    footer = next_block(end)
    last = next_block(put(footer, riegeli.framed(footer, *_footer(starts, group_size))))
    postscript = b"\x08" + varint(footer) + b"\x10" + varint(MAGIC)
    put(last, riegeli.framed(last, bytes([len(postscript)]), postscript))
    file.flush()
    os.ftruncate(file.fileno(), last + BLOCK_BYTES)


def _in_one_block(start: int, size: int) -> bool:
    return BLOCK_HEADER_BYTES < start % BLOCK_BYTES <= BLOCK_BYTES - size


def _footer(starts: Ints, group_size: int) -> tuple[bytes, bytes]:
    """The sizes and bytes of a footer's records: the totals, and then an entry for each group.

    The library needs each entry's offset, and the record count of only the first.
    """
    totals = b"\x08\x01\x10" + varint(len(starts)) + b"\x18" + varint(len(starts) * group_size)
    totals = b"\n" + varint(len(totals)) + totals
    width, count = len(varint(int(starts[-1]))), b"\x18" + varint(group_size)
    entries = np.full((len(starts), 1 + width), 8, np.uint8)
    entries[:, 1:] = starts[:, None] >> 7 * np.arange(width) & 127
    entries[:, 1:-1] |= 128
    sizes = bytes([len(totals), len(count) + 1 + width]) + bytes([1 + width]) * (len(starts) - 1)
    return sizes, totals + count + entries.tobytes()
