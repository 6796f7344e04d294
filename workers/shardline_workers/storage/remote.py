"""Storage for URLs (S3, Google Cloud Storage, Azure, HTTP and others), through fsspec.

Requests run on fsspec's event loop, in its own thread, so they proceed while the caller works.
`retries.py` retries those that fail.
"""

import asyncio
import os
import re
import tempfile
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from typing import Any, BinaryIO, Literal, TypeVar

from shardline_loader.errors import Error, NoFiles, Refused, printable
from shardline_loader.shards import Shard

from ..extras import require
from .atomic_file import Pending
from .base import SAMPLE_BYTES, FileInfo, OpenShard, Storage, changed_error, split_version
from .retries import ShortRead, with_retries

Result = TypeVar("Result")

_REQUESTS_AT_ONCE = 64
_MAX_PREFETCHED_BYTES = 32 * 2**20
# A sequential read starts with a small request, since many callers want only the first records.
_FIRST_BYTES, _FIRST_SLICE_BYTES = 512 * 1024, 128 * 1024
_BLOCK_BYTES, _BLOCKS_AHEAD = 2 * 2**20, 3
# The keys under which fsspec drivers report an object's version. The first one present is used to
# detect changes.
_VERSION_KEYS = ("ETag", "etag", "generation", "Last-Modified", "last_modified", "mtime", "created")
# How S3, Azure and Google URLs name a version. Some drivers ignore it unless they are configured
# for versions.
_VERSIONED = re.compile(r"[?&](versionid|generation)=", re.IGNORECASE)

_connecting = threading.Lock()


def connect(url: str) -> Storage:
    """The storage for this URL. Each process keeps one connection per bucket or host."""
    version = split_version(url)[1]
    if not version and _VERSIONED.search(url) and not url.startswith(("http:", "https:")):
        raise Refused(
            f"{printable(url)}: a version can be named only as s3://BUCKET/KEY?versionId=ID. "
            "Copy that version to a name of its own, or leave the version out to read the latest."
        )
    with _connecting:
        return _connection("/".join(url.split("/")[:3]), bool(version), os.getpid())


@cache
def _connection(root: str, versioned: bool, pid: int) -> Storage:
    """`pid` is in the cache key because a forked child lacks the event loop's thread."""
    fsspec = require("fsspec", "remote")
    try:
        if root.startswith(("s3:", "s3a:")):
            return _S3(fsspec, root, versioned)
        return _Remote(fsspec, root)
    except (ImportError, ValueError, OSError) as error:
        raise Error(
            f"{printable(root)}: fsspec can't open this ({printable(str(error))}). Check the URL, "
            "and install its driver, such as s3fs, gcsfs, adlfs or aiohttp."
        ) from error


class _Remote(Storage):
    """One bucket or host, through any fsspec driver."""

    def __init__(self, fsspec: Any, root: str, **options: Any) -> None:
        self._fs = fsspec.url_to_fs(
            root, skip_instance_cache=True, use_listings_cache=False, **options
        )[0]
        self._loop = require("fsspec.asyn", "remote").get_loop()
        self._slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._prefetched: dict[tuple[Shard, int, int], Future[bytes]] = {}
        self._prefetched_bytes = 0
        self._lock = threading.Lock()

    def kind(self, path: str) -> Literal["file", "folder"] | None:
        try:
            return "folder" if self._wait("info", path)["type"] == "directory" else "file"
        except NoFiles:
            return None

    def entries(self, folder: str) -> dict[str, bool]:
        try:
            listed = self._wait("ls", folder, detail=True)
        except NoFiles:
            return {}
        # Skip the path itself. A listing includes it if it is a file, or the empty object that some
        # tools create to mark a folder.
        itself = self._fs._strip_protocol(folder).rstrip("/")
        return {
            name.rpartition("/")[2]: entry["type"] == "directory"
            for entry in listed
            if (name := entry["name"].rstrip("/")) != itself
        }

    def file_info(self, path: str) -> FileInfo:
        shard = self._look_up(path)
        count = min(shard.size, SAMPLE_BYTES)
        ends = [self.fetch(shard, offset, count) for offset in (0, shard.size - count)]
        return FileInfo(shard.size, shard.stamp, *(end.result() for end in ends))

    def read_bytes(self, path: str) -> bytes:
        shard = self._look_up(path)
        return self.fetch(shard, 0, shard.size).result()

    def _look_up(self, path: str) -> Shard:
        """Look up the object's current size and version."""
        info = self._wait("info", path)
        if info["type"] == "directory":
            raise NoFiles(f"'{printable(path)}' is a folder, and no file. Check the URL.")
        size, stamp = _version(info)
        if size is None:
            raise Error(f"{printable(path)}: the server does not tell its size. Download it.")
        return Shard(os.fsencode(path), size, stamp, 0, "none")

    def write_bytes(self, path: str, data: bytes) -> None:
        self._make_folder(path.rpartition("/")[0])
        self._wait("pipe_file", path, data)

    def _make_folder(self, folder: str) -> None:
        self._wait("makedirs", folder, exist_ok=True)

    def create(self, path: str) -> Pending:
        return _PendingObject(self, path)

    def upload(self, file: BinaryIO, path: str) -> None:
        """Copy an open local file, which need not have a name, to `path`."""

        async def attempt() -> None:
            file.seek(0)  # on macOS, a file that is opened through /dev/fd shares its position
            await self._call("put_file", f"/dev/fd/{file.fileno()}", path)

        self._make_folder(path.rpartition("/")[0])
        self._start(path, attempt, os.fstat(file.fileno()).st_size).result()

    def move(self, source: str, target: str) -> None:
        """Object stores can't rename, but they copy an object without sending it to the client."""
        size = self._look_up(source).size
        self._make_folder(target.rpartition("/")[0])
        self._start(target, partial(self._call, "cp_file", source, target), size).result()
        self.remove(source)

    def remove(self, path: str) -> None:
        with suppress(NoFiles):
            self._wait("rm_file", path)

    def remove_folder(self, folder: str) -> None:
        """The drivers' own recursive removal would take a path with brackets for a pattern."""
        for name, is_folder in self.entries(folder).items():
            (self.remove_folder if is_folder else self.remove)(f"{folder}/{name}")
        if not self._fs.async_impl:  # the others are object stores, whose rmdir is for buckets
            with suppress(NoFiles):
                self._wait("rmdir", folder)

    def open(self, shard: Shard) -> OpenShard:
        return _OpenObject(self, shard)

    def prefetch(self, shard: Shard, offset: int, size: int) -> None:
        with self._lock:
            if (shard, offset, size) in self._prefetched:
                return
            self._prefetched[shard, offset, size] = self._request(shard, offset, size)
            self._prefetched_bytes += size
            # Drop the oldest prefetches: their tasks failed before reading them.
            while self._prefetched_bytes > _MAX_PREFETCHED_BYTES and len(self._prefetched) > 1:
                self._take_prefetched(next(iter(self._prefetched))).cancel()

    def prefetch_start(self, shard: Shard) -> None:
        self.prefetch(shard, 0, min(shard.size, _FIRST_BYTES))
        if shard.size > _FIRST_BYTES:
            self.prefetch(shard, _FIRST_BYTES, min(shard.size - _FIRST_BYTES, _BLOCK_BYTES))

    def fetch(self, shard: Shard, offset: int, size: int) -> Future[bytes]:
        """A future for this byte range: the one that `prefetch` started, or else a new request."""
        with self._lock:
            if (shard, offset, size) in self._prefetched:
                return self._take_prefetched((shard, offset, size))
        return self._request(shard, offset, size)

    def _take_prefetched(self, part: tuple[Shard, int, int]) -> Future[bytes]:
        self._prefetched_bytes -= part[2]
        return self._prefetched.pop(part)

    def _request(self, shard: Shard, offset: int, size: int) -> Future[bytes]:
        async def exactly() -> bytes:
            data = await self._range(shard, offset, size) if size else b""
            if len(data) > size:
                raise Error(
                    f"{printable(shard.path)}: the server ignores requests for a range of bytes. "
                    "Download the file, or use another server."
                )
            if len(data) < size:
                raise ShortRead(f"{len(data):,} of {size:,} bytes came from byte {offset:,}")
            return data

        return self._start(shard.path, exactly, size)

    async def _range(self, shard: Shard, offset: int, size: int) -> bytes:
        """Read a byte range, then check the version, since fsspec has no conditional read."""
        data = await self._call("cat_file", shard.path, start=offset, end=offset + size)
        if _version(await self._call("info", shard.path)) != (shard.size, shard.stamp):
            raise changed_error(shard.path)
        return bytes(data)

    async def _call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        """Call a public method of the driver. fsspec names its async form with an underscore."""
        if self._fs.async_impl:
            return await getattr(self._fs, f"_{method}")(*arguments, **keywords)
        return await asyncio.to_thread(getattr(self._fs, method), *arguments, **keywords)

    def _start(
        self, url: str, request: Callable[[], Awaitable[Result]], size: int
    ) -> Future[Result]:
        """Start a request with retries. Each attempt has a timeout, so the future needs none."""
        retrying = with_retries(url, request, size, self._slots)
        return asyncio.run_coroutine_threadsafe(retrying, self._loop)

    def _wait(self, method: str, url: str, *arguments: Any, **keywords: Any) -> Any:
        request = partial(self._call, method, url, *arguments, **keywords)
        return self._start(url, request, 0 if method == "info" else _BLOCK_BYTES).result()


class _S3(_Remote):
    """S3 checks the object's version as part of each read, which halves the number of requests.

    Only URLs with `?versionId=` use a `versioned` connection, whose listings need more permissions.
    """

    def __init__(self, fsspec: Any, root: str, versioned: bool) -> None:
        # The drivers' own retries would multiply ours, and they pause for whole seconds.
        config = {"max_pool_connections": _REQUESTS_AT_ONCE, "retries": {"total_max_attempts": 1}}
        config |= fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        super().__init__(fsspec, root, config_kwargs=config, version_aware=versioned)
        self._fs.retries = 1

    def kind(self, path: str) -> Literal["file", "folder"] | None:
        kind = super().kind(path)
        if kind != "file" and self._fs.version_aware:
            raise NoFiles(
                f"there is no such version of an object: '{printable(path)}'. Check the key and "
                "the version. A folder or a pattern has no version: list the objects instead."
            )
        return kind

    def _make_folder(self, folder: str) -> None:
        """Do nothing: S3 has no folders, and s3fs would try to create the bucket."""

    async def _range(self, shard: Shard, offset: int, size: int) -> bytes:
        bucket, key, version = self._fs.split_path(shard.path)
        response = await self._call(
            "call_s3",  # unlike cat_file, it takes a condition
            "get_object",
            Bucket=bucket,
            Key=key,
            Range=f"bytes={offset}-{offset + size - 1}",
            IfMatch=shard.stamp,
            **({"VersionId": version} if version else {}),
            **self._fs.req_kw,
        )
        try:
            if response["ETag"] != shard.stamp:  # some servers ignore the condition
                raise changed_error(shard.path)
            return bytes(await response["Body"].read())
        finally:
            response["Body"].close()


def _version(info: dict[str, Any]) -> tuple[int | None, str]:
    return info["size"], next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")


class _PendingObject(Pending):
    """Written to a temporary local file, so that a failed upload can be retried."""

    def __init__(self, storage: _Remote, path: str) -> None:
        self._storage, self._path = storage, path
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by publish() or discard()

    def publish(self) -> None:
        self.file.flush()
        self._storage.upload(self.file, self._path)
        self.file.close()

    def discard(self) -> None:
        with suppress(OSError):
            self.file.close()


class _OpenObject(OpenShard):
    """An open remote shard, with a queue of its requests in flight."""

    def __init__(self, storage: _Remote, shard: Shard) -> None:
        self._shard, self._fetch = shard, partial(storage.fetch, shard)
        self._in_flight: deque[Future[bytes]] = deque()

    def close(self) -> None:
        while self._in_flight:
            self._in_flight.pop().cancel()

    def read_into(self, parts: Iterable[tuple[int, memoryview]]) -> None:
        parts = list(parts)
        self._in_flight.extend(self._fetch(offset, len(view)) for offset, view in parts)
        for _, view in parts:
            view[:] = self._next()

    def read_sequentially(self, size: int) -> Iterator[bytes]:
        total = self._shard.size
        starts = deque(range(_FIRST_BYTES, total, _BLOCK_BYTES))
        self._in_flight.append(self._fetch(0, min(total, _FIRST_BYTES)))
        step, done = min(size, _FIRST_SLICE_BYTES), 0
        while self._in_flight:
            block = self._next()
            for at in range(0, len(block), step):
                done += len(buffer := block[at : at + step])
                while done >= _FIRST_BYTES and starts and len(self._in_flight) < _BLOCKS_AHEAD:
                    start = starts.popleft()
                    self._in_flight.append(self._fetch(start, min(_BLOCK_BYTES, total - start)))
                yield buffer
            step = size

    def _next(self) -> bytes:
        data = self._in_flight[0].result()
        self._in_flight.popleft()
        return data
