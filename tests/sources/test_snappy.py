"""Shards that can only be streamed: Snappy in TensorFlow's and Hadoop's framings, bzip2 and xz."""

import bz2
import lzma
import random
import struct
import sys
from functools import partial

import cramjam
import pytest

import shardline as sl
from shardline_workers import extras
from shardline_workers.sources import Damage, Good, TFRecords, frame
from shardline_workers.storage import compressor, file_types, snappy
from support.framed import framed, loaded
from support.snappy import as_hadoop, as_tensorflow

PAYLOADS = [b"%d " % n * (n % 23) + random.Random(n).randbytes(n % 7) for n in range(60)]
PLAIN = framed(PAYLOADS)
SNAPPY = {"tensorflow": as_tensorflow, "hadoop": as_hadoop}
CODECS = {name: partial(write, block_bytes=300) for name, write in SNAPPY.items()} | {
    "bzip2": lambda data: bz2.compress(data[:1000]) + bz2.compress(data[1000:]),
    "xz": lambda data: lzma.compress(data[:1000], preset=0) + bytes(4) + lzma.compress(data[1000:]),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shard"


def listed(path):
    source = TFRecords((str(path),))
    return source, *source.manifest().shards


@pytest.mark.parametrize("block_bytes", [1, 13, 300, 2**18])
@pytest.mark.parametrize("framing", SNAPPY)
def test_records_may_lie_across_blocks(path, framing, block_bytes):
    path.write_bytes(SNAPPY[framing](PLAIN, block_bytes))
    assert list(sl.read(path)) == PAYLOADS


@pytest.mark.parametrize("codec", CODECS)
def test_one_such_shard_makes_the_dataset_streamed_even_with_its_index(tmp_path, codec):
    for name, data in {"a": PLAIN, "b": CODECS[codec](PLAIN), "c": PLAIN}.items():
        (tmp_path / name).write_bytes(data)
    source, shard = listed(tmp_path / "b")
    for built in (True, False):
        found = source.store_index(shard, lambda _: None, False)
        assert (found.built, found.records, found.checkpoints) == (built, 60, None)
    assert len(list((tmp_path / "_shardline").iterdir())) == 1
    assert TFRecords((str(tmp_path),)).manifest().streamed
    assert len(sl.Dataset.from_records(tmp_path)) == 180
    assert sorted(loaded(tmp_path, shuffle=16)) == sorted(3 * PAYLOADS)


@pytest.mark.parametrize("codec", CODECS)
def test_a_record_larger_than_a_read(path, codec):
    payloads = [b"first", random.Random(0).randbytes(1000) * 300, b"last"]
    path.write_bytes(
        (
            SNAPPY
            | {
                "bzip2": partial(bz2.compress, compresslevel=1),
                "xz": partial(lzma.compress, preset=0),
            }
        )[codec](b"".join(map(frame, payloads)))
    )
    assert list(sl.read(path)) == payloads


@pytest.mark.parametrize("empty", [b"", b"\0\0\0\1\0", as_hadoop(b""), bz2.compress(b"")])
def test_a_file_without_records(tmp_path, empty):
    (path := tmp_path / "shard.snappy").write_bytes(empty)
    assert list(sl.read(path)) == []


@pytest.mark.parametrize("framing", SNAPPY)
def test_a_cut_is_noticed_unless_it_ends_both_a_block_and_a_record(path, framing):
    stored, accepted = SNAPPY[framing](framed(PAYLOADS[:5]), 40), []
    for size in range(1, len(stored) + 1):
        path.write_bytes(stored[:size])
        found = []
        try:
            found.extend(sl.read(path))
            accepted.append(size)
        except sl.CorruptRecord as error:
            assert str(path) in str(error)
        assert found == PAYLOADS[: len(found)]
    assert accepted == [len(stored)]


@pytest.mark.parametrize("codec", CODECS)
def test_a_cut_file_ends_with_one_bad_record(path, codec):
    path.write_bytes(CODECS[codec](PLAIN)[:-15])
    with pytest.raises(sl.CorruptRecord, match=r"record \d+ at byte .* stream is cut short"):
        list(sl.read(path))
    found = list(loaded(path, skip_errors=1))
    assert len(found) > 20 and found == PAYLOADS[: len(found)]


@pytest.mark.parametrize(
    "damage", [b"\xff\xff\xff\xff\x05\x10hello", b"\0\0\0\x0a\xff\xff\xff\xff\x0fhello"]
)
def test_a_damaged_length_is_neither_allocated_nor_taken_for_a_cut(path, damage):
    path.write_bytes(as_tensorflow(PLAIN) + damage)
    message = f"snappy stream is damaged after inflated byte {len(PLAIN):,} .*can't hold"
    with pytest.raises(sl.CorruptRecord, match=message):
        list(loaded(path, skip_errors=5))


@pytest.mark.parametrize(
    ("codec", "damage"),
    [
        ("tensorflow", struct.pack(">I", 4) + b"\x05\x12\xff\xff"),
        ("hadoop", struct.pack(">II", 5, 4) + b"\x05\x12\xff\xff"),
        ("bzip2", b"no further stream"),
        ("xz", b"no further stream"),
    ],
)
def test_a_scan_keeps_the_records_before_the_damage_for_a_copy(path, codec, damage):
    path.write_bytes(CODECS[codec](PLAIN) + damage)
    source, shard = listed(path)
    *good, last = source.scan(shard, lambda _: None)
    assert isinstance(last, Damage) and (last.kind, last.record) == ("stream", 60)
    assert all(isinstance(found, Good) for found in good)
    copier = compressor(shard.compression)
    path.write_bytes(b"".join([*(copier.compress(found.data) for found in good), copier.flush()]))
    assert listed(path)[1].compression == shard.compression
    assert list(sl.read(path)) == PAYLOADS


@pytest.mark.parametrize("framing", SNAPPY)
def test_without_the_extra_the_shard_is_still_recognised(path, framing, monkeypatch):
    path.write_bytes(stored := SNAPPY[framing](PLAIN))
    monkeypatch.setitem(sys.modules, "cramjam", None)
    extras.require.cache_clear()
    assert file_types.format_of(stored[:512]) == "TFRecord"
    assert PLAIN.startswith(snappy.first_bytes(stored[:512]))
    with pytest.raises(sl.Error, match=r'shard is compressed with Snappy.*install "\.\[snappy\]"'):
        list(loaded(path, skip_errors=5))


def test_the_snappy_framing_format_is_refused_by_name(path):
    path.write_bytes(bytes(cramjam.snappy.compress(PLAIN)))
    with pytest.raises(sl.Error, match=r"it is in the Snappy framing format \(sNaPpY\)"):
        list(sl.read(path))


@pytest.mark.parametrize("codec", CODECS)
def test_from_fixed_reads_such_bytes_as_they_are(path, codec):
    path.write_bytes(stored := CODECS[codec](PLAIN))
    (row,) = sl.Dataset.from_fixed(path, len(stored), {"all": sl.Raw("uint8", (len(stored),))})
    assert row["all"].tobytes() == stored
