"""Fuzzes the Snappy framings: the contents must match a plain reading of the blocks.

An input is one byte of option flags, then the contents of the file.
"""

import tempfile
from pathlib import Path

import cramjam

import shardline as sl
from shardline_workers.sources import framing
from shardline_workers.storage import Decompressed, decompress, snappy
from support.framed import framed
from support.snappy import as_hadoop, as_tensorflow

MAX_INPUT_BYTES = 1000
COVERED = [snappy, decompress]
SMALL_READS = 1
PATH = Path(tempfile.mkdtemp(), "shard")


def seeds():
    data = framed([b"one", b"", bytes(range(70)), b"four" * 90])
    for write in (as_tensorflow, as_hadoop):
        yield from (bytes([n]) + write(data, size) for n in range(2) for size in (30, 200, 999))


def plainly(stored, hadoop):
    """The contents, or None unless the file is whole in this framing."""
    contents, left = b"", 0
    while len(stored) >= 4:
        length, stored = int.from_bytes(stored[:4]), stored[4:]
        if hadoop and not left:
            left = length
            continue
        block, stored = stored[:length], stored[length:]
        try:
            if not 0 < len(block) == length or cramjam.snappy.decompress_raw_len(block) > 2**16:
                return None
            piece = bytes(cramjam.snappy.decompress_raw(block))
        except cramjam.DecompressionError:
            return None
        if length > 32 + len(piece) + len(piece) // 6:  # valid, but no compressor writes it
            return None
        contents, left = contents + piece, left - hadoop * len(piece)
    return None if stored or left else contents


def check(data):
    decompress._READ_BYTES = 7 if int.from_bytes(data[:1]) & SMALL_READS else 2**17
    PATH.write_bytes(stored := data[1:])
    readings = [plainly(stored, hadoop) for hadoop in (False, True)]
    if (shard := framing.identify(str(PATH))).compression != "snappy":
        assert readings[0] is None or not stored
        return
    try:
        contents = b"".join(reader := Decompressed(shard))
    except sl.CorruptRecord:
        assert readings[0] is None
        return
    assert contents in readings if reader.complete else readings[0] is None
    start = snappy.first_bytes(stored[:512])
    assert contents.startswith(start) or not reader.complete
