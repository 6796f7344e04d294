"""The `Storage` for one bucket or host. It starts its driver's requests, with retries.

Requests run on fsspec's event loop, in its own thread, so they proceed while the caller works.
"""

import asyncio
import os
import tempfile
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, Literal, TypeVar

from shardline_loader.errors import Error, NoFiles, printable
from shardline_loader.shards import Shard

from ...extras import require
from ..atomic_file import Pending
from ..base import SAMPLE_BYTES, FileInfo, OpenShard, Storage
from ..open_object import BLOCK_BYTES, OpenObject, first_blocks
from .driver import Driver, Version
from .failures import Missing, ShortRead
from .replies import ranges_ignored
from .retries import with_retries

Result = TypeVar("Result")

_MAX_PREFETCHED_BYTES = 128 * 2**20


class RemoteStorage(Storage):
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._loop = require("fsspec.asyn", "remote").get_loop()
        self._slots = asyncio.Semaphore(driver.requests_at_once)
        self._prefetched: dict[tuple[Shard, int, int], Future[bytes]] = {}
        self._prefetched_bytes = 0
        self._lock = threading.Lock()

    def kind(self, path: str) -> Literal["file", "folder"] | None:
        try:
            return "file" if self._version(path) else "folder"
        except Missing:
            return None

    def entries(self, folder: str) -> dict[str, bool]:
        try:
            return self._wait(folder, self._driver.entries, folder)
        except Missing:
            return {}

    def file_info(self, path: str) -> FileInfo:
        shard = self._look_up(path)
        count = min(shard.size, SAMPLE_BYTES)
        ends = [self.fetch(shard, offset, count) for offset in (0, shard.size - count)]
        return FileInfo(shard.size, shard.stamp, *(end.result() for end in ends))

    def read_bytes(self, path: str) -> bytes:
        shard = self._look_up(path)
        return self.fetch(shard, 0, shard.size).result()

    def _version(self, path: str) -> Version | None:
        return self._start(path, partial(self._driver.look_up, path), 0).result()

    def _look_up(self, path: str) -> Shard:
        """Look up the object's current size and version."""
        if (version := self._version(path)) is None:
            raise NoFiles(f"'{printable(path)}' is a folder, and no file. Check the URL.")
        if version.size is None:
            raise Error(f"{printable(path)}: the server does not tell its size. Download it.")
        return Shard(os.fsencode(path), version.size, version.stamp, 0, "none")

    def write_bytes(self, path: str, data: bytes) -> None:
        self._make_folder_of(path)
        request = partial(self._driver.call, "pipe_file", path, data)
        self._start(path, request, BLOCK_BYTES + len(data)).result()

    def _make_folder_of(self, path: str) -> None:
        self._wait(path, self._driver.make_folder, path.rpartition("/")[0])

    def create(self, path: str) -> Pending:
        return _PendingObject(self, path)

    def upload(self, file: BinaryIO, path: str) -> None:
        """Copy an open local file, which need not have a name, to `path`."""

        async def attempt() -> None:
            file.seek(0)  # on macOS, a file that is opened through /dev/fd shares its position
            await self._driver.call("put_file", f"/dev/fd/{file.fileno()}", path)

        self._make_folder_of(path)
        self._start(path, attempt, os.fstat(file.fileno()).st_size).result()

    def move(self, source: str, target: str) -> None:
        """Object stores can't rename, but they copy an object without sending it to the client."""
        size = self._look_up(source).size
        self._make_folder_of(target)
        if self._wait(source, self._driver.can_rename):
            self._wait(target, self._driver.call, "mv", source, target)
        else:
            self._start(target, partial(self._driver.copy, source, target), size).result()
            self.remove(source)

    def remove(self, path: str) -> None:
        with suppress(Missing):
            self._wait(path, self._driver.call, "rm_file", path)

    def remove_folder(self, folder: str) -> None:
        """The drivers' own recursive removal would take a path with brackets for a pattern."""
        for name, is_folder in self.entries(folder).items():
            (self.remove_folder if is_folder else self.remove)(f"{folder}/{name}")
        with suppress(Missing):
            self._wait(folder, self._driver.remove_empty_folder, folder)

    def open(self, shard: Shard) -> OpenShard:
        return OpenObject(shard, partial(self.fetch, shard))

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
        for offset, size in first_blocks(shard):
            self.prefetch(shard, offset, size)

    def fetch(self, shard: Shard, offset: int, size: int) -> Future[bytes]:
        """A future for this byte range: the one that `prefetch` started, or else a new request."""
        with self._lock:
            if (shard, offset, size) in self._prefetched:
                future = self._take_prefetched((shard, offset, size))
                # A failure may be left from an earlier job, and its cause long gone.
                if not (future.done() and future.exception()):
                    return future
        return self._request(shard, offset, size)

    def _take_prefetched(self, part: tuple[Shard, int, int]) -> Future[bytes]:
        self._prefetched_bytes -= part[2]
        return self._prefetched.pop(part)

    def _request(self, shard: Shard, offset: int, size: int) -> Future[bytes]:
        async def exactly() -> bytes:
            data = await self._driver.read(shard, offset, size) if size else b""
            if len(data) > size:
                raise ranges_ignored(shard.path)
            if len(data) < size:
                raise ShortRead(f"{len(data):,} of {size:,} bytes came from byte {offset:,}")
            return data

        return self._start(shard.path, exactly, size)

    def _start(
        self, url: str, request: Callable[[], Awaitable[Result]], size: int
    ) -> Future[Result]:
        """Start a request with retries. Each attempt has a timeout, so the future needs none."""
        retrying = with_retries(url, request, size, self._slots)
        return asyncio.run_coroutine_threadsafe(retrying, self._loop)

    def _wait(self, url: str, request: Callable[..., Awaitable[Result]], *arguments: Any) -> Result:
        return self._start(url, partial(request, *arguments), BLOCK_BYTES).result()


class _PendingObject(Pending):
    """Written to a temporary local file, so that a failed upload can be retried."""

    def __init__(self, storage: RemoteStorage, path: str) -> None:
        self._storage, self._path = storage, path
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by publish() or discard()

    def publish(self) -> None:
        self.file.flush()
        self._storage.upload(self.file, self._path)
        self.file.close()

    def discard(self) -> None:
        with suppress(OSError):
            self.file.close()
