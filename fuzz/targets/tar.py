"""Fuzzes tar reading: a file that is accepted must have the samples that tarfile finds in it.

An input is one byte of option flags, then the contents of the file.
"""

import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import shardline as sl
from shardline_workers.sources import Damage, Tars
from shardline_workers.sources.tar import framing, headers, samples, source
from shardline_workers.storage import decompress
from support.tars import by_shardline, by_tarfile, tarred

MAX_INPUT_BYTES = 6200
COVERED = [headers, framing, samples, source]
SEAL, END, SMALL_READS = 1, 2, 4
PATH = Path(tempfile.mkdtemp(), "shard.tar")


def seeds():
    members = [
        ("a.cls", b"1"),
        ("a", b"", tarfile.DIRTYPE),
        ("d" * 60 + "/" + "é" * 30 + ".x", b"2"),
    ]
    for kind in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        for own in (members, members[::-1], [("__a__/b.c", b""), ("b/._c.d", b""), ("b/.d", b"")]):
            yield from (bytes([n]) + tarred(own, kind).rstrip(b"\0") for n in range(8))


def sealed(data):
    """With the checksum made right in each block that has a header's magic number."""
    data = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return bytes(data)


def tarfile_differs(data):
    """Whether it has what tarfile reads otherwise than tar does, or what no writer makes."""
    blocks = [data[at : at + 512] for at in range(0, len(data) - 511, 512)]
    with suppress(tarfile.HeaderError):
        entries = [
            (block, tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape"))
            for block in blocks
            if headers.starts_with_header(block)
        ]
        names = "".join("N" if e.type in b"LxX" else "-" for _, e in entries if e.type != b"K")
        return (
            "NN" in names  # two long names for one file
            or any(entry.type == b"g" for _, entry in entries)
            or any(block[345] and block[257:263] == b"ustar " for block, _ in entries)
        )
    return True  # a flaw in a field that samples don't need, such as the owner


def check(data):
    choices, stored = int.from_bytes(data[:1]), data[1:]
    decompress._BUFFER_BYTES = framing._WALK_BYTES = 700 if choices & SMALL_READS else 2**18
    stored += bytes(-len(stored) % 512 + 1024) if choices & END else b""
    stored = sealed(stored) if choices & SEAL else stored
    PATH.write_bytes(stored)
    tars = Tars((str(PATH),))
    try:
        (shard,) = tars.manifest().shards
        damaged = any(isinstance(found, Damage) for found in tars.scan(shard, lambda _: None))
    except sl.Error:
        return
    try:
        found = list(by_shardline(PATH))
    except sl.Error:
        assert damaged
        return
    assert not damaged
    assert len(sl.Dataset.from_tar(PATH, {"__key__": sl.Fixed("str")})) == len(found)
    if shard.compression == "none":
        assert stored.endswith(bytes(1024))
        # The webdataset library's regular expression treats a newline in a name as no other byte.
        if not tarfile_differs(stored) and not any(map(has_newline, found)):
            assert found == by_tarfile(stored)


def has_newline(sample):
    return b"\n" in sample["__key__"] or "\n" in "".join(sample)
