"""What every store must do, with its real driver and a server on loopback."""

import os
from collections import Counter
from concurrent.futures import wait

import pytest

import shardline as sl
from benchmarks.s3_server import Refusal
from shardline_loader.shards import Shard
from shardline_workers.storage import Forbidden, is_folder, read_bytes, remote, storage_of
from shardline_workers.storage.remote import retries
from support import ID, ids, write_file
from support.commands import run, run_json
from support.connected import connected, epoch, is_body, loader, new_place
from support.stores import STORES

SIZES = [90, 0, 30]
ALL = list(range(sum(SIZES)))


@pytest.fixture(scope="module")
def running(tmp_path_factory, store):
    with connected(tmp_path_factory.mktemp(store), store) as found:
        yield found


@pytest.fixture(scope="module", params=STORES)
def store(request):
    return request.param


@pytest.fixture
def place(running):
    return new_place(*running)


def only(*names):
    return pytest.mark.parametrize("store", names, indirect=True, scope="module")


@pytest.mark.parametrize("indexed", [False, True])
def test_each_byte_is_fetched_once_with_one_request_for_each_range(place, indexed):
    urls = place.fill(SIZES)
    size = sum(path.stat().st_size for path in place.folder.iterdir())
    if indexed:
        run("index", place.folder)
    place.requests()
    with loader(urls) as reading:
        assert ("wide ranges" if indexed else "streams") in reading.state_dict()["state"]
        assert sorted(ids(iter(reading))) == ALL
        assert size <= sum(len(each.span or ()) for each in place.requests()) <= 1.01 * size
        assert sorted(ids(iter(reading))) == ALL
    requests = place.requests()
    assert all(map(is_body, requests)) and sum(len(each.span) for each in requests) == size
    # Ranges have 1 MiB. A stream's first request has 512 KiB, and the others 4 MiB.
    assert len(requests) == (4 + 2 if indexed else 2 + 2)


@only("s3", "gcs", "azure", "hub")
def test_folders_and_patterns(place):
    place.fill([3, 2])
    write_file(place.folder / "more" / "a b+c=é", [{"id": 5}])
    assert sorted(epoch(f"{place.url}/part-*")) == list(range(5))
    assert epoch(f"{place.url}/more") == epoch(f"{place.url}/more/") == [5]
    assert sorted(epoch(f"{place.url}/**")) == list(range(6))
    assert is_folder(place.url) and not is_folder(f"{place.url}/part-00000")
    write_file(place.folder / "part-00002", [{"id": 6}])
    assert sorted(epoch(f"{place.url}/part-*")) == [0, 1, 2, 3, 4, 6]
    with pytest.raises(FileNotFoundError, match="holds more, part-00000"):
        epoch(f"{place.url}/prat-*")
    with pytest.raises(FileNotFoundError, match="no shard matches"):
        epoch(f"{place.url.replace('bucket', 'absent')}/part-*")


def test_workers_ride_out_failures(place):
    urls = place.fill(SIZES)
    run("index", place.folder)
    expected, seen = epoch(urls), Counter()
    faults = iter([503, "cut", 429, "reset", 500, 502, 408] * 100)

    def first_attempt_fails(request):
        seen[request] += 1
        return next(faults) if seen[request] == 1 else None

    place.server.fault = first_attempt_fails
    assert epoch(urls, workers=1) == expected
    assert sum(map(is_body, seen)) == 6


@pytest.mark.parametrize("fault", [429, 503, "cut"])
def test_only_our_own_retries_happen(place, monkeypatch, fault):
    with loader(place.fill([3]), skip_errors=100) as reading:
        reading.state_dict()
        monkeypatch.setattr(retries, "_ATTEMPTS", 3)
        place.server.fault = lambda _: fault
        place.requests()
        with pytest.raises(sl.Error, match="part-00000: 3 attempts have failed"):
            list(iter(reading))
    assert len(place.requests()) == 3


@only("s3", "azure", "hub", "http")  # gcsfs does not pass on the headers
def test_a_pause_that_the_server_asks_for_is_kept(place, store, monkeypatch):
    asked = {"RateLimit": '"resolvers";r=0;t=7'} if store == "hub" else {"Retry-After": "7"}
    faults, pauses, sleep = [Refusal(429, headers=asked)], [], retries.asyncio.sleep
    monkeypatch.setattr(retries.asyncio, "sleep", lambda s: sleep(pauses.append(s) or 0))
    place.server.fault = lambda request: faults.pop() if faults and is_body(request) else None
    assert sorted(epoch(place.fill([3]))) == [0, 1, 2]
    assert 7 < max(pauses) < 8


@pytest.mark.parametrize("status", [401, 403])
def test_forbidden_fails_at_once(place, status):
    (url,) = place.fill([3])
    place.server.fault = lambda request: status if is_body(request) else None
    with pytest.raises(sl.Error, match=r"part-00000: access is forbidden.*credentials"):
        epoch(url, skip_errors=100)
    assert sum(map(is_body, place.requests())) == 1
    place.server.fault = lambda _: status
    with pytest.raises(Forbidden):
        read_bytes(url)


def test_reading_needs_no_permission_to_list(place):
    urls = place.fill([3, 2])
    run("index", place.folder)

    def only_files(request):
        is_file = (place.server.root / request.key).is_file()
        return None if is_file or request.target.endswith("team/bucket") else 403

    place.server.fault = only_files
    with loader(urls) as reading:
        assert sorted(ids(iter(reading))) == list(range(5))
        assert "wide ranges" in reading.state_dict()["state"]


def test_missing_fails_at_once(place):
    (url,) = place.fill([3])
    with loader(url, skip_errors=100) as reading:
        reading.state_dict()
        (place.folder / "part-00000").unlink()
        place.requests()
        with pytest.raises(FileNotFoundError, match=r"part-00000'\. Check the URL"):
            list(iter(reading))
    assert len(place.requests()) == 1
    with pytest.raises(FileNotFoundError, match="there is no file"):
        read_bytes(url)


def test_a_changed_file_is_an_error(place):
    (url,), path = place.fill([3]), place.folder / "part-00000"
    contents = path.read_bytes()
    for other in (contents[::-1], contents[:5], b"", contents * 2):
        path.write_bytes(contents)
        with loader(url, skip_errors=100) as reading:
            reading.state_dict()
            path.write_bytes(other)
            os.utime(path, ns=(0, 0))
            with pytest.raises(sl.Error, match="part-00000 has changed since"):
                list(iter(reading))


@only("gcs")
def test_a_change_of_metadata_is_no_change(place):
    with loader(place.fill([3])) as reading:
        reading.state_dict()
        (place.folder / "part-00000").chmod(0o400)
        assert sorted(ids(iter(reading))) == [0, 1, 2]


@only("gcs")
def test_an_object_of_a_zonal_bucket(place):
    write_file(place.folder / "zonal", [{"id": 7}])
    assert epoch(f"{place.url}/zonal") == [7]


@only("gcs", "azure")
def test_a_file_with_a_content_encoding_is_refused(place):
    write_file(place.folder / "encoded", [{"id": 0}], "gzip")
    with pytest.raises(sl.Error, match="encoded: the server sends this file with a Content-Enc"):
        epoch(f"{place.url}/encoded")


@only("hub")
def test_the_hub_redirects_to_itself_without_telling_the_size(place):
    write_file(place.folder / "moved", [{"id": 7}])
    assert epoch(f"{place.url}/moved") == [7]


@only("hub")
def test_the_hub_is_asked_again_only_when_its_redirect_expires(place, monkeypatch):
    place.fill([90])
    (place.folder / "part-00000").rename(path := place.folder / "large")
    with loader(f"{place.url}/large") as reading:
        reading.state_dict()
        place.requests()
        assert sorted(ids(iter(reading))) == list(range(90))
        assert [each.target[:5] for each in place.requests()] == ["/cdn/"] * 2
        monkeypatch.setattr(place.server, "signature", "second", raising=False)
        assert sorted(ids(iter(reading))) == list(range(90))
        assert sum("/resolve/" in each.target for each in place.requests()) == 1
        monkeypatch.setattr(place.server, "signature", "third")
        os.utime(path, ns=(0, 0))
        with pytest.raises(sl.Error, match="large has changed since"):
            list(iter(reading))


@only("s3", "gcs", "azure", "hub")
def test_indexes_are_written(place):
    urls = place.fill([3, 2])
    assert run_json("index", place.url)[0]["records"] == 5
    assert len(list((place.folder / "_shardline").iterdir())) == 2
    with loader(urls) as reading:
        assert "wide ranges" in reading.state_dict()["state"]


@only("s3", "gcs", "azure")
def test_a_set_is_saved_and_replaced(place):
    for rows, shards in ((9, 3), (4, 2)):
        dataset = sl.Dataset.from_arrays({"id": list(range(rows))})
        paths = sl.save(dataset, f"{place.url}/train", shards=shards, workers=0)
        names = sorted(path.name for path in place.folder.iterdir())
        assert names == ["_shardline", *map(os.path.basename, paths)] and len(paths) == shards
        with sl.Loader(sl.Dataset(place.url, ID), 2, workers=0) as reading:
            assert sorted(ids(iter(reading))) == list(range(rows))
    with pytest.raises(ValueError, match="a Writer writes local files"):
        sl.Writer(f"{place.url}/other")


@only("s3", "azure")
def test_a_read_carries_the_credentials(place, store):
    epoch(place.fill([3]))
    (request,) = filter(is_body, place.requests())
    scheme = {"s3": "AWS4-HMAC-SHA256 Credential=dummy/", "azure": "SharedKey account:"}[store]
    assert request.headers["Authorization"].startswith(scheme)


@only("s3")
def test_a_prefetch_that_failed_for_one_job_does_not_fail_the_next(place):
    (url,) = place.fill([3])
    storage = storage_of(url)
    found = storage.file_info(url)
    shard = Shard(url.encode(), found.size, found.stamp, 0, "none")
    place.server.fault = lambda _: 403
    storage.prefetch(shard, 0, 512)
    wait(storage._prefetched.values())
    place.server.fault = lambda _: None
    assert storage.fetch(shard, 0, 512).result() == found.head


@only("azure")
def test_a_driver_that_lacks_a_private_part_is_named_as_the_cause(place, monkeypatch):
    (url,) = place.fill([3])
    monkeypatch.setattr(remote.Azure, "_blob", lambda *_: object())
    with pytest.raises(sl.Error, match="driver does not work with Shardline"):
        epoch(url)
    remote._connection.cache_clear()
    monkeypatch.setattr(remote.Azure, "_file_system", lambda _: object())
    with pytest.raises(sl.Error, match="driver does not work with Shardline"):
        epoch(url)
