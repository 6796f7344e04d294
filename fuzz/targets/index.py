"""Fuzzes stored indexes: a loader must give every record once, or raise an `sl.Error`.

The first byte of an input picks how much valid structure (CRCs, compression) wraps the rest.
"""

import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np

import shardline as sl
from shardline_workers.sources.tfrecord import framing, index, source

from ..inputs import sealed

MAX_INPUT_BYTES = 600
COVERED = [index, source]
AS_IT_IS, WITH_CRCS, AS_A_BLOCK, AS_SIZES = range(4)
PAYLOADS = [bytes([number]) * (number % 5) for number in range(12)]
SIZES = [len(payload) + 16 for payload in PAYLOADS]

PATH = Path(tempfile.mkdtemp(), "shard")
PATH.write_bytes(b"".join(map(framing.frame, PAYLOADS)))
SHARD = framing.identify(str(PATH))
index.store(SHARD, [np.array(SIZES)])
INDEX = Path(index.stored_path(SHARD))
SOUND = INDEX.read_bytes()
HEADER = SOUND[: 16 + int.from_bytes(SOUND[:8], "little")]


def seeds():
    sizes = struct.pack(f"<{len(SIZES)}I", *SIZES)
    yield from (bytes([way]) + SOUND for way in (AS_IT_IS, WITH_CRCS))
    yield from (bytes([AS_A_BLOCK]) + zlib.compress(sizes, level) for level in (0, 9))
    yield bytes([AS_SIZES]) + sizes


def check(data):
    way, stored = int.from_bytes(data[:1]) % 4, data[1:]
    if way == WITH_CRCS:
        stored = sealed(stored)
    elif way != AS_IT_IS:
        block = zlib.compress(stored) if way == AS_SIZES else stored
        stored = HEADER + framing.frame(block) + framing.frame(b"")
    INDEX.write_bytes(stored)
    try:
        with sl.Loader(sl.Dataset.from_records(PATH), 100, shuffle=256, workers=0) as loader:
            records = [record for batch in loader for record in batch["record"]]
    except sl.Error:
        assert way != AS_IT_IS, "damage that a CRC shows must only cost a walk of the shard"
    else:
        assert sorted(records) == sorted(PAYLOADS)
