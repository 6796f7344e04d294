"""Shards behind URLs give what their local copies give, whatever the network does."""

import json
import os
import pickle
import random
import shutil
import threading
from collections import Counter
from itertools import count, islice

import fsspec
import pytest
from click.testing import CliRunner

import shardline as sl
from shardline._stream.task_size import TaskSizer
from shardline.cli import main
from shardline_loader.tasks import ChunkHeader
from shardline_workers.storage import is_folder, list_folder, open_object, read_bytes
from shardline_workers.storage.remote import retries
from support import ID, batches, ids, plain, s3, write_file, write_numbered
from support.imports import imported_by

running, server = s3.running, s3.server

BUCKETS = count()
SIZES = [70, 0, 9, 45]
TOTAL = sum(SIZES)


def padding(number):
    return {"pad": random.Random(number).randbytes(40_000)}


@pytest.fixture
def place(server):
    """An empty folder, and its URL."""
    key = f"bucket/données [{next(BUCKETS)}]"
    return server.root / key, f"s3://{key}"


@pytest.fixture
def data(place):
    write_numbered(place[0], SIZES, more=padding)
    return place


def index(url):
    result = CliRunner().invoke(main, ["index", url, "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def loader(name, **arguments):
    return sl.Loader(sl.Dataset(name, ID), 4, **{"workers": 0, "shuffle": 16} | arguments)


def epoch(name, **arguments):
    with loader(name, **arguments) as reading:
        return ids(iter(reading))


def asked(server, folder):
    """Takes the requests for this folder. One that an earlier test gave up may still arrive."""
    prefix = f"{folder.name}/"
    found = [request for request in list(server.requests) if prefix in request.key]
    server.requests.clear()
    return found


def is_body(request):
    """Whether the request reads records, rather than the first or last bytes of a file."""
    return request.span is not None and len(request.span) > 512


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_same_records_as_the_local_copy(place, compression):
    folder, url = place
    write_numbered(folder, SIZES, compression, padding)
    (folder / "_SUCCESS").touch()
    assert list(sl.read(url)) == list(sl.read(folder))
    expected = plain(batches(sl.Dataset(folder), 16))
    assert plain(batches(sl.Dataset(url), 16)) == expected
    assert index(url)["records"] == TOTAL
    assert plain(batches(sl.Dataset(url), 16)) == expected


def test_names_of_every_kind(place):
    folder, url = place
    with sl.Writer(folder / "train" / "x", shards=2) as writer:
        writer.write(b"a")
        writer.write(b"b")
    local = write_file(folder / "test" / "a b+c#d", [b"c"])
    for name in ("train", "train/", "train/x", "train/x-*", "tr*/x-0000[01]*", "**/x-*"):
        assert list(sl.read(f"{url}/{name}")) == [b"a", b"b"]
    assert list(sl.read([f"{url}/test/a b+c#d", local])) == [b"c", b"c"]
    with pytest.raises(sl.Error, match="several splits: test/, train/"):
        list(sl.read(url))
    with pytest.raises(FileNotFoundError, match="holds test, train"):
        list(sl.read(f"{url}/trian-*"))
    assert list_folder(url) == [f"{url}/test", f"{url}/train"]
    assert is_folder(url) and not is_folder(f"{url}/test/a b+c#d")
    assert read_bytes(f"{url}/test/a b+c#d") == local.read_bytes()
    with pytest.raises(FileNotFoundError, match="there is no file"):
        read_bytes(f"{url}/absent")


def test_other_drivers(server, data):
    folder, _ = data
    fsspec.filesystem("memory").pipe_file("/m/part", (folder / "part-00000").read_bytes())
    http = f"{server.endpoint}/{folder.relative_to(server.root)}/part-00000"
    assert index("memory://m")["records"] == SIZES[0]
    for url in ("memory://m", http):
        assert epoch(url, shuffle=0) == list(range(SIZES[0]))
    with pytest.raises(sl.Error, match="install its driver"):
        epoch("unheard-of://bucket")


@pytest.mark.parametrize("indexed", [False, True])
def test_workers_ride_out_failures(server, data, indexed):
    url = data[1]
    if indexed:
        index(url)
    expected, seen = epoch(url), Counter()
    faults = iter([500, 503, "reset", "cut", "short"] * 100)

    def first_attempt_fails(request):
        seen[request] += 1
        return next(faults) if seen[request] == 1 else None

    server.fault = first_attempt_fails
    with loader(url, workers=1, skip_errors=5) as reading:
        assert ids(iter(reading)) == expected
        assert reading.stats()["skipped"] == 0
    assert sorted(expected) == list(range(TOTAL))
    assert sum(map(is_body, seen)) >= 5


@pytest.mark.parametrize("fault", [503, "short", "cut", "hang"])
def test_a_lasting_failure_is_an_error_and_never_skipped(server, data, monkeypatch, fault):
    with loader(data[1], skip_errors=1000) as reading:
        reading.state_dict()
        monkeypatch.setattr(retries, "_ATTEMPTS", 2)
        monkeypatch.setattr(retries, "_ATTEMPT_SECONDS", 0.2)
        monkeypatch.setattr(retries, "_SLOWEST_BYTES_PER_SECOND", 2**40)
        server.fault = lambda _: fault
        with pytest.raises(sl.Error, match=r"part-\d+: 2 attempts have failed.*Check the endpoint"):
            list(iter(reading))


def test_forbidden_and_missing_fail_at_once(server, data):
    folder, url = data
    server.fault = lambda request: 403 if is_body(request) else None
    with pytest.raises(sl.Error, match=r"part-00000: access is forbidden.*credentials"):
        list(sl.read(url))
    assert sum(map(is_body, asked(server, folder))) == 1
    server.fault = lambda _: None
    with loader(url, shuffle=0) as reading:
        reading.state_dict()
        (folder / "part-00000").unlink()
        server.requests.clear()
        with pytest.raises(FileNotFoundError, match=r"part-00000'\. Check the URL"):
            next(iter(reading))
    assert len(asked(server, folder)) == 1
    with pytest.raises(FileNotFoundError, match="s3://absent does not exist"):
        epoch("s3://absent/train-*")


@pytest.mark.parametrize("how", ["streams", "ranges", "http"])
def test_a_changed_object_is_an_error(server, place, how):
    folder, url = place
    path = write_numbered(folder, [3], more=padding) / "part-00000"
    if how == "ranges":
        index(url)
    if how == "http":
        url = f"{server.endpoint}/{path.relative_to(server.root)}"
    contents = path.read_bytes()
    for other in (contents[::-1], contents[:5], contents * 2):
        path.write_bytes(contents)
        with loader(url, skip_errors=1000) as reading:
            reading.state_dict()
            path.write_bytes(other)
            os.utime(path, ns=(0, 0))  # the server's ETag is of size and time
            with pytest.raises(sl.Error, match="part-00000 has changed since"):
                list(iter(reading))


def test_a_first_record_costs_one_small_read(server, data):
    next(sl.read(data[1]))
    assert [len(r.span) for r in asked(server, data[0]) if is_body(r)] == [open_object.FIRST_BYTES]


def meeting(server, parties, wanted):
    """The first such requests are answered only once all of them have come."""
    barrier, arrivals = threading.Barrier(parties, timeout=15), count()

    def wait(request):
        if wanted(request) and next(arrivals) < parties:
            barrier.wait()

    server.fault = wait
    return lambda: not barrier.broken and next(arrivals) >= parties


def test_shards_are_identified_concurrently(server, place):
    write_numbered(place[0], [1] * 12)
    met = meeting(server, 12, lambda request: request.method == "HEAD" and "part" in request.key)
    assert len(list(sl.read(place[1]))) == 12
    assert met()


def test_a_stream_reads_ahead(server, place):
    write_numbered(place[0], [125], more=padding)
    met = meeting(
        server, open_object.BLOCKS_AHEAD, lambda request: is_body(request) and request.span.start
    )
    assert len(list(sl.read(place[1]))) == 125
    assert met()


def test_the_next_tasks_ranges_are_fetched_during_this_one(server, data):
    index(data[1])
    met = meeting(server, 2, is_body)  # the first tasks have one range each
    assert sorted(epoch(data[1], workers=1)) == list(range(TOTAL))
    assert met()


def test_waiting_does_not_shrink_tasks():
    def ranges_after(read_seconds):
        sizer, seconds = TaskSizer(), {"read": read_seconds, "parse": 0.001}
        header = ChunkHeader(
            None, [], "", [1] * 4, [0] * 4, {}, 0, seconds, bytes_read=2**22, remote=True
        )
        sizer.observe(header, 2**22)
        return sizer.ranges(sizer.chunk_bytes)

    assert ranges_after(30.0) == ranges_after(0.0) > 4


def test_a_large_dataset_is_not_downloaded_to_count_it(server, place, monkeypatch):
    folder, url = place
    write_numbered(folder, [5, 3], more=padding)
    assert len(loader(url)) == 2
    monkeypatch.setattr("shardline_loader.shards.manifest._MAX_COUNTED_DOWNLOAD", 1000)
    with pytest.raises(TypeError, match="shardline index"):
        len(loader(url))
    with pytest.raises(sl.Error, match="shardline index"):
        epoch(url, rank=0, world_size=2)
    assert sorted(ids(list(loader(url)))) == list(range(8))
    index(url)
    server.requests.clear()
    assert len(loader(url)) == 2
    assert not any(map(is_body, asked(server, folder)))
    shares = [epoch(url, rank=rank, world_size=2) for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == list(range(8))


def test_stale_and_damaged_remote_indexes(place):
    folder, url = place
    write_numbered(folder, [3, 2])
    stored = index(url)["shards"][0]["index"]
    os.truncate(folder / stored.removeprefix(f"{url}/"), 100)
    with pytest.raises(sl.Error, match=r"\.index is damaged.*shardline index"):
        epoch(url)
    write_file(folder / "part-00000", [{"id": -1}])
    assert sorted(epoch(url)) == [-1, 3, 4]


def test_a_state_continues_wherever_the_shards_now_are(place, tmp_path):
    folder, streamed = place
    write_numbered(folder, [35, 20], more=padding)
    shutil.copytree(folder, f"{folder} indexed")
    index(indexed := f"{streamed} indexed")
    homes = [streamed, indexed, shutil.copytree(folder, tmp_path / "local")]
    orders = []
    for home in homes:
        with loader(home) as first:
            reading = iter(first)
            before, state = ids(islice(reading, 5)), json.loads(json.dumps(first.state_dict()))
            rest = ids(reading)
        orders.append(tuple(before + rest))
        for new_home in homes:
            with loader(new_home) as second:
                second.load_state_dict(state)
                assert second.state_dict() == state
                assert ids(iter(pickle.loads(pickle.dumps(second)))) == rest
        shares = []
        for rank in range(2):
            with loader(indexed, rank=rank, world_size=2) as resized:
                resized.load_state_dict(state)
                shares += ids(iter(resized))
        assert sorted(shares) == sorted(rest)
    assert len(set(orders)) == 3


def test_local_files_need_no_fsspec(tmp_path):
    folder = str(write_numbered(tmp_path, [3]))
    code = f"import shardline as sl; list(sl.Loader({folder!r}, 1, workers=0))"
    assert not imported_by(code) & {"fsspec", "shardline_workers.storage.remote"}


@pytest.mark.parametrize("version", ["v1", "3/L4kq+rm.Sp"])
def test_a_version_of_an_object(server, place, version):
    folder, url = place
    write_file(folder / "train", [{"id": number} for number in range(100, 130)])
    key = f"{url.removeprefix('s3://')}/train"
    write_file(server.version_path(key, version), [{"id": number} for number in range(20)])
    pinned = f"{url}/train?versionId={version}"
    assert epoch(pinned, shuffle=False) == list(range(20))
    assert (index(url)["records"], index(pinned)["records"]) == (30, 20)
    assert len(list((folder / "_shardline").glob("train.*.index"))) == 2
    with loader(pinned) as first, loader(pinned) as second, loader(f"{url}/train") as latest:
        seen = ids(islice(first, 2))
        state = first.state_dict()
        write_file(folder / "train", [{"id": 200}])
        second.load_state_dict(state)
        assert sorted(seen + ids(iter(second))) == list(range(20))
        with pytest.raises(sl.Error, match="fingerprint"):
            latest.load_state_dict(state)


@pytest.mark.parametrize(
    "ending", ["/train?versionId=gone", "/train?versionId=", "/tr*?versionId=v", "?versionId=v"]
)
def test_a_version_that_is_not_there_is_not_read_as_the_latest(place, ending):
    write_file(place[0] / "train", [{"id": 0}])
    with pytest.raises(sl.Error, match=r"no such version|a version can be named only"):
        epoch(place[1] + ending)


def test_a_version_in_another_storage_is_refused():
    with pytest.raises(sl.Error, match="a version can be named only"):
        epoch("memory://bucket/train?versionid=1")


def test_sets_and_other_files_in_remote_storage(place):
    folder, url = place
    with sl.Writer(folder / "dt=1/train", shards=2) as writer:
        for number in range(4):
            writer.write({"id": number})
    shutil.copy(writer.paths[0], f"{writer.paths[0]}_.gstmp")
    (folder / "dt=1/notes.text").write_text("about the data")
    assert sorted(epoch(f"{url}/dt=*")) == sorted(epoch(f"{url}/dt=1/train@2")) == [0, 1, 2, 3]
    os.remove(writer.paths[0])
    with pytest.raises(sl.Error, match="train-00000-of-00002"):
        epoch(f"{url}/dt=1")
