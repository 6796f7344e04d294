"""Reads small parts of a file of checkpoints, wherever that is, and keeps some for the process."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import IO, Any, TypeAlias

from shardline_loader.native import _core
from shardline_loader.shards import Shard
from shardline_workers.storage import ShardFile, storage_of

from ..stored import UnusableIndex

Part: TypeAlias = tuple[int, int]  # an offset and a size

_KEPT_BYTES = 64 * 2**20
_ITEM_BYTES = 512  # about what keeping anything takes
# In a large dataset a page may serve only one read, so it must be small beside what that fetches.
_PAGE_BYTES = 4 * 1024, 32 * 1024
_PAGES_PER_SHARD = 64  # a page is at most this fraction of its shard, since each rank may fetch it


class _Kept:
    """The values that were used last, within a limit on their bytes. Threads may share it."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._items: dict[Hashable, tuple[Any, int]] = {}
        self._bytes, self._lock = 0, threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if (item := self._items.pop(key, None)) is None:
                return None
            self._items[key] = item
            return item[0]

    def take(self, key: Hashable) -> Any:
        with self._lock:
            value, size = self._items.pop(key, (None, 0))
            self._bytes -= size
            return value

    def put(self, key: Hashable, value: Any, size: int) -> None:
        with self._lock:
            self._bytes += size + _ITEM_BYTES - self._items.pop(key, (None, 0))[1]
            self._items[key] = value, size + _ITEM_BYTES
            while self._bytes > _KEPT_BYTES and len(self._items) > 1:
                self._bytes -= self._items.pop(next(iter(self._items)))[1]


KEPT = _Kept()
os.register_at_fork(after_in_child=KEPT.clear)  # another thread may have held the lock


class Pages(ABC):
    """A file of checkpoints. `head` and `tail` are its first and last few hundred bytes."""

    size: int
    head: bytes
    tail: bytes

    def read(self, parts: Sequence[Part]) -> list[bytes]:
        """Raises UnusableIndex unless all these parts are within the file."""
        if not all(0 <= at <= at + size <= self.size for at, size in parts):
            raise UnusableIndex
        return self._read(parts)

    @abstractmethod
    def _read(self, parts: Sequence[Part]) -> list[bytes]: ...

    def prefetch(self, parts: Sequence[Part]) -> None:  # noqa: B027 - optional
        """Start fetching these parts, without waiting."""


class LocalPages(Pages):
    """A local file, or a `part` of one, which `opened` gives for each read."""

    def __init__(
        self, opened: Callable[[], AbstractContextManager[IO[bytes]]], part: Part | None = None
    ) -> None:
        self._opened = opened
        try:
            with opened() as file:
                self._start, self.size = part or (0, os.fstat(file.fileno()).st_size)
        except OSError as error:
            raise UnusableIndex from error
        count = min(self.size, 512)
        self.head, self.tail = self._read([(0, count), (self.size - count, count)])

    def _read(self, parts: Sequence[Part]) -> list[bytes]:
        try:
            with self._opened() as file:
                return [os.pread(file.fileno(), size, self._start + at) for at, size in parts]
        except OSError as error:
            raise UnusableIndex from error


class RemotePages(Pages):
    """A remote file, read in whole pages that are kept, so that one request serves many ranges."""

    def __init__(self, path: str, shard: Shard) -> None:
        self.size, stamp, self.head, self.tail = storage_of(path).file_info(path)
        digest = _core.masked_crc(self.head + self.tail)
        self._file = Shard(os.fsencode(path), self.size, stamp, digest, "none")
        self._page = sorted([shard.size // _PAGES_PER_SHARD, *_PAGE_BYTES])[1]

    def _starts(self, parts: Iterable[Part]) -> list[int]:
        """Where the pages start that hold these parts."""
        spans = (range(at - at % self._page, at + size, self._page) for at, size in parts)
        return sorted({start for span in spans for start in span})

    def _size_at(self, start: int) -> int:
        return min(self._page, self.size - start)

    def prefetch(self, parts: Sequence[Part]) -> None:
        for start in self._starts(part for part in parts if 0 <= part[0] <= sum(part) <= self.size):
            if KEPT.get((self, start)) is None:
                storage_of(self._file.path).prefetch(self._file, start, self._size_at(start))

    def _read(self, parts: Sequence[Part]) -> list[bytes]:
        pages = {start: KEPT.get((self, start)) for start in self._starts(parts)}
        missing = {at: bytearray(self._size_at(at)) for at, page in pages.items() if page is None}
        if missing:
            with ShardFile(self._file) as file:
                file.read_into([(at, memoryview(page)) for at, page in missing.items()])
            for at, page in missing.items():
                KEPT.put((self, at), page, len(page))
        pages |= missing
        return [
            b"".join(
                pages[start][max(0, at - start) : at + size - start]
                for start in self._starts([(at, size)])
            )
            for at, size in parts
        ]
