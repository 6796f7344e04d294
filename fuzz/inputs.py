"""What several targets do to make an input reach the parser."""

import numpy as np

from shardline_loader.data import Spans, offsets_of
from shardline_loader.errors import SchemaError
from shardline_loader.native import _core
from shardline_loader.shards.manifest import Shard
from shardline_loader.shards.ranges import RANGE
from shardline_loader.tasks import Settings
from shardline_workers.chunk.rows import RECORD, Chunk, Records
from shardline_workers.features.parse import Parse
from shardline_workers.sources.tfrecord.framing import frame

MAX_RECORD_BYTES = 2**20


def exact(data):
    """A copy that ends where its memory does: ASan would allow a read of a bytes object's NUL."""
    return np.frombuffer(data, np.uint8).copy()


def spans_of(payloads):
    offsets = offsets_of(list(map(len, payloads)))
    return Spans(exact(b"".join(payloads)), offsets[:-1], offsets[1:])


def sealed(data):
    """With each record's two CRCs made right, since no mutation would find them."""
    data, at = bytearray(data), 0
    while at + 12 <= len(data):
        length = int.from_bytes(data[at : at + 8], "little")
        data[at + 8 : at + 12] = _core.masked_crc(data[at : at + 8]).to_bytes(4, "little")
        if (end := at + 16 + length) <= len(data):
            data[at:end] = frame(bytes(data[at + 12 : end - 4]))
        at = end
    return bytes(data)


def parsed(payloads, spec):
    """Each record's row as a worker parses it, or None where it is refused with a SchemaError."""
    count = len(payloads)
    shards, ranges = {0: Shard(b"shard", 0, "", 0, "none")}, np.array([(0, 0, count, 0, 0)], RANGE)
    records = Records(shards, ranges, np.arange(count), 0, settings=Settings(MAX_RECORD_BYTES))
    chunk = Chunk({RECORD: spans_of(payloads)}, np.arange(count), records)
    column = Parse({"x": spec})._apply(chunk, 0).columns["x"]
    assert len(column) == count
    assert all(type(fault) is SchemaError for fault in records.faults.values())
    return [None if row in records.faults else column[row] for row in range(count)]
