"""The driver for file systems without coroutines, whose calls run in threads.

An instance may hold one connection, as FTP's does, and so can't be shared. Each call borrows an
instance that no other thread is using.
"""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from ...extras import require
from .driver import Driver, names_in

Result = TypeVar("Result")


class Blocking(Driver):
    requests_at_once = 8

    def __init__(self, root: str) -> None:
        """Connect later, within an attempt, so that a failure to connect is retried."""
        self._root = root
        self._idle: list[Any] = []
        self._making_folder = asyncio.Lock()
        # An attempt that has timed out keeps its thread until the file system gives up too.
        self._threads = ThreadPoolExecutor(4 * self.requests_at_once)

    @contextmanager
    def _borrowed(self) -> Iterator[Any]:
        """An instance for one call. It is dropped after a failure, which may have broken it."""
        try:
            fs = self._idle.pop()
        except IndexError:
            fs = self._file_system()
        try:
            yield fs
        except FileNotFoundError:
            self._idle.append(fs)
            raise
        self._idle.append(fs)

    async def _in_thread(self, function: Callable[[Any], Result]) -> Result:
        """Call the function with a file system."""

        def run() -> Result:
            with self._borrowed() as fs:
                return function(fs)

        return await asyncio.get_running_loop().run_in_executor(self._threads, run)

    async def call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        return await self._in_thread(lambda fs: getattr(fs, method)(*arguments, **keywords))

    async def entries(self, folder: str) -> dict[str, bool]:
        return await self._in_thread(lambda fs: names_in(fs.ls(folder, detail=True), fs, folder))

    async def _cat(self, path: str, start: int, end: int) -> bytes:
        def cat(fs: Any) -> bytes:
            if _has_own(fs, "cat_file"):
                return bytes(fs.cat_file(path, start=start, end=end))
            with fs.open(path, "rb") as file:
                _stop_reading_ahead(file)
                file.seek(start)
                return bytes(file.read(end - start))

        return await self._in_thread(cat)

    async def make_folder(self, folder: str) -> None:
        """One at a time: a file system may first look, and then fail if the folder has appeared."""
        async with self._making_folder:
            await super().make_folder(folder)

    async def remove_empty_folder(self, folder: str) -> None:
        await self.call("rmdir", folder)

    async def can_rename(self) -> bool:
        return await self._in_thread(lambda fs: _has_own(fs, "mv") and not _has_own(fs, "cp_file"))


def _stop_reading_ahead(file: Any) -> None:
    """fsspec's files read megabytes ahead. Not every `open` takes `cache_type`: SMB's does not."""
    caching, cache = require("fsspec.caching", "remote"), getattr(file, "cache", None)
    if isinstance(cache, caching.ReadAheadCache | caching.BytesCache):
        file.cache = caching.BaseCache(0, cache.fetcher, cache.size)


def _has_own(fs: Any, method: str) -> bool:
    """Whether the file system overrides fsspec's general version of this method."""
    general = require("fsspec", "remote").AbstractFileSystem
    return getattr(type(fs), method) is not getattr(general, method)
