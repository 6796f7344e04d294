"""Files that are no shards are refused as what they are, and so are records past the limit."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys
import zipfile

import pytest

import shardline as sl
from support import write_file
from support.example_wire import field
from support.framed import COMPRESSORS, framed, header, loaded
from support.tars import tarred

SHARD = framed([b"one", b"two"])


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("shard", SHARD)
    return buffer.getvalue()


OTHERS = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "git-annex pointer": b"/annex/objects/SHA256E-s9--00.tfrecord\n",
    "web page": b"\n<!DOCTYPE html>\n<html><title>Sign in</title></html>",
    "XML error": b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    "zip archive": zipped(),
    "tar archive.*Dataset.from_tar": tarred([("shard", SHARD)]),
    "zstd": b"\x28\xb5\x2f\xfd\x20\x26\x31\x01\x00" + SHARD,
    "sNaPpY": b"\xff\x06\0\0sNaPpY\x01\x2a\0\0" + bytes(4) + SHARD,
    "NumPy": b"\x93NUMPY\x01\x00v\x00{'descr': '<i8'}",
    "Parquet.*Dataset.from_parquet": b"PAR1\x15\x04" + bytes(40) + b"PAR1",
}


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("what", OTHERS)
def test_each_is_named(tmp_path, what, compression):
    path = tmp_path / "train.tfrecord"
    path.write_bytes(COMPRESSORS[compression](OTHERS[what]))
    inside = "inside its gzip, " if compression else ""
    for read in (
        lambda: list(sl.read(path)),
        lambda: list(loaded(path, skip_errors=10)),
        lambda: sl.Dataset(path).head(1),
    ):
        with pytest.raises(sl.Error, match=f"tfrecord is no TFRecord file: {inside}it is .*{what}"):
            read()


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("what", [*(what for what in OTHERS if "from_tar" not in what), "TFRecord"])
def test_from_tar_names_each_too(tmp_path, what, compression):
    for padding in (b"", bytes(512)):  # less and more than a tar header
        data = OTHERS.get(what, SHARD) + padding
        (path := tmp_path / "train.tar").write_bytes(COMPRESSORS[compression](data))
        for read in (len, list):
            with pytest.raises(sl.Error, match=f"tar is no tar file: .*it is .*{what}"):
                read(sl.Dataset.from_tar(path, {"cls": sl.Fixed("int64")}))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_tar_given_to_a_loader_names_its_constructor(tmp_path, compress):
    (path := tmp_path / "x.tar.z").write_bytes(compress(tarred([("a.cls", b"1")])))
    with pytest.raises(sl.Error, match=r"Dataset\.from_tar"):
        next(iter(sl.Loader(sl.Dataset(path), 1, workers=0)))


def test_a_compressed_array_record_file(tmp_path):
    (tmp_path / "shard").write_bytes(gzip.compress(bytes.fromhex("83af70d10d884a3f") + bytes(56)))
    with pytest.raises(sl.Error, match=r"inside its gzip, it is an ArrayRecord .* uncompressed"):
        list(sl.read(tmp_path))


@pytest.mark.parametrize("what", ["Git LFS pointer", "git-annex pointer", "web page", "XML error"])
def test_a_download_placeholder_is_no_file_of_fixed_records_and_no_image(tmp_path, what):
    (path := tmp_path / "labels").write_bytes(OTHERS[what])
    with pytest.raises(sl.Error, match=f"labels is .*{what}"):
        sl.Dataset.from_fixed(path, 1, {"label": sl.Raw("uint8", ())}, header_bytes=8).head()
    with pytest.raises(sl.SchemaError, match=f"labels: the image in 'image' is .*{what}"):
        sl.Dataset.from_images(path).head()


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_shard_compressed_twice(tmp_path, compress):
    (tmp_path / "shard").write_bytes(gzip.compress(compress(SHARD)))
    with pytest.raises(sl.Error, match="compressed twice"):
        list(sl.read(tmp_path))


def test_a_gzip_without_its_trailer(tmp_path):
    (tmp_path / "shard").write_bytes(gzip.compress(SHARD)[:-8])
    with pytest.raises(sl.CorruptRecord, match=r"gzip stream is cut short.*without its trailer"):
        list(sl.read(tmp_path))


CAPPED = """
import itertools, resource, sys, psutil, shardline as sl

def loaded(path):
    return sl.Loader(sl.Dataset.from_records(path), 1, workers=0)

def inferred(path):
    return sl.Dataset(path).features

cap = psutil.Process().memory_info().vms + 2**27
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
*long, wide = sys.argv[1:]
for read, path in [*itertools.product([sl.read, loaded], long), (inferred, wide)]:
    try:
        for _ in read(path):
            pass
    except sl.Error as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_records_past_the_limits_are_refused_under_a_memory_cap(tmp_path):
    plain, packed, length = tmp_path / "plain", tmp_path / "packed", 2**30 + 2**20
    with plain.open("wb") as file:
        file.write(SHARD + header(length))
        file.truncate(file.tell() + length + 4)
    zeros = gzip.compress(bytes(2**20))
    packed.write_bytes(gzip.compress(SHARD + header(length)) + zeros * 1026)
    entry = b"\x0a\x10\x0a\x07%07d\x12\x05\x1a\x03\x0a\x01\x01"  # a key and one integer
    wide = write_file(tmp_path / "wide", [field(1, entry * 10**6 % tuple(range(10**6)))])
    command = [sys.executable, "-c", CAPPED, plain, packed, wide]
    *long, last = subprocess.check_output(command, text=True).splitlines()
    assert len(long) == 4
    assert all(f"record 2 at byte 38 has {length:,} bytes" in line for line in long)
    assert str(wide) in last and "16,384" in last
