"""Reads remote shards through a job's data cache.

A range takes at most one request, from its first missing byte to its last. Trouble with the cache
is never an error: it is logged once, and the bytes come from the storage.
"""

import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, cast

from shardline_loader.errors import printable
from shardline_loader.shards import Shard

from ..base import OpenShard
from ..open_object import OpenObject, first_blocks
from .copies import Copy, Damaged, Piece, Span
from .datasets import DatasetInUse
from .folder import Folder
from .room import Room

_MAX_PLANS = 2**13  # two tasks' ranges
_PAUSE_SECONDS = 30  # without writing, after a write has failed

_current: ContextVar["DataCache | None"] = ContextVar("data_cache", default=None)
_log = logging.getLogger("shardline")


def current() -> "DataCache | None":
    return _current.get()


@contextmanager
def using(cache: "DataCache | None") -> Iterator[None]:
    """Within this context, this thread opens remote shards through the cache, if one is given."""
    token = _current.set(cache)
    try:
        yield
    finally:
        _current.reset(token)


class _Plan(NamedTuple):
    """Where a range's bytes come from."""

    pieces: list[Piece]
    missing: Span | None


class DataCache:
    """One job's use of the cache in `folder`. Thread-safe.

    `listing` is the dataset's `listing_hash`. A job that is still listing its shards has none, and
    evicts nothing, since it can't tell which files are its own.
    """

    def __init__(self, folder: bytes, bound: int, listing: str) -> None:
        self._folder = Folder(os.fsdecode(folder))
        self._room = Room(self._folder, bound, evicts=bool(listing))
        self._dataset = DatasetInUse(self._folder, listing) if listing else None
        self._lock = threading.Lock()
        self._plans: dict[tuple[Shard, int, int], _Plan] = {}
        self._paused_until = 0.0
        self._hit_bytes = self._miss_bytes = 0

    def take_counts(self) -> tuple[int, int]:
        """The bytes that were read from the cache, and from the storage, since the last call."""
        with self._lock:
            counts, self._hit_bytes, self._miss_bytes = (self._hit_bytes, self._miss_bytes), 0, 0
        return counts

    def plan_ahead(self, shard: Shard, offset: int, size: int) -> _Plan:
        """Plan a later read. It keeps to this plan, and so asks for exactly what was prefetched."""
        with self._lock:
            plan = self._plans.get((shard, offset, size))
        plan = plan or self._plan(shard, offset, size)
        with self._lock:
            if len(self._plans) > _MAX_PLANS:
                del self._plans[next(iter(self._plans))]
            return self._plans.setdefault((shard, offset, size), plan)

    def plan(self, shard: Shard, offset: int, size: int) -> _Plan:
        with self._lock:
            plan = self._plans.pop((shard, offset, size), None)
        return plan or self._plan(shard, offset, size)

    def _plan(self, shard: Shard, offset: int, size: int) -> _Plan:
        pieces: list[Piece] = []
        gaps = [(offset, offset + size)]
        if not shard.stamp:
            self._warn("is not used for files whose server tells no ETag or modification time")
        elif size:
            copy = Copy(self._folder, shard)
            if dataset := self._dataset:
                self._write(lambda: dataset.note(copy.key))
            with self._reading():
                pieces, gaps = copy.look_up(offset, offset + size)
        if not gaps or not size:
            return _Plan(pieces, None)
        start, stop = gaps[0][0], gaps[-1][1]
        return _Plan([piece for piece in pieces if not start <= piece.start < stop], (start, stop))

    def load(self, shard: Shard, plan: _Plan, offset: int, view: memoryview) -> bool:
        """Fill in the cached part of a range. Returns False if that is damaged or has gone."""
        if not plan.pieces:
            return True
        with self._reading():
            Copy(self._folder, shard).read_into(plan.pieces, offset, view)
            start, stop = plan.missing or (0, 0)
            with self._lock:
                self._hit_bytes += len(view) - (stop - start)
            return True
        return False

    def store(self, shard: Shard, offset: int, view: memoryview) -> None:
        """Offer bytes that have come from the storage."""
        with self._lock:
            self._miss_bytes += len(view)
        if shard.stamp:
            self._write(lambda: Copy(self._folder, shard).store(offset, view, self._room))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Damaged:
            self._warn("had a damaged file, whose bytes are downloaded again")
        except (FileNotFoundError, NotADirectoryError):  # evicted, or never written
            pass
        except OSError as error:
            self._warn(f"can't be read ({error.strerror}), so data is downloaded instead")

    def _write(self, action: Callable[[], None]) -> None:
        if time.monotonic() < self._paused_until:
            return
        with self._reading():
            try:
                action()
            except OSError as error:
                self._paused_until = time.monotonic() + _PAUSE_SECONDS
                self._warn(
                    f"can't be written ({error.strerror}), so what it lacks is downloaded each "
                    "time. Check its disk and permissions, or name another folder"
                )

    def _warn(self, what: str) -> None:
        _warn_once(self._folder.root, what)


@functools.cache
def _warn_once(folder: str, what: str) -> None:
    _log.warning("the data cache in '%s' %s.", printable(folder), what)


class CachedStorage:
    """A remote `Storage` whose shards are read through a cache. All else is passed on.

    It connects only when it has to, so a worker whose data is all cached never loads a driver.
    """

    def __init__(self, cache: DataCache, connect: Callable[[], Any]) -> None:
        self._cache, self._connect = cache, connect

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connect(), name)

    def open(self, shard: Shard) -> OpenShard:
        return _OpenCopy(shard, functools.partial(_Read, self._cache, self._connect, shard))

    def prefetch(self, shard: Shard, offset: int, size: int) -> None:
        if missing := self._cache.plan_ahead(shard, offset, size).missing:
            self._connect().prefetch(shard, missing[0], missing[1] - missing[0])

    def prefetch_start(self, shard: Shard) -> None:
        for offset, size in first_blocks(shard):
            self.prefetch(shard, offset, size)


class _Read:
    """A read that has been started. Like a Future, it has `result` and `cancel`."""

    def __init__(
        self, cache: DataCache, connect: Callable[[], Any], shard: Shard, offset: int, size: int
    ) -> None:
        self._cache, self._connect, self._shard = cache, connect, shard
        self._offset, self._size = offset, size
        self._plan = cache.plan(shard, offset, size)
        self._request = self._fetch(*self._plan.missing) if self._plan.missing else None

    def _fetch(self, start: int, stop: int) -> Future[bytes]:
        return cast(Future[bytes], self._connect().fetch(self._shard, start, stop - start))

    def cancel(self) -> None:
        if self._request:
            self._request.cancel()

    def result(self) -> bytearray:
        self.fill(memoryview(data := bytearray(self._size)))
        return data

    def fill(self, view: memoryview) -> None:
        start, stop = self._plan.missing or (0, 0)
        if not self._cache.load(self._shard, self._plan, self._offset, view):
            self.cancel()
            start, stop = self._offset, self._offset + self._size
            self._request = self._fetch(start, stop)
        if self._request:
            downloaded = view[start - self._offset : stop - self._offset]
            downloaded[:], self._request = self._request.result(), None
            self._cache.store(self._shard, start, downloaded)


class _OpenCopy(OpenShard):
    """An open shard. `start(offset, size)` starts a read."""

    def __init__(self, shard: Shard, start: Callable[[int, int], _Read]) -> None:
        self._shard, self._start = shard, start
        self._stream: OpenShard | None = None

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def read_into(self, parts: Iterable[tuple[int, memoryview]]) -> None:
        reads = [(self._start(offset, len(view)), view) for offset, view in parts]
        try:
            for read, view in reads:
                read.fill(view)
        finally:
            for read, _ in reads:
                read.cancel()

    def read_sequentially(self, size: int) -> Iterator[bytes | bytearray]:
        self.close()
        self._stream = OpenObject(self._shard, cast(Any, self._start))
        return self._stream.read_sequentially(size)
