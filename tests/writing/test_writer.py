"""Writer: what it writes, and that shards appear whole or not at all."""

import errno
import gzip
import os
import resource
import subprocess
import sys
import zlib
from contextlib import contextmanager

import numpy as np
import pytest

import shardline as sl
from support import write_file
from support.example_wire import BYTES, FLOAT, INT64, by_protobuf
from support.framed import framed


@pytest.fixture(params=["unnamed", "hidden"])
def either_pending_file(request, monkeypatch):
    if request.param == "hidden":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


@contextmanager
def limited(kind, soft):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (soft, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@pytest.mark.parametrize(
    ("compression", "inflate"),
    [(None, bytes), ("GZIP", gzip.decompress), ("zlib", zlib.decompress)],
)
def test_records_are_dealt_to_named_shards(tmp_path, compression, inflate):
    with sl.Writer(tmp_path / "new" / "train", shards=3, compression=compression) as writer:
        for record in (b"0", bytearray(b"1"), memoryview(b"2"), b""):
            writer.write(record)
    shards = sorted((tmp_path / "new").iterdir())
    assert [shard.name for shard in shards] == [f"train-0000{n}-of-00003" for n in range(3)]
    assert list(map(str, shards)) == writer.paths
    expected = [framed([b"0", b""]), framed([b"1"]), framed([b"2"])]
    assert [inflate(shard.read_bytes()) for shard in shards] == expected


def test_shards_appear_on_close(either_pending_file, tmp_path):
    writer = sl.Writer(tmp_path / "train", shards=2)
    writer.write(bytes(100_000))
    with pytest.raises(sl.Error, match="no shard matches"):
        list(sl.read(tmp_path))
    writer.close()
    writer.close()
    assert sorted(map(str, tmp_path.iterdir())) == writer.paths
    (tmp_path / "usual").touch()
    assert os.stat(writer.paths[0]).st_mode == (tmp_path / "usual").stat().st_mode
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"")


def test_an_exception_leaves_what_was_there(either_pending_file, tmp_path):
    with sl.Writer(tmp_path / "train") as writer:
        writer.write(b"old")
    with pytest.raises(KeyboardInterrupt), sl.Writer(tmp_path / "train") as writer:
        writer.write(b"new")
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["train-00000-of-00001"]
    assert list(sl.read(tmp_path)) == [b"old"]


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs files without names")
def test_sigkill_leaves_nothing_in_the_way(tmp_path):
    """The forked child outlives its parent, until its input is closed."""
    code = """
import os, sys, shardline as sl
writer = sl.Writer(sys.argv[1], 2)
writer.write(bytes(10**6))
if not os.fork():
    print(flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "train"], **pipes) as child:
        assert child.stdout.readline() == b"\n"
        with pytest.raises(sl.Error, match="another Writer is open"):
            sl.Writer(tmp_path / "train", 2)
        child.kill()
        child.wait()
        assert os.listdir(tmp_path) == [".train.run-0"]
        sl.Writer(tmp_path / "train").close()
    assert os.listdir(tmp_path) == ["train-00000-of-00001"]


def test_a_failed_write_cannot_pass_for_success(tmp_path):
    """The long record fails in write(), and the short one, which is buffered, in close()."""
    with sl.Writer(tmp_path / "train") as writer:
        writer.write(b"old")
    for size in (1_000_000, 200):
        writer = sl.Writer(tmp_path / "train")
        with (
            pytest.raises(sl.Error, match=r"train-00000-of-00001: File too large\. Make room"),
            limited(resource.RLIMIT_FSIZE, 100),
        ):
            writer.write(bytes(size))
            writer.close()
        with pytest.raises(sl.Error, match="a write failed, so the set of shards was given up"):
            writer.close()
        assert os.listdir(tmp_path) == ["train-00000-of-00001"]
        assert list(sl.read(tmp_path)) == [b"old"]


def test_a_set_that_is_half_replaced_does_not_look_whole(tmp_path, monkeypatch):
    sl.Writer(tmp_path / "train", shards=2).close()
    replace = os.replace

    def only_the_first(source, target):
        if "-00000-" not in target:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(source, target)

    monkeypatch.setattr(os, "replace", only_the_first)
    with pytest.raises(sl.Error, match="No space left"):
        sl.Writer(tmp_path / "train", shards=2).close()
    with pytest.raises(sl.Error, match="not one whole set"):
        list(sl.read(tmp_path / "train"))


def test_more_shards_than_the_soft_limit_on_open_files(tmp_path):
    with limited(resource.RLIMIT_NOFILE, 64):
        sl.Writer(tmp_path / "train", shards=70).close()
    assert len(os.listdir(tmp_path)) == 70


def test_a_set_is_replaced_but_never_mixed_with_another(tmp_path):
    (tmp_path / "train-00000-of-00002.idx").touch()
    for payload in (b"old", b"new"):
        with sl.Writer(f"{tmp_path}//train", shards=2) as writer:
            writer.write(payload)
    with pytest.raises(sl.Error, match="train-00000-of-00002 belongs to another set"):
        sl.Writer(tmp_path / "train", shards=3)
    assert list(sl.read(tmp_path)) == [b"new"]


@pytest.mark.parametrize(
    ("value", "kind", "values"),
    [
        (-(2**63), INT64, [-(2**63)]),
        (True, INT64, [1]),
        (np.uint8(3), INT64, [3]),
        (range(2), INT64, [0, 1]),
        ([np.uint64(2**60 + 1), -1], INT64, [2**60 + 1, -1]),
        (np.array([[1, 2], [3, 4]], ">i2").T, INT64, [1, 3, 2, 4]),
        ([np.array([True]), (False,)], INT64, [1, 0]),
        (np.array([1, 2], object), INT64, [1, 2]),
        (np.array([], int), INT64, []),
        (0.1, FLOAT, [float(np.float32(0.1))]),
        ([1, np.float16(2.5)], FLOAT, [1.0, 2.5]),
        ([-np.inf, 2.0**127], FLOAT, [-np.inf, 2.0**127]),
        (np.empty((0, 4)), FLOAT, []),
        (b"zero\0", BYTES, [b"zero\0"]),
        ("", BYTES, [b""]),
        (np.str_("é"), BYTES, ["é".encode()]),
        (["a\0", b"\xff"], BYTES, [b"a\0", b"\xff"]),
        ([bytearray(b"ab"), memoryview(b"cd")], BYTES, [b"ab", b"cd"]),
        (np.array(["a", "bc"]), BYTES, [b"a", b"bc"]),
        (np.array([], "S"), BYTES, []),
    ],
)
def test_kinds_of_values(tmp_path, value, kind, values):
    (payload,) = sl.read(write_file(tmp_path / "shard", [{"x": value, "none": None, "empty": []}]))
    assert by_protobuf(payload) == {b"x": (kind, values)}
    assert b"empty" in payload and b"none" not in payload


@pytest.mark.parametrize(
    "value",
    [
        2**63,
        [2**63, 1],
        np.array([2**63], np.uint64),
        1e39,
        np.array([np.nan, -1e300]),
        [0.5, 10**39],
        [1, "a"],
        [1, None],
        [[1], [2, 3]],
        {"nested": 1},
        {1, 2},
        1j,
        np.datetime64(1, "ns"),
        "\udcff",
    ],
    ids=ascii,
)
def test_a_value_that_cannot_be_written_spoils_nothing(tmp_path, value):
    with sl.Writer(tmp_path / "train") as writer:
        with pytest.raises(sl.SchemaError, match=r"feature 'x' can't be written .*Give int64"):
            writer.write({"a": 1, "x": value})
        writer.write(b"next")
    assert list(sl.read(tmp_path)) == [b"next"]


def test_the_order_of_keys_does_not_change_the_bytes(tmp_path):
    row = {f"key{number}": number for number in range(20)}
    one, other = sl.read(write_file(tmp_path / "shard", [row, dict(reversed(row.items()))]))
    assert one == other


def test_wrong_arguments(tmp_path):
    with pytest.raises(ValueError, match="shards must be at least 1"):
        sl.Writer(tmp_path / "train", shards=0)
    with pytest.raises(ValueError, match="None, 'gzip' or 'zlib', not 'snappy'"):
        sl.Writer(tmp_path / "train", compression="snappy")
    with pytest.raises(ValueError, match="must end in a name"):
        sl.Writer(f"{tmp_path}/")
    with pytest.raises(ValueError, match="writes local files, and got 'memory://a/train'"):
        sl.Writer("memory://a/train")
    assert os.listdir(tmp_path) == []
    with sl.Writer(f"file://{tmp_path}/train") as writer:
        with pytest.raises(TypeError, match="a dict or bytes, not str"):
            writer.write("text")
        with pytest.raises(sl.SchemaError, match="key must be text, not 1"):
            writer.write({1: 1})
    with pytest.raises(sl.Error, match=r"of-00001/train-0.*Check that its folder can be written"):
        sl.Writer(tmp_path / "train-00000-of-00001" / "train")
