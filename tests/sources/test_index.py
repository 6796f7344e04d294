"""The index cache saves a walk, and never changes what is read."""

import os
import pwd
import random
import subprocess
import sys
import zlib
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardline as sl
from shardline_loader.shards.manifest import Shard
from shardline_loader.shards.ranges import Cut
from shardline_loader.tasks import Settings
from shardline_workers.sources import index, index_cache
from shardline_workers.sources.stream import cut_ranges
from shardline_workers.sources.tfrecord import framing
from shardline_workers.sources.tfrecord.source import TFRecords
from shardline_workers.storage.decompress import Decompressed
from support import write_file
from support.framed import COMPRESSORS, framed, loaded
from support.sources import keeping_mtime

PAYLOADS = [random.Random(size).randbytes(size) for size in range(0, 8000, 400)]

# Indexes in users' caches are in this format, so never write this file again.
SAVED_V1 = Path(__file__).parents[1] / "compat" / "index-v1.index"
SAVED_SHARD = Shard(b"/data/train", 70_069, "1700000000000000000", 123456789, "none")
SAVED_SIZES = [21, 16, 70_016, 0]


@pytest.fixture
def path(tmp_path):
    return write_file(tmp_path / "shard", PAYLOADS)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def walks(monkeypatch):
    """The paths of the shards that have been walked."""
    walked, record_sizes = [], TFRecords._record_sizes

    def spy(source, shard, limit):
        walked.append(shard.path)
        return record_sizes(source, shard, limit)

    monkeypatch.setattr(TFRecords, "_record_sizes", spy)
    return walked


def read(path, cache, **arguments):
    return list(loaded(path, options=sl.Options(index_cache=cache), **arguments))


def indexed(path, cut, cache):
    settings = Settings(index_cache=os.fsencode(cache), strict=False)
    found = TFRecords(()).ranges(framing.identify(str(path)), cut, settings, lambda _: None)
    return list(zip(*(part.tolist() for part in found), strict=True))


def streamed(path, cut):
    shard = framing.identify(str(path))
    return list(cut_ranges(framing.blocks(shard, Decompressed(shard), 2**30), cut))


def test_a_shard_is_walked_once_for_any_settings(path, cache, walks):
    shuffled = read(path, cache, shuffle=8)
    assert read(path, cache) == PAYLOADS
    assert read(path, cache, shuffle=8) == shuffled != PAYLOADS
    assert walks == [str(path)]
    assert len(os.listdir(cache)) == 1


def test_the_cache_is_the_users_by_default(path, cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    assert read(path, None) == PAYLOADS
    assert [file.suffix for file in (cache / "shardline").iterdir()] == [".index"]


def test_without_a_home_nothing_is_cached(path, monkeypatch, caplog):
    monkeypatch.chdir(path.parent)
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)  # as for a container's arbitrary user
    assert read(path, None) == PAYLOADS
    assert os.listdir() == ["shard"]
    assert "no home folder is known" in caplog.text


# The shard keeps its size, and its first and last bytes.
MERGED = [*PAYLOADS[:5], bytes(sum(map(len, PAYLOADS[5:7])) + 16), *PAYLOADS[7:]]


@pytest.mark.parametrize("payloads", [PAYLOADS[::-1], MERGED], ids=["reversed", "merged"])
def test_a_rewritten_shard_is_walked_again(path, cache, walks, payloads):
    read(path, cache)
    with keeping_mtime(path):
        write_file(path, payloads)
    assert read(path, cache) == payloads
    assert len(walks) == 2


def store(path, sizes=None):
    shard = framing.identify(str(path))
    index.store(shard, [np.array(sizes or [len(payload) + 16 for payload in PAYLOADS])])
    return Path(index.stored_path(shard))


def test_a_change_that_hides_from_a_stored_index_is_an_error(path, cache):
    store(path)
    write_file(path, MERGED)
    with pytest.raises(sl.CorruptRecord, match=r"not where the index has them.*index --force"):
        read(path, cache)


@pytest.mark.parametrize("records", [3, Cut().records])
def test_a_stream_that_ends_before_its_index_does_is_an_error(tmp_path, cache, records):
    path = write_file(tmp_path / "shard", [b"a"] * records, "gzip")
    store(path, [17] * 2 * records)
    with pytest.raises(sl.Error, match=r"fewer records than their indexes say.*index --force"):
        read(path, cache, rank=1, world_size=2)


def block(*sizes):
    return zlib.compress(np.array(sizes, "<u4").tobytes())


@pytest.mark.parametrize(
    "blocks",
    [
        [],
        [block(17)],
        [block(17, 17, 17)],
        [block(17, 17, 0)],
        [block(0, 34)],
        [block(0), block(34)],
        [block(1, 33)],
        [block(33, 1)],
        [block(), block(17, 17)],
        [block(17, 17)[:-1]],
        [zlib.compress(b"odd")],
        [b"no zlib"],
    ],
)
def test_an_index_with_right_crcs_and_wrong_sizes_is_passed_over(tmp_path, cache, walks, blocks):
    path = write_file(tmp_path / "shard", [b"a", b"b"])
    head, *_ = sl.read(stored := store(path, [17, 17]))
    write_file(stored, [head, *blocks, b""])
    assert read(path, cache) == [b"a", b"b"]
    assert len(walks) == 1


def test_an_index_that_is_damaged_or_of_a_later_format_is_built_again(path, cache):
    expected = indexed(path, Cut(3), cache)
    (saved,) = cache.iterdir()
    good = saved.read_bytes()
    head, *rest = sl.read(saved)
    spoilt = [framed([head.replace(b'"version":1', b'"version":2'), *rest])]
    for at in range(0, len(good), 5):
        spoilt += [good[:at], good[:at] + bytes([good[at] ^ 0x10]) + good[at + 1 :]]
    for bad in spoilt:
        saved.write_bytes(bad)
        assert indexed(path, Cut(3), cache) == expected
        assert saved.read_bytes() == good


@pytest.mark.parametrize("obstacle", ["a file", "read-only", "a folder for the index"])
def test_a_cache_that_cannot_be_written_only_warns(path, cache, caplog, obstacle):
    if obstacle == "a file":
        cache.touch()
    elif obstacle == "read-only":
        cache.mkdir(0o555)
        if os.access(cache, os.W_OK):
            pytest.skip("permissions do not bind this user")
    else:
        os.makedirs(index_cache.cache_path(framing.identify(str(path)), os.fsencode(cache)))
    assert read(path, cache) == read(path, cache) == PAYLOADS
    (warning,) = caplog.messages
    assert str(cache) in warning and "index_cache=" in warning
    assert not list(cache.glob(".*"))


def test_a_failed_walk_leaves_no_index(path, cache):
    path.write_bytes(path.read_bytes() + bytes(16))
    for _ in range(2):
        with pytest.raises(sl.CorruptRecord, match=r"record 20 .* header fails"):
            read(path, cache)
    assert not list(cache.glob("*"))


INDEXER = """
import os, sys, shardline as sl
from shardline_workers.storage import PendingFile

def publish(pending, publish=PendingFile.publish):
    pending.file.flush()
    print(flush=True)
    input()
    publish(pending)

PendingFile.publish = publish
if sys.argv[3] == "hidden":  # as on NFS, opening an unnamed file then fails
    os.O_TMPFILE = os.O_DIRECTORY
options = sl.Options(index_cache=sys.argv[2])
print(len(sl.Loader(sl.Dataset.from_records(sys.argv[1]), 1, workers=0, options=options)))
"""


def test_processes_that_index_at_once_and_one_that_is_killed(path, cache, walks):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        killed, *others = [
            stack.enter_context(
                subprocess.Popen([sys.executable, "-c", INDEXER, path, cache, kind], **pipes)
            )
            for kind in ("hidden", "hidden", "unnamed")
        ]
        assert [process.stdout.readline() for process in (killed, *others)] == ["\n"] * 3
        killed.kill()
        assert not list(cache.glob("*.index"))
        for process in others:
            assert process.communicate("\n") == (f"{len(PAYLOADS)}\n", None)
            assert read(path, cache) == PAYLOADS
    assert (len(list(cache.glob("*.index"))), walks) == (1, [])


def test_a_cut_is_still_reported_from_the_cache(path, cache, walks):
    os.truncate(path, path.stat().st_size - 1)
    for _ in range(2):
        with pytest.raises(sl.CorruptRecord, match=r"record 19 .* cut short"):
            read(path, cache)
    assert read(path, cache, skip_errors=1) == PAYLOADS[:-1]
    assert len(walks) == 1


def test_an_index_of_many_blocks(tmp_path, cache, walks):
    path = tmp_path / "shard"
    path.write_bytes(framed([b"", b"a"]) * 150_000)
    walked = indexed(path, Cut(), cache)
    assert np.sum(walked, axis=0).tolist() == [300_000, path.stat().st_size]
    assert indexed(path, Cut(), cache) == walked
    assert len(walks) == 1


@settings(max_examples=25)
@given(
    sizes=st.lists(st.sampled_from([0, 1, 500, 33_000, 270_000]), max_size=14),
    cut=st.builds(
        Cut, st.integers(1, 5), st.sampled_from([1, 600]), st.sampled_from([1200, 2**18])
    ),
    lost=st.sampled_from([0, 0, 3, 10]),
    compression=st.sampled_from(list(COMPRESSORS)),
)
def test_walk_cache_and_stream_give_the_same_ranges(
    tmp_path_factory, sizes, cut, lost, compression
):
    folder = tmp_path_factory.mktemp("ranges")
    path, noise = folder / "shard", random.Random(0).randbytes
    records = [framing.frame(noise(size)) for size in [70_000, *sizes]]
    path.write_bytes(COMPRESSORS[compression](b"".join(records)[: -lost or None]))
    if lost:
        records[-1] = b""
    ranges = streamed(path, cut)
    for found in ranges:
        assert b"".join(found.pieces) == b"".join(records[found.record :][: found.count])
    assert sum(found.count for found in ranges) == len(records)
    expected = [(found.count, found.size) for found in ranges]
    assert indexed(path, cut, folder / "cache") == expected
    assert len(os.listdir(folder / "cache")) == 1
    assert indexed(path, cut, folder / "cache") == expected


def test_format_version_1_still_loads():
    assert np.concatenate(list(index.load(SAVED_V1, SAVED_SHARD))).tolist() == SAVED_SIZES


def test_a_later_format_is_not_guessed_at(tmp_path):
    head, *rest = sl.read(SAVED_V1)
    later = write_file(tmp_path / "later", [head.replace(b'"version":1', b'"version":99'), *rest])
    with pytest.raises(index.UnusableIndex):
        list(index.load(later, SAVED_SHARD))


def test_an_error_of_the_walk_is_not_taken_for_one_of_the_cache(tmp_path):
    def sizes():
        yield np.array([20, 20])
        raise FileNotFoundError("the shard is gone")

    with pytest.raises(FileNotFoundError, match="the shard is gone"):
        list(
            index.cache_while_reading(
                str(tmp_path / "cached"), Shard(b"a", 60, "1", 0, "none"), sizes()
            )
        )
    assert not list(tmp_path.iterdir())
