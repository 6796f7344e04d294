"""An ArrayRecord footer parses as protobuf reads it, and damage never gives a wrong record.

An input is tried as a footer's entries, each after a byte with its length. It is also tried as
edits to a file that the library wrote: a byte that picks the file, then offsets and values.
"""

import struct
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from array_record.python.array_record_module import ArrayRecordWriter

import shardline as sl
from shardline_workers.sources import RecordFiles, chunks, payloads_in
from shardline_workers.sources.array_record import decoding, footer, riegeli, source
from support.example_wire import message_classes, varint

MAX_INPUT_BYTES = 120
COVERED = [decoding, footer, riegeli, source]
RECORDS = [bytes([number]) * (number % 5 * 9) for number in range(140)]
OPTIONS = ["group_size:1", "group_size:3,snappy", "group_size:70,brotli", "group_size:9,transpose"]
END = 2**40
ENTRY = message_classes(
    """
    message_type {
      name: "Entry" field { name: "offset" number: 1 type: TYPE_UINT64 }
      field { name: "size" number: 2 type: TYPE_UINT64 }
      field { name: "count" number: 3 type: TYPE_UINT64 }
    }
    """
)["Entry"]
FOLDER = tempfile.TemporaryDirectory()


def seeds():
    entries = (b"\x08" + varint(64 + 900 * n) + b"\x10\x09\x18" + varint(n + 1) for n in range(4))
    yield b"".join(bytes([len(entry)]) + entry for entry in entries)
    for number in range(len(OPTIONS)):
        for offset in (72, 89, 96, 110, 500, 2**16 + 70):
            yield struct.pack("<BIB", number, offset, 255)


@cache
def written(options):
    writer = ArrayRecordWriter(path := f"{FOLDER.name}/written", options)
    for record in RECORDS:
        writer.write(record)
    writer.close()
    return Path(path).read_bytes()


def check_entries(data):
    entries = []
    while data:
        entries.append(data[1 : 1 + data[0]])
        data = data[1 + data[0] :]
    try:
        found = footer.parse_entries(entries, END)
    except riegeli.Damaged:
        return
    messages = list(map(ENTRY.FromString, entries))
    assert found.offsets[1:-1].tolist() == [message.offset for message in messages[1:]]
    assert found.records[-1] == sum(message.count for message in messages)
    assert found.decoded[-1] == sum(message.size for message in messages)


def check_edits(data):
    stored = bytearray(written(OPTIONS[int.from_bytes(data[:1]) % len(OPTIONS)]))
    edits = data[1:]
    for offset, value in struct.iter_unpack("<IB", edits[: len(edits) // 5 * 5]):
        stored[offset % len(stored)] = value
    (path := Path(FOLDER.name, "edited")).write_bytes(stored)
    footer.read_footer.cache_clear()  # the file's time may not have changed
    files, seen = RecordFiles((str(path),)), 0
    with suppress(sl.CorruptRecord):
        for shard in files.manifest().shards:
            for chunk in chunks(files, shard):
                numbers = shard.first_record + chunk.records.numbers[chunk.origins]
                assert payloads_in(chunk) == [RECORDS[number] for number in numbers]
                seen += len(chunk) + len(chunk.records.faults)
        assert seen == len(RECORDS)


def check(data):
    check_entries(data)
    check_edits(data)
