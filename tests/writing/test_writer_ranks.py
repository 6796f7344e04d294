"""Several Writers on one path: refused, unless they are the ranks of one run."""

import errno
import fcntl
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest

import shardline as sl
from support.framed import framed


@pytest.fixture
def path(tmp_path):
    return tmp_path / "train"


@pytest.fixture(params=["unsupported", "local to each host"])
def no_locks(request, monkeypatch):
    def flock(*_):
        if request.param == "unsupported":
            raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", flock)


def write(path, payload, rank, world_size=2):
    with sl.Writer(path, shards=world_size, rank=rank, world_size=world_size) as writer:
        writer.write(payload)


def fail(path, rank):
    with pytest.raises(KeyError), sl.Writer(path, shards=2, rank=rank, world_size=2):
        raise KeyError


def assert_not_whole(path):
    with pytest.raises(sl.Error):
        list(sl.read(path))


@pytest.mark.parametrize(
    "second", [{}, {"shards": 3}, {"shards": 2, "rank": 1, "world_size": 2}], ids=str
)
def test_a_second_writer_is_refused_and_the_first_goes_on(path, second):
    with sl.Writer(path) as first:
        with pytest.raises(sl.Error, match=r"another Writer is open .* rank="):
            sl.Writer(f"{path.parent}/./train", **second)
        first.write(b"first")
    assert list(sl.read(path)) == [b"first"]
    assert os.listdir(path.parent) == ["train-00000-of-00001"]


@pytest.mark.parametrize(("rank", "world_size"), [(0, 2), (1, 3)])
def test_so_is_a_rank_that_is_taken_or_of_another_world_size(path, rank, world_size):
    with (
        sl.Writer(path, 4, rank=0, world_size=2),
        pytest.raises(sl.Error, match="another Writer is open"),
    ):
        sl.Writer(path, 4, rank=rank, world_size=world_size)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_without_locks_the_earlier_writer_fails_on_close(no_locks, path, order):
    writers = [sl.Writer(path), sl.Writer(path)]
    for number in order:
        writers[number].write(b"%d" % number)
        if number:
            writers[number].close()
        else:
            with pytest.raises(sl.Error, match="another Writer was opened"):
                writers[number].close()
    assert list(sl.read(path)) == [b"1"]
    assert os.listdir(path.parent) == ["train-00000-of-00001"]


@pytest.mark.parametrize("shards", [1, 2])
def test_a_set_that_appeared_meanwhile_is_kept(path, shards):
    writer = sl.Writer(path, shards)
    path.with_name("train-00000-of-00001").write_bytes(framed([b"copied"]))
    with pytest.raises(sl.Error, match=r"while this Writer was open|another set"):
        writer.close()
    assert list(sl.read(path)) == [b"copied"]


def test_a_forked_process_cannot_write(path):
    code = """
import os, sys, shardline as sl
with sl.Writer(sys.argv[1]) as writer:
    if not os.fork():
        writer.write(b"lost")
    os.wait()
    writer.write(b"kept")
"""
    ended = subprocess.run([sys.executable, "-c", code, path], capture_output=True, check=True)
    assert b"opened by another process" in ended.stderr
    assert list(sl.read(path)) == [b"kept"]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_ranks_write_one_set(path, order):
    writers = [sl.Writer(path, 4, "gzip", rank=rank, world_size=3) for rank in range(3)]
    for rank in order:
        assert_not_whole(path)
        for number in range(2):
            writers[rank].write(b"%d%d" % (rank, number))
        writers[rank].close()
        assert all(map(os.path.exists, writers[rank].paths))
    assert list(sl.read(path)) == [b"00", b"01", b"10", b"11", b"20", b"21"]
    names = [f"train-0000{shard}-of-00004" for shard in range(4)]
    assert sorted(os.listdir(path.parent)) == names
    assert [os.path.basename(name) for writer in writers for name in writer.paths] == names


@pytest.mark.parametrize("first", [0, 1])
def test_a_late_rank_leaves_no_whole_set_of_old_and_new(path, first):
    for payload in (b"old", b"new"):
        write(path, payload, first)
        assert_not_whole(path)
        write(path, payload, 1 - first)
        assert list(sl.read(path)) == [payload] * 2


@pytest.mark.parametrize("first", [0, 1])
def test_nor_does_a_rank_that_fails_or_the_run_after_it(path, first):
    for rank in range(2):
        write(path, b"oldest", rank)
    fail(path, 1)
    assert list(sl.read(path)) == [b"oldest"] * 2
    write(path, b"old", 0)
    assert_not_whole(path)
    write(path, b"new", first)
    assert_not_whole(path)
    write(path, b"new", 1 - first)
    assert list(sl.read(path)) == [b"new"] * 2
    assert len(os.listdir(path.parent)) == 2


def test_a_rank_of_an_earlier_run_cannot_complete_the_set(no_locks, path):
    straggler = sl.Writer(path, 2, rank=0, world_size=2)
    fail(path, 1)
    write(path, b"new", 1)
    with pytest.raises(sl.Error, match="another Writer was opened"):
        straggler.close()
    assert_not_whole(path)


def test_a_slow_rank_does_not_remove_the_new_shards_of_another(path, monkeypatch):
    for rank in range(2):
        write(path, b"old", rank)
    rename = os.rename

    def overtaken(source, target):
        monkeypatch.undo()
        write(path, b"new", 1)
        rename(source, target)

    monkeypatch.setattr(os, "rename", overtaken)
    write(path, b"new", 0)
    assert list(sl.read(path)) == [b"new"] * 2


def test_ranks_may_open_and_close_at_the_same_moment(path):
    together = threading.Barrier(4, timeout=30)

    def run(rank, payload):
        together.wait()
        with sl.Writer(path, 4, rank=rank, world_size=4) as writer:
            writer.write(payload)
            together.wait()

    with ThreadPoolExecutor(4) as pool:
        for payload in (b"%d" % attempt for attempt in range(10)):
            list(pool.map(run, range(4), [payload] * 4))
            assert list(sl.read(path)) == [payload] * 4


def test_wrong_ranks(path):
    for arguments, message in [
        ({"rank": 0}, "both rank= and world_size="),
        ({"rank": 2, "world_size": 2}, "must be less than"),
        ({"rank": 0, "world_size": 2}, "Give shards=2"),
    ]:
        with pytest.raises(ValueError, match=message):
            sl.Writer(path, **arguments)
    assert os.listdir(path.parent) == []
