"""Fuzzes stored indexes and checkpoints: a loader gives every record once, or raises `sl.Error`.

The first byte of an input picks the file, and how much valid structure (CRCs, compression) wraps
the rest. For checkpoints, the rest is the file itself, or else edits to a sound one.
"""

import gzip
import struct
import tempfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np

import shardline as sl
from shardline_workers.sources import checkpoints, checkpoints_path, index, indexed_files
from shardline_workers.sources.checkpoints import file_format, finding, pages, reading
from shardline_workers.sources.tfrecord import framing, source
from shardline_workers.storage import decompress
from support.compressed import as_new_process

from ..inputs import edited, sealed

MAX_INPUT_BYTES = 600
COVERED = [indexed_files, index, source, file_format, finding, pages, reading, decompress]
AS_IT_IS, WITH_CRCS, AS_A_BLOCK, AS_SIZES, CHECKPOINTS, EDITED, EDITED_ENTRY = WAYS = range(7)
PAYLOADS = [bytes([number]) * (number % 5) for number in range(12)]
SIZES = [len(payload) + 16 for payload in PAYLOADS]

PATH = Path(tempfile.mkdtemp(), "shard")
PATH.write_bytes(b"".join(map(framing.frame, PAYLOADS)))
SHARD = framing.identify(str(PATH))
index.store(SHARD, [np.array(SIZES)])
INDEX = Path(index.stored_path(SHARD))
SOUND = INDEX.read_bytes()
HEADER = SOUND[: 16 + int.from_bytes(SOUND[:8], "little")]

# Three spans of records of one size, so that a wrong place would give valid records.
LONG_PAYLOADS = [b"%06d" % number * 22_000 for number in range(6)]
COMPRESSED = PATH.with_name("compressed")
COMPRESSED.write_bytes(
    b"".join(gzip.compress(framing.frame(payload), mtime=0) for payload in LONG_PAYLOADS)
)
COMPRESSED_SHARD = framing.identify(str(COMPRESSED))
SCAN = checkpoints.storing(COMPRESSED_SHARD, partial(framing.blocks, limit=2**20))
index.store(COMPRESSED_SHARD, (sizes for sizes, _ in SCAN))
CHECKPOINT_FILE = Path(checkpoints_path(COMPRESSED_SHARD))
SOUND_CHECKPOINTS = CHECKPOINT_FILE.read_bytes()


def parts_of_checkpoints():
    """The header, the rows of the one table, the entries and the directory, without CRCs."""
    header, rest = SOUND_CHECKPOINTS.split(b"\n", 1)
    rows = np.frombuffer(rest, file_format._ROW, 4)
    entries = [rest[at : at + size - 4] for at, size in rows[["at", "size"]][:-1].tolist()]
    return header + b"\n", rows, entries, rest[-8 - int.from_bytes(rest[-4:], "little") + 4 : -8]


def checkpoints_with(way, edits):
    """Edit the table and the directory, or the last entry, and make the CRCs right."""
    header, rows, entries, directory = parts_of_checkpoints()
    table = rows.tobytes()
    if way == EDITED:
        both = edited(table + directory, edits)
        table, directory = both[: len(table)], both[len(table) :]
    else:
        entries[-1] = zlib.compress(edited(zlib.decompress(entries[-1], -15), edits), 4, -15)
        (rows := rows.copy())["size"][-2] = len(entries[-1]) + 4
        table = rows.tobytes()
    parts = map(file_format._sealed, [table, *entries, directory])
    return b"".join([header, *parts, (len(directory) + 4).to_bytes(4, "little")])


assert checkpoints_with(EDITED, b"") == checkpoints_with(EDITED_ENTRY, b"") == SOUND_CHECKPOINTS


def seeds():
    yield bytes([CHECKPOINTS]) + SOUND_CHECKPOINTS
    yield from (bytes([way, place, 3]) for way in (EDITED, EDITED_ENTRY) for place in (0, 2, 36))
    sizes = struct.pack(f"<{len(SIZES)}I", *SIZES)
    yield from (bytes([way]) + SOUND for way in (AS_IT_IS, WITH_CRCS))
    yield from (bytes([AS_A_BLOCK]) + zlib.compress(sizes, level) for level in (0, 9))
    yield bytes([AS_SIZES]) + sizes


def check(data):
    way, stored = int.from_bytes(data[:1]) % len(WAYS), data[1:]
    if way == WITH_CRCS:
        stored = sealed(stored)
    elif way in (AS_A_BLOCK, AS_SIZES):
        block = zlib.compress(stored) if way == AS_SIZES else stored
        stored = HEADER + framing.frame(block) + framing.frame(b"")
    elif way in (EDITED, EDITED_ENTRY):
        stored = checkpoints_with(way, stored)
    path, payloads, target = PATH, PAYLOADS, INDEX
    if way >= CHECKPOINTS:
        path, payloads, target = COMPRESSED, LONG_PAYLOADS, CHECKPOINT_FILE
    target.write_bytes(stored)
    as_new_process()
    try:
        with sl.Loader(sl.Dataset.from_records(path), 100, shuffle=256, workers=0) as loader:
            records = [record for batch in loader for record in batch["record"]]
    except sl.Error:
        assert way not in (AS_IT_IS, CHECKPOINTS), "damage that a CRC shows must only cost a scan"
    else:
        assert sorted(records) == sorted(payloads)
