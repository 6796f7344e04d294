"""Fuzzes TFRecord reading: the records and the error must match a simple reference reader.

An input is one byte of option flags, then the contents of the file before any compression.
"""

import itertools
import struct
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import shardline as sl
from shardline_loader.native import _core
from shardline_loader.tasks import MAX_RECORD_BYTES
from shardline_workers.sources import stream
from shardline_workers.sources.tfrecord import framing, source
from shardline_workers.storage import decompress, file_types
from support.framed import COMPRESSORS, framed, masked_crc

from ..inputs import sealed

MAX_INPUT_BYTES = 1000
COVERED = [framing, decompress, file_types, stream, source]
SEAL, GZIP, ZLIB, SMALL_READS, PORTABLE = 1, 2, 4, 8, 16
PATH = Path(tempfile.mkdtemp(), "shard")


def seeds():
    for payloads in ([], [b""], [b"one", b"", bytes(range(70)), b"four" * 9, b"five"]):
        data = framed(payloads)
        yield from (bytes([choices]) + data for choices in range(32))
        for compress in COMPRESSORS.values():
            yield b"\0" + compress(data[:30]) + compress(data[30:])
    yield b"\0" + zlib.compress(framed([b"%d" % n**9 for n in range(40)]), wbits=31)  # own codes


def records_in(data):
    """The payloads before any damage, and the offset of the damage or None."""
    payloads, at = [], 0
    while at < len(data):
        end = at + 16 + int.from_bytes(data[at : at + 8], "little")
        if end > len(data) or framed([data[at + 12 : end - 4]]) != data[at:end]:
            return payloads, at
        payloads.append(data[at + 12 : end - 4])
        at = end
    return payloads, None


def inflated(stored):
    """The file's contents by Python's zlib, and whether they are complete."""
    if stored[8:12] == struct.pack("<I", masked_crc(stored[:8])):
        return stored, True
    if stored[:2] == b"\x1f\x8b":
        window_bits = 31
    elif len(stored) > 1 and stored[0] & 0x8F == 8 and int.from_bytes(stored[:2]) % 31 == 0:
        window_bits = 15
    else:
        return stored, True
    contents = b""
    while stored:
        member = zlib.decompressobj(window_bits)
        contents += member.decompress(stored)
        stored = member.unused_data
    return contents, member.eof


def ends_with_checksum(stored, contents):
    tails = (contents[start:] for start in range(len(contents) + 1))
    return any(
        stored.endswith(struct.pack(">I", zlib.adler32(tail)))
        or stored.endswith(struct.pack("<II", zlib.crc32(tail), len(tail)))
        for tail in tails
    )


def check(data):
    choices, stored = int.from_bytes(data[:1]), data[1:]
    _core.use_portable_code(bool(choices & PORTABLE))
    small = choices & SMALL_READS  # so that a short file has records that lie across reads
    decompress._BUFFER_BYTES = framing._WALK_BYTES = 29 if small else 2**18
    framing._SEEK_PAST_BYTES = 20 if small else 2**15
    stored = sealed(stored) if choices & SEAL else stored
    if choices & (GZIP | ZLIB):
        stored = COMPRESSORS["gzip" if choices & GZIP else "zlib"](stored)
    PATH.write_bytes(stored)

    payloads, sizes, error = [], [], None
    try:
        payloads.extend(sl.read(PATH))
    except sl.Error as raised:
        error = raised
    with suppress(sl.Error):
        walk = source.TFRecords(())._record_sizes(framing.identify(str(PATH)), MAX_RECORD_BYTES)
        sizes = list(itertools.chain.from_iterable(block.tolist() for block, _ in walk))
        assert sizes[: len(payloads)] == [len(payload) + 16 for payload in payloads]
    assert error or len(sizes) == len(payloads)

    if framing.identify(str(PATH)).compression not in ("none", "gzip", "zlib"):
        return  # the reference reader has no other codec
    try:
        contents, complete = inflated(stored)
    except zlib.error:
        # ISA-L takes some flaws that zlib refuses, such as reserved flags, but no wrong checksum.
        assert error or ends_with_checksum(stored, framed(payloads))
        return
    expected, damage = records_in(contents)
    assert (error is None) == (complete and damage is None)
    if not complete:  # how much comes out of a cut stream is up to the library
        assert payloads[: len(expected)] == expected[: len(payloads)]
        return
    assert payloads == expected
    if isinstance(error, sl.CorruptRecord):
        assert error.offset == damage
    elif error:
        assert int.from_bytes(contents[damage : damage + 8], "little") > MAX_RECORD_BYTES
