"""What several targets do to make an input reach the parser."""

import copy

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


def edited(data, edits):
    """Each two bytes of `edits` are a place and the value to put there."""
    data = bytearray(data)
    for place, value in zip(edits[::2], edits[1::2], strict=False):
        data[place % len(data)] = value
    return bytes(data)


def _places(value):
    """Each container with each of its keys, at every depth."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def edited_json(document, edits, values):
    """Each two bytes of `edits` pick a place in the document, and which of `values` to put there.

    Mutations of the text would mostly test JSON's syntax, which is not ours to parse.
    """
    document = copy.deepcopy(document)
    for place, number in zip(edits[::2], edits[1::2], strict=False):
        found = list(_places(document))
        container, key = found[place % len(found)]
        container[key] = copy.deepcopy(values[number % len(values)])
    return document


def parsed_column(payloads, spec):
    """The records' column as a worker parses it, and each refused row's SchemaError."""
    count = len(payloads)
    shards, ranges = {0: Shard(b"shard", 0, "", 0, "none")}, np.array([(0, 0, count, 0, 0)], RANGE)
    records = Records(shards, ranges, np.arange(count), 0, settings=Settings(MAX_RECORD_BYTES))
    chunk = Chunk({RECORD: spans_of(payloads)}, np.arange(count), records)
    column = Parse({"x": spec})._apply(chunk, 0).columns["x"]
    assert len(column) == count
    assert all(type(fault) is SchemaError for fault in records.faults.values())
    return column, records.faults


def parsed(payloads, spec):
    """Each record's row, or None where it is refused."""
    column, faults = parsed_column(payloads, spec)
    return [None if row in faults else column[row] for row in range(len(payloads))]
