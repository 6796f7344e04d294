"""`shardline index`, and the indexes that it stores with local shards."""

import os
import shutil

import pytest

import shardline as sl
from shardline_workers.sources.tfrecord import framing
from support import ID, batches, ids, write_file, write_numbered
from support.commands import run, run_json


def index(*arguments, code=0):
    return run("index", *arguments, code=code)


def built(*arguments):
    return [shard["built"] for shard in run_json("index", *arguments)[0]["shards"]]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_copy_is_not_walked_and_keeps_its_order(tmp_path, monkeypatch, compression):
    data = write_numbered(tmp_path / "data", [30, 0, 12], compression)
    arguments = {"shuffle": 8, "rank": 1, "world_size": 2}
    expected = ids(batches(sl.Dataset(data, ID), 3, **arguments))
    assert "Records: 42\nIndexes: 3 built, 0 up to date" in index(data).stdout
    if compression:  # with checkpoints it is read as ranges, in another order
        expected = ids(batches(sl.Dataset(data, ID), 3, **arguments))
    copy = shutil.copytree(data, tmp_path / "copy", copy_function=shutil.copyfile)
    monkeypatch.delattr(framing, "record_sizes")
    for name in (copy, copy / "*", copy / "**", copy / "**/part-*"):
        assert ids(batches(sl.Dataset(name, ID), 3, **arguments)) == expected


def test_only_stale_and_damaged_indexes_are_built_again(tmp_path):
    write_numbered(tmp_path, [3, 4, 5])
    (report,) = run_json("index", tmp_path, "--threads", 2)
    assert [shard["records"] for shard in report["shards"]] == [3, 4, 5]
    assert report["records"] == 12
    write_file(tmp_path / "part-00000", [{"id": 7}])
    os.truncate(report["shards"][1]["index"], 100)
    assert ids(batches(sl.Dataset(tmp_path, ID), 4)) == [7, *range(3, 12)]
    assert built(tmp_path) == [True, True, False]
    assert built(tmp_path) == [False] * 3
    assert built(tmp_path, "--force") == [True] * 3


def test_a_cut_shard_is_indexed_and_reported(tmp_path):
    path = write_numbered(tmp_path, [5]) / "part-00000"
    os.truncate(path, path.stat().st_size - 1)
    for _ in ("built", "up to date"):
        assert f"cut short, and indexed up to the cut: {path}" in index(path, code=1).stderr
    assert ids(batches(sl.Dataset(path, ID), 5, skip_errors=1)) == [0, 1, 2, 3]


def test_mistakes_are_messages(tmp_path):
    (tmp_path / "page").write_text("<html>Not found</html>")
    assert "it is a web page" in index(tmp_path, code=1).stderr
    assert os.listdir(tmp_path) == ["page"]
    write_file(tmp_path / "page", [b"a"])
    (tmp_path / "_shardline").touch()
    assert "can be written" in index(tmp_path, code=1).stderr
