"""A saved set appears whole or not at all, in a folder and behind a URL."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from itertools import count, product

import fsspec
import numpy as np
import pytest

import shardline as sl
from shardline_workers.sources import framing
from shardline_workers.storage import list_folder, storage_of
from shardline_workers.writing import cutting
from support import batches, plain, s3

pytestmark = pytest.mark.slow

running, server = s3.running, s3.server

PLACES = count()
CHANGES = ("write_bytes", "create", "move", "remove", "remove_folder")


@pytest.fixture(params=["local", "memory", "s3"])
def folder(request, tmp_path):
    name = f"données [{next(PLACES)}]"
    if request.param == "s3":
        request.getfixturevalue("server")
        return f"s3://bucket/{name}"
    return str(tmp_path / name) if request.param == "local" else f"memory://{tmp_path}/{name}"


def rows(first, dtype="int16"):
    return sl.Dataset.from_arrays({"id": np.arange(first, first + 6, dtype=dtype)})


def save(dataset, path, shards=None, compression=None):
    return sl.save(dataset, path, shards, compression, workers=0)


def seen(dataset):
    """Its rows, or None if it can't be read."""
    try:
        return plain(batches(dataset, 100))
    except sl.Error:
        return None


def names(folder):
    return [os.path.basename(path) for path in list_folder(folder)]


def assert_only(folder, dataset, shards):
    assert seen(sl.Dataset(f"{folder}/train")) == seen(dataset)
    assert names(folder) == ["_shardline", *(f"train-{n:05}-of-{shards:05}" for n in range(shards))]
    compressed = framing.identify(f"{folder}/train-00000-of-{shards:05}").compression != "none"
    assert len(names(f"{folder}/_shardline")) == shards * (1 + compressed) + 1


def before_each_change(monkeypatch, folder, action):
    """Calls `action` before each change to the storage, except those that it makes itself."""
    kind, busy = type(storage_of(folder)), []

    def watched(change):
        def call(*arguments):
            if not busy:
                busy.append(True)
                try:
                    action()
                finally:
                    busy.clear()
            return change(*arguments)

        return call

    for name in CHANGES:
        monkeypatch.setattr(kind, name, watched(getattr(kind, name)))
    # One change at a time, so that each state between two of them is seen.
    monkeypatch.setattr("shardline_workers.storage.dispatch._THREADS", 1)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_set_of_any_count_is_replaced_without_a_trace(folder, compression, monkeypatch):
    monkeypatch.setattr(cutting, "SHARD_BYTES", 100)
    for first, (shards, made) in enumerate([(3, 3), (3, 3), (None, 2), (1, 1)]):
        paths = save(rows(first), f"{folder}/train", shards, compression)
        assert paths == list_folder(folder)[1:]
        assert_only(folder, rows(first), made)


@pytest.mark.parametrize(
    ("folder", "old", "new"),
    [*(("local", *pair) for pair in product([1, 2], repeat=2)), ("memory", 1, 1), ("s3", 2, 2)],
    indirect=["folder"],
)
def test_at_every_moment_a_reader_gets_a_whole_set_or_an_error(folder, old, new, monkeypatch):
    """The folder has a second set, so that an absent set would not be an error."""
    save(rows(50), f"{folder}/another")
    save(rows(0), f"{folder}/train", old)
    readers = [f"{folder}/train", f"{folder}/train-*", folder]
    if folder.startswith("s3:"):
        readers = readers[-1:]

    def look():
        views.append([seen(sl.Dataset(files)) for files in readers])

    views = []
    before_each_change(monkeypatch, folder, look)
    save(rows(10), f"{folder}/train", new)
    for own in zip(*views, strict=True):
        assert None not in (own[0], own[-1]) and own[0] != own[-1]
        assert all(view in (own[0], own[-1], None) for view in own)


@pytest.mark.parametrize("shards", [1, 2])
def test_old_shards_are_never_read_with_new_specs(tmp_path, shards, monkeypatch):
    path, views = tmp_path / "train", []
    save(rows(0, "float64"), path, shards)
    before_each_change(monkeypatch, str(path), lambda: views.append(seen(sl.Dataset(path))))
    save(rows(0, "int8"), path, shards)
    allowed = [seen(rows(0, "float64")), None, seen(rows(0, "int8"))]
    assert list(dict.fromkeys(map(allowed.index, views))) == [0, 1, 2]


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_old_set_and_nothing_else(folder, error, monkeypatch):
    def fail(row):
        if row["id"] == 2999:
            raise error
        return row

    save(rows(0), f"{folder}/train", 2)
    monkeypatch.setattr(cutting, "SHARD_BYTES", 10_000)
    failing = sl.Dataset.from_arrays({"id": np.arange(3000)}, transform=fail)
    with pytest.raises((sl.TransformError, KeyboardInterrupt)):
        save(failing, f"{folder}/train")
    assert_only(folder, rows(0), 2)


KILLED = """
import os, sys, numpy as np, shardline as sl
path, number, steps = sys.argv[1], int(sys.argv[2]), iter(range(int(sys.argv[3]), -1, -1))
replace = os.replace

def counted(source, target):
    if ".save-" not in target and next(steps, None) == 0:
        os.kill(os.getpid(), number)
    replace(source, target)

os.replace = counted
sl.save(sl.Dataset.from_arrays({"id": np.arange(10, 16, dtype="int16")}), path, 2, workers=0)
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("step", [0, 4])
def test_after_a_signal_in_mid_publishing_the_next_save_cleans_up(tmp_path, number, step):
    path = tmp_path / "train"
    save(rows(0), path, 2)
    command = [sys.executable, "-c", KILLED, path, str(int(number)), str(step)]
    assert subprocess.run(command, capture_output=True).returncode == -number
    with pytest.raises(sl.Error, match="not one whole set"):
        sl.Dataset(path).head()
    assert any(".save-" in name for name in os.listdir(tmp_path)) == (number == signal.SIGKILL)
    save(rows(20), path, 3)
    assert_only(str(tmp_path), rows(20), 3)


def test_a_local_save_keeps_other_saves_and_writers_out(tmp_path):
    path, refused = tmp_path / "train", []

    def intrude(row):
        for start in (lambda: save(rows(10), path), lambda: sl.Writer(path)):
            with pytest.raises(sl.Error, match="another Writer is open"):
                start()
            refused.append(start)
        return row

    save(sl.Dataset.from_arrays({"id": [1]}, transform=intrude), path)
    assert len(refused) == 2
    assert_only(str(tmp_path), sl.Dataset.from_arrays({"id": [1]}), 1)


@pytest.mark.parametrize("storage", ["local", "memory"])
def test_without_locks_a_later_save_takes_over_at_any_moment(tmp_path, storage, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    outcomes = set()
    for moment in count():
        folder = f"{'memory://' * (storage == 'memory')}{tmp_path}/{moment}"
        path, changes, overtaken = f"{folder}/train", count(), []

        def overtake(path=path, changes=changes, moment=moment, overtaken=overtaken):
            if next(changes) == moment:
                overtaken.append(save(rows(20), path, 2))

        save(rows(0), path, 2)
        with monkeypatch.context() as patch:
            before_each_change(patch, folder, overtake)
            try:
                save(rows(10), path, 2)
            except sl.Error as error:
                assert "after this one" in str(error)
        if not overtaken:
            break
        outcomes.add([seen(rows(20)), seen(rows(10)), None].index(seen(sl.Dataset(path))))
        assert seen(sl.Dataset(path, {"id": sl.Fixed("int16")})) == seen(sl.Dataset(path))
    assert 0 in outcomes


def test_saving_over_the_source_is_refused(folder):
    paths = save(rows(0), f"{folder}/train", 2)
    for files in (folder, f"{folder}/train", paths[1:]):
        with pytest.raises(sl.Error, match=r"the dataset reads .*train-0000"):
            save(sl.Dataset(files), f"{folder}/train")
    assert_only(folder, rows(0), 2)


def test_also_through_a_link(tmp_path):
    save(rows(0), tmp_path / "data/train")
    (tmp_path / "link").symlink_to("data")
    with pytest.raises(sl.Error, match="the dataset reads"):
        save(sl.Dataset(tmp_path / "data"), tmp_path / "link/train")


def test_failed_requests_are_retried(server):
    failed = set()

    def once(request):
        if request.method in ("PUT", "DELETE") and request not in failed:
            failed.add(request)
            return 503

    server.fault = once
    save(rows(0), "s3://bucket/retried/train", 2)
    assert any("part-" in request.key for request in failed)
    assert_only("s3://bucket/retried", rows(0), 2)


def test_the_specs_cost_no_request_for_each_shard(server):
    def requests(shards):
        save(rows(0), f"s3://bucket/counted-{shards}/train", shards)
        totals = []
        for read in (sl.Dataset.from_records, sl.Dataset):
            server.requests.clear()
            read(f"s3://bucket/counted-{shards}/train").head(1)
            totals.append(sum("_shardline/" in request.key for request in server.requests))
        return totals[1] - totals[0]

    assert requests(1) == requests(6) == 2


def test_an_uploaded_folder_keeps_its_specs(tmp_path):
    save(rows(0), tmp_path / "data/train", 2)
    fsspec.filesystem("memory").put(f"{tmp_path}/data", f"{tmp_path}/copy", recursive=True)
    shutil.rmtree(tmp_path / "data")
    assert seen(sl.Dataset(f"memory://{tmp_path}/copy")) == seen(rows(0))
