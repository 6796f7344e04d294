"""Checkpoints give exactly the bytes that inflating from the start gives, or an error."""

import os
import random
import shutil
import zlib
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest

import shardline as sl
from shardline_loader.shards import Shard
from shardline_workers.sources import framing
from shardline_workers.sources.checkpoints import file_format
from shardline_workers.storage import CheckpointFinder, inflate_into, span_crc, system_zlib
from support import batches
from support.commands import run, run_json
from support.compressed import (
    BUILDS,
    as_new_process,
    checkpoints_of,
    counting_reads,
    framed,
    prose,
    without_building,
)

VERSION_1 = Path(__file__).parents[1] / "compat" / "checkpoints-v1"


@cache
def payloads():
    """Text, noise, long copies, and a record of several spans."""
    rng = random.Random(0)
    makers = [lambda n: prose(n, 900), lambda n: rng.randbytes(2000), lambda n: bytes(n)]
    found = [b"%d " % n + makers[n // 100 % 3](n) for n in range(700)]
    return [*found[:350], b"large" + prose(0, 600_000), *found[350:]]


def records(files, **arguments):
    found = batches(sl.Dataset.from_records(files), 500, **{"shuffle": 50} | arguments)
    return [record for batch in found for record in batch["record"]]


def indexed(path, data):
    path.write_bytes(data)
    run("index", path)
    as_new_process()
    return path


@pytest.fixture
def path(tmp_path):
    return indexed(tmp_path / "shard", BUILDS["zlib"](framed(payloads())))


@pytest.mark.parametrize("build", BUILDS)
def test_inflating_can_start_at_any_byte(build):
    rng = random.Random(build)
    data = prose(1, 70_000) + bytes(3000) + rng.randbytes(70_000) + prose(2, 20_000)
    stored = BUILDS[build](data)
    shard = Shard(b"x", len(stored), "", 0, "gzip" if stored[0] == 0x1F else "zlib")
    edges = {0, 1, 1024, 16_384, 65_535, 70_300, 70_301, 100_001, len(data) - 1}
    offsets = sorted({*edges, *rng.sample(range(len(data)), 60)})
    finder, at = CheckpointFinder(shard), 0
    while at < len(stored):
        finder.feed(stored[at : (at := at + rng.choice([1, 7, 5000]))])
    points = [point for offset in offsets for point in finder.add(offset)]
    points += finder.finish(len(data))
    assert [point.offset for point in points] == offsets
    for point, (start, stop) in zip(points, pairwise([*offsets, len(data)]), strict=True):
        out = bytearray(len(data) - start)
        rest = memoryview(stored)[point.start :]
        assert inflate_into(shard, point.entry, rest, memoryview(out)) == len(out)
        assert out == data[start:]
        assert point.crc == span_crc(start, data[start:stop])


@pytest.mark.parametrize("build", BUILDS)
def test_ranks_read_every_build_as_ranges(tmp_path, build):
    path = indexed(tmp_path / "shard", BUILDS[build](framed(payloads())))
    with without_building():
        assert records(path, shuffle=False) == payloads()
        shares = [records(path, rank=rank, world_size=3) for rank in range(3)]
    assert sorted(record for share in shares for record in share) == sorted(payloads())


def test_history_that_is_never_copied_is_not_stored(tmp_path):
    rng = random.Random(0)
    noise = [rng.randbytes(50_000) for _ in range(40)]
    path = indexed(tmp_path / "shard", BUILDS["isal"](framed(noise)))
    assert os.path.getsize(checkpoints_of(path)) < path.stat().st_size / 200


def test_one_range_takes_a_small_part_of_many_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(file_format, "_BATCH_CHECKPOINTS", 2)
    many = [b"%d" % number for number in range(64 * 1024)]
    path = indexed(tmp_path / "shard", BUILDS["isal"](framed(many)))
    dataset = sl.Dataset.from_records(path)
    with counting_reads() as read:
        assert dataset[40_000]["record"] == b"40000"
    assert 0 < read["checkpoints"] < os.path.getsize(checkpoints_of(path)) / 10
    assert read["shard"] < path.stat().st_size / 10
    with without_building():  # these ranges cross from batch to batch
        assert sorted(records(path, shuffle=128 * 3000)) == sorted(many)


def test_damaged_checkpoints_are_passed_over_and_indexed_again(path, tmp_path):
    expected, own = records(path), Path(checkpoints_of(path))
    good = own.read_bytes()
    spoilt = [b"", good[:-1], good.replace(b'"version":1', b'"version":2')]
    for at in (150, len(good) // 2, len(good) - 20, len(good) - 1):
        spoilt.append(good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
    for bad in spoilt:
        own.write_bytes(bad)
        as_new_process()
        assert records(path, options=sl.Options(index_cache=tmp_path / "cache")) == expected
        assert "1 built" in run("index", path).stdout
        assert own.read_bytes() == good


@pytest.mark.parametrize("skip_errors", [0, 1000])
def test_damage_after_indexing_names_the_file_and_the_place(tmp_path, skip_errors):
    data = framed(payloads())
    path = indexed(tmp_path / "shard", stored := BUILDS["stored blocks"](data))
    at = stored.index(b"600 ")
    path.write_bytes(stored[:at] + b"7" + stored[at + 1 :])
    with pytest.raises(sl.CorruptRecord, match="damaged between inflated bytes") as raised:
        records(path, skip_errors=skip_errors)
    assert raised.value.path == str(path) and str(path) in str(raised.value)
    assert 0 <= data.index(b"600 ") - raised.value.offset < 256 * 1024


def test_stale_checkpoints_give_no_rows_even_if_those_are_valid_records(tmp_path):
    def written(order):
        members = [framed([bytes([n]) * 1000] * 300) for n in order]
        return b"".join(map(BUILDS["stored blocks"], members))

    path = indexed(tmp_path / "shard", written([0, 1, 2, 3]))
    path.write_bytes(written([0, 2, 1, 3]))
    with pytest.raises(sl.CorruptRecord, match="index --force"):
        records(path)
    run("index", path, "--force")
    assert [record[0] for record in records(path, shuffle=False)[::300]] == [0, 2, 1, 3]


def test_a_damaged_stream_gets_no_checkpoints(tmp_path):
    stored = BUILDS["gzip"](framed(payloads()[:50]))
    (path := tmp_path / "shard").write_bytes(stored[:-8] + bytes(8))
    assert "stream is damaged" in run("index", path, code=1).stderr
    assert not list(tmp_path.glob("_shardline/*"))


@pytest.mark.parametrize("lost", [4, 30_000])
def test_a_cut_shard_is_read_up_to_the_cut(tmp_path, lost):
    (path := tmp_path / "shard").write_bytes(BUILDS["isal"](framed(payloads()))[:-lost])
    streamed = records(path, shuffle=False, skip_errors=1)
    assert "cut short" in run("index", path, code=1).stderr
    with without_building():
        assert sorted(records(path, skip_errors=1)) == sorted(streamed)
    with pytest.raises(sl.CorruptRecord, match="cut short"):
        records(path)


def test_indexing_again_adds_checkpoints_to_an_older_index(path):
    (before,) = run_json("index", path)[0]["shards"]
    assert not before["built"]
    index = Path(before["index"]).read_bytes()
    os.remove(before["checkpoints"])
    assert run_json("index", path)[0]["shards"] == [before | {"built": True}]
    assert os.path.exists(before["checkpoints"]) and Path(before["index"]).read_bytes() == index


def test_only_indexing_needs_the_zlib_library(path, monkeypatch):
    def missing(name):
        raise OSError(name)

    monkeypatch.setattr(system_zlib.ctypes, "CDLL", missing)
    monkeypatch.setattr(system_zlib.ctypes.util, "find_library", lambda _: None)
    system_zlib._library.cache_clear()
    assert sorted(records(path)) == sorted(payloads())
    assert "needs the zlib library" in run("index", path, "--force", code=1).stderr


def test_format_version_1_still_loads(tmp_path):
    """Users have stored such files, so never write these again."""
    folder = shutil.copytree(VERSION_1, tmp_path / "data")
    assert "0 built" in run("index", folder).stdout
    assert framing.identify(str(folder / "part-0")).compression == "gzip"
    with without_building():
        found = records(folder, shuffle=2)
    assert sorted(found) == sorted(sl.read(folder))
    assert zlib.crc32(b" ".join(found)) == 935313701  # the order that saved states replay
