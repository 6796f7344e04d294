"""Web servers of several kinds, presigned URLs, and file systems without coroutines."""

import gzip
import json
import logging
import threading
import traceback
from contextlib import contextmanager
from functools import partial
from itertools import islice

import fsspec
import pytest
from fsspec.spec import AbstractBufferedFile
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

import shardline as sl
from shardline_workers.storage import Forbidden, is_folder, read_bytes, storage_of
from shardline_workers.storage.remote import retries
from support import ID, ids, write_file, write_numbered
from support.cluster import Cluster
from support.commands import run
from support.connected import connected, epoch, loader, new_place, padding
from support.stores import Web

SECRET = "s3cr3t"


@pytest.fixture
def serve(tmp_path):
    @contextmanager
    def serving(handler=Web):
        with connected(tmp_path, "http", handler) as found:
            yield new_place(*found)

    return serving


@pytest.mark.parametrize("absent", [400, 403, 404, 405, 410])
def test_indexes_are_found_without_a_listing(serve, absent):
    with serve() as place:
        urls = place.fill([3, 2])
        root = place.server.root
        place.server.fault = lambda request: None if (root / request.key).is_file() else absent
        for access in ("streams", "wide ranges"):
            with loader(urls) as reading:
                assert access in reading.state_dict()["state"]
                assert sorted(ids(iter(reading))) == list(range(5))
            run("index", place.folder)
        storage = storage_of(place.url)
        assert storage.kind(urls[0]) == "file"
        if absent in (404, 410):
            assert (storage.kind(place.url), storage.entries(place.url)) == (None, {})
        else:
            for ask in (storage.kind, storage.entries):
                with pytest.raises(Forbidden):
                    ask(place.url)


@pytest.mark.parametrize("name", ["part-00001", "part-*"])
def test_a_missing_file_is_not_reported_as_a_forbidden_folder(serve, name):
    with serve() as place, pytest.raises(FileNotFoundError, match="no page that lists its folder"):
        place.fill([3])
        epoch(f"{place.url}/{name}")


def test_a_server_with_listing_pages(serve):
    class Pages(Web):
        def serve(self, request, path):
            if not path.is_dir():
                return super().serve(request, path)
            if not self.path.endswith("/"):
                return self.reply(301, b"", {"Location": f"{self.path}/"})
            links = [f'<a href="{p.name}{"/" * p.is_dir()}">x</a>' for p in path.iterdir()]
            self.reply(200, "".join(links).encode(), {"Content-Type": "text/html"})

    with serve(Pages) as place:
        place.fill([3, 2])
        assert is_folder(place.url)
        for name in ("", "/", "/part-*", "/part-0000?"):
            assert sorted(epoch(place.url + name)) == list(range(5))


@pytest.mark.parametrize("always", [False, True])
def test_a_server_that_compresses(serve, always):
    class Compressing(Web):
        def serve(self, request, path):
            if path.is_file() and (always or "gzip" in self.headers["Accept-Encoding"]):
                self.reply(200, gzip.compress(path.read_bytes()), {"Content-Encoding": "gzip"})
            else:
                super().serve(request, path)

    with serve(Compressing) as place:
        if always:
            with pytest.raises(sl.Error, match=r"Content-Encoding.*Turn off its compression"):
                epoch(place.fill([3]))
        else:
            assert sorted(epoch(place.fill([3]))) == [0, 1, 2]


def test_a_compressed_shard_with_a_content_encoding(serve):
    class Labelling(Web):
        def send_file(self, path, span, headers=None):
            super().send_file(path, span, {"Content-Encoding": "gzip"})

    with serve(Labelling) as place:
        write_numbered(place.folder, [3], "gzip", padding)
        assert sorted(epoch(f"{place.url}/part-00000")) == [0, 1, 2]


def test_a_server_that_ignores_ranges(serve):
    class Whole(Web):
        def send_file(self, path, span, headers=None):
            super().send_file(path, None)

    with serve(Whole) as place:
        (url,) = place.fill([3])
        assert read_bytes(url) == (place.folder / "part-00000").read_bytes()
        with pytest.raises(sl.Error, match="ignores requests for a range"):
            epoch(url)


class Signed(Web):
    """Takes only GETs with today's signature, in its exact spelling."""

    def serve(self, request, path):
        if self.command == "GET" and self.path.endswith(query(getattr(self.server, "day", 1))):
            super().serve(request, path)
        else:
            self.error(403)


def query(day):
    return f"?X-Amz-Date={day}&X-Amz-Signature={SECRET}{day}/{SECRET}%2F{'f' * 200}{SECRET}"


def signed(urls, day=1):
    return [url + query(day) for url in urls]


def test_a_state_resumes_with_fresh_signatures(serve):
    with serve(Signed) as place:
        urls = place.fill([20, 10])
        with loader(signed(urls), origin=True) as first:
            batches = list(islice(reading := iter(first), 2))
            state, rest = first.state_dict(), ids(reading)
        assert {path for batch in batches for path in batch["_path"]} <= set(urls)
        assert SECRET not in json.dumps(state)
        place.server.day = 2
        with loader(signed(urls, 2)) as second:
            second.load_state_dict(state)
            assert ids(iter(second)) == rest


@pytest.mark.parametrize("problem", [403, 404, 418, 503, "reset", "damage", "change", "schema"])
def test_no_error_shows_a_signature(serve, monkeypatch, caplog, problem):
    caplog.set_level(logging.DEBUG, "shardline")
    monkeypatch.setattr(retries, "_ATTEMPTS", 2)
    with serve(Signed) as place:
        urls, path = signed(place.fill([3])), place.folder / "part-00000"
        if problem == "damage":
            path.write_bytes(path.read_bytes()[:-9])
        elif problem == "schema":
            write_file(path, [{"other": 1}])
        elif problem != "change":
            place.server.fault = lambda _: problem
        with pytest.raises(sl.Error) as raised, loader(urls) as reading:
            reading.state_dict()
            if problem == "change":
                path.write_bytes(b"other")
            list(iter(reading))
        shown = [*traceback.format_exception(raised.value), repr(vars(raised.value)), caplog.text]
        if problem not in ("change", "schema"):
            with pytest.raises(sl.Error) as raised:
                list(sl.read(urls))  # here the error keeps its causes
            shown += traceback.format_exception(raised.value)
    assert "part-00000" in str(raised.value) and SECRET not in "".join(shown)


def test_no_command_shows_a_signature(serve):
    with serve(Signed) as place:
        urls = signed(place.fill([3, 0]))
        for command in ("inspect", "verify", "cat"):
            for form in ([], ["--json"]):
                assert SECRET not in run(command, *urls, *form).output
        assert SECRET not in run("index", *urls, code=1).output
        assert SECRET not in str(sl.inspect(urls))


def test_no_service_shows_a_signature(serve, tmp_path):
    with serve(Signed) as place, Cluster(tmp_path, tmp_path) as cluster:
        urls = signed(place.fill([8]))
        cluster.start_host()
        with cluster.loader(sl.Dataset(urls, ID), 4) as reading:
            assert ids(iter(reading)) == list(range(8))
            place.server.day = 2
            with pytest.raises(sl.Error, match="signed URL has expired") as raised:
                for _ in range(10):  # the next epochs may have been read ahead
                    list(iter(reading))
            shown = f"{cluster.report()} {reading.stats()} {raised.value} {cluster.log}"
    assert "part-00000" in shown and SECRET not in shown


@pytest.fixture
def ftp(tmp_path, monkeypatch):
    """A server's folder, its URL with a login, and a list of replies to give to the next RETRs."""
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.0001)
    refusals, stopping = [], threading.Event()

    class Handler(FTPHandler):
        authorizer, auth_failed_timeout = DummyAuthorizer(), 0.001

        def ftp_RETR(self, file):
            return self.respond(refusals.pop()) if refusals else super().ftp_RETR(file)

    def serve():
        while not stopping.is_set():
            server.serve_forever(0.01, blocking=False, handle_exit=False)
        server.close_all()

    monkeypatch.chdir(tmp_path)  # the server changes the working folder
    Handler.authorizer.add_user("me", SECRET, str(tmp_path), perm="elradfmw")
    server = FTPServer(("127.0.0.1", 0), Handler, ioloop=IOLoop())
    (thread := threading.Thread(target=serve)).start()
    yield tmp_path / "data", f"ftp://me:{SECRET}@127.0.0.1:{server.address[1]}/data", refusals
    stopping.set()
    thread.join()


def test_ftp_reads_and_writes(ftp):
    folder, url, refusals = ftp
    write_numbered(folder, [70, 0, 30, 30], more=padding)
    refusals += ["450 Busy.", "425 No connection."]
    assert sorted(epoch(f"{url}/part-*")) == list(range(130)) and not refusals
    assert SECRET not in run("index", url, "--json").output
    with loader(url, workers=1) as reading:
        assert "wide ranges" in reading.state_dict()["state"]
        assert sorted(ids(iter(reading))) == list(range(130))
    for rows, shards in ((9, 3), (4, 2)):
        dataset = sl.Dataset.from_arrays({"id": list(range(rows))})
        sl.save(dataset, f"{url}/saved/train", shards=shards, workers=0)
        assert sorted(epoch(f"{url}/saved")) == list(range(rows))
        assert len(list((folder / "saved").iterdir())) == shards + 1


def test_an_ftp_password_in_the_configuration(ftp, monkeypatch):
    folder, url, _ = ftp
    write_numbered(folder, [3])
    monkeypatch.setitem(fsspec.config.conf, "ftp", {"password": SECRET})
    assert sorted(epoch(url.replace(f":{SECRET}", ""))) == [0, 1, 2]


def test_ftp_failures(ftp):
    folder, url, refusals = ftp
    path = write_numbered(folder, [3], more=padding) / "part-00000"
    with pytest.raises(sl.Error, match="access is forbidden") as raised:
        epoch(url.replace(SECRET, f"{SECRET}-not"))
    assert SECRET not in str(raised.value)
    for change, message in (
        (partial(refusals.append, "550 Permission denied."), "access is forbidden"),
        (partial(write_numbered, folder, [4], more=padding), "has changed since"),
        (path.unlink, "there is no file"),
    ):
        with loader(url) as reading, pytest.raises(sl.Error, match=message):
            reading.state_dict()
            change()
            list(iter(reading))


def test_a_pattern_in_a_url_without_a_host(tmp_path):
    write_numbered(tmp_path / "data", [3, 2])
    for pattern in ("data/part-*", "*/part-*"):
        assert sorted(epoch(f"local://{tmp_path}/{pattern}")) == list(range(5))


def test_any_file_system_without_coroutines_is_read_exactly_by_one_thread_at_a_time(tmp_path):
    write_numbered(tmp_path, [90, 90], more=padding)
    fetched, met = [], threading.Barrier(2, timeout=15)

    class File(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            assert self.fs.connection.acquire(blocking=False)
            fetched.append(end - start)
            if len(fetched) <= 2:
                met.wait()
            self.fs.connection.release()
            return (tmp_path / self.path.removeprefix("host/")).read_bytes()[start:end]

    class Plain(fsspec.AbstractFileSystem):
        protocol = "plain"

        def __init__(self, **options):
            super().__init__(**options)
            self.connection = threading.Lock()

        def ls(self, path, detail=True, **_):
            sizes = {f"host/{each.name}": each.stat().st_size for each in tmp_path.iterdir()}
            found = [{"name": name, "size": size, "type": "file"} for name, size in sizes.items()]
            return [each for each in found if self._strip_protocol(path) in ("host", each["name"])]

        def _open(self, path, mode, block_size, autocommit, cache_options):  # and no cache_type
            return File(self, path)

    fsspec.register_implementation("plain", Plain, clobber=True)
    assert sorted(epoch("plain://host/part-*")) == list(range(180))
    assert 1 <= sum(fetched) / sum(each.stat().st_size for each in tmp_path.iterdir()) < 1.01
