"""TFRecord framing written out from its definition, and short ways to read records back."""

import gzip
import struct
import zlib

import pytest

import shardline as sl
import support
from shardline_loader.native import _core

COMPRESSORS = {
    None: bytes,
    "gzip": lambda data: gzip.compress(data, 6, mtime=0),
    "zlib": zlib.compress,
}


def _crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _TABLE[(crc ^ byte) & 0xFF]
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def header(length):
    field = struct.pack("<Q", length)
    return field + struct.pack("<I", masked_crc(field))


def framed(payloads):
    return b"".join(header(len(p)) + p + struct.pack("<I", masked_crc(p)) for p in payloads)


def loaded(files, **arguments):
    """What sl.read yields, but through a Loader."""
    with sl.Loader(sl.Dataset.from_records(files), 1, **{"workers": 0} | arguments) as loader:
        for batch in loader:
            yield from batch["record"]


def one_batch(folder, records, features, **arguments):
    path = support.write_file(folder / "shard", records)
    (batch,) = support.batches(sl.Dataset(path, features, **arguments), len(records))
    return batch


def code_paths(autouse=False):
    """A fixture that runs a test with and without the CPU's optional instructions."""

    @pytest.fixture(params=[False, True], ids=["accelerated", "portable"], autouse=autouse)
    def either_code(request):
        _core.use_portable_code(request.param)
        yield
        _core.use_portable_code(False)

    return either_code
