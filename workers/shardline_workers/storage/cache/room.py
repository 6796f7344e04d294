"""Keeps the data cache within its bound, and decides what is evicted.

Each epoch reads a dataset in a new order, so evicting the least recently used bytes would mostly
drop those that are still to be read. The cache therefore evicts only datasets that are not in use.
When there are none, it stores nothing more.

The file `usage` has the running total. A process adds to it before it writes, so a kill leaves the
total too high and never too low. When the cache looks full, the files are counted again.
"""

import errno
import fcntl
import os
import struct
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

from .datasets import datasets_in
from .folder import BLOCK_BYTES, DATA_NAME, Folder, closing, disk_bytes

IDLE_SECONDS = 600  # a dataset stays in use for this long after its last read

# Checkpoints and logs often share the disk, so the lesser of these stays free.
_SPARE_BYTES, _SPARE_SHARE = 2 * 2**30, 0.05
# An eviction frees this much more than is needed, so that it is not repeated at each write.
_EXTRA_BYTES, _EXTRA_SHARE = 2**30, 1 / 16
# After a count, the next waits this many times the CPU time that it took.
_COUNT_PAUSE_FACTOR = 200
_TRUSTED_SECONDS = 600  # a total is checked after this long, even if there is room
_LOCK_SECONDS = 2.0
_USAGE = struct.Struct("<qd")  # the bytes used, and the time of the next count; then their CRC


class Room:
    """Hands out room in the cache. Without `evicts`, it hands out only what is free."""

    def __init__(self, folder: Folder, bound: int, evicts: bool) -> None:
        self._folder, self._bound, self._evicts = folder, bound, evicts

    def reserve(self, sizes: Sequence[int]) -> int:
        """Reserve room for as many of the first sizes as fit, and return how many. May raise."""
        with self._locked_usage() as file:
            used, next_count = _read_usage(file)
            now, wanted = time.time(), sum(sizes)
            due = now >= next_count and self._evicts and self._free(used) < wanted
            if due or abs(now - next_count) > _TRUSTED_SECONDS:
                used, next_count = self._count_and_evict(wanted, now)
            free = self._free(used)
            fitting = [total for total in accumulate(sizes) if total <= free]
            _write_usage(file, used + max(fitting, default=0), next_count)
            return len(fitting)

    def _free(self, used: int) -> int:
        disk = os.statvfs(self._folder.path)
        if not disk.f_blocks:  # some file systems don't tell
            return self._bound - used
        spare = min(_SPARE_BYTES, int(_SPARE_SHARE * disk.f_blocks * disk.f_frsize))
        return min(self._bound - used, disk.f_bavail * disk.f_frsize - spare)

    def _count_and_evict(self, wanted: int, now: float) -> tuple[int, float]:
        """Evict idle files if `wanted` bytes don't fit. Returns the new contents of `usage`."""
        began, idle_before = time.thread_time(), now - IDLE_SECONDS
        files, datasets = self._folder.files(DATA_NAME), datasets_in(self._folder)
        used = BLOCK_BYTES + sum(map(disk_bytes, files.values()))
        used += sum(dataset.disk_bytes for dataset in datasets)
        if not self._evicts:
            return used, now
        datasets.sort(key=lambda dataset: dataset.last_used)
        last_read = {key: dataset.last_used for dataset in datasets for key in dataset.keys}
        by_age = sorted(
            (max(status.st_mtime, last_read.get(_key(name), 0)), name)
            for name, status in files.items()
        )
        evicted, lacking = False, wanted - self._free(used)
        if lacking > 0:
            goal = used - lacking - min(_EXTRA_BYTES, int(_EXTRA_SHARE * self._bound))
            for last_used, name in by_age:
                if used <= goal or last_used > idle_before:
                    break
                self._folder.remove(name)
                used, evicted = used - disk_bytes(files.pop(name)), True
        kept = set(map(_key, files))
        for dataset in datasets:
            if dataset.last_used <= idle_before and kept.isdisjoint(dataset.keys):
                self._folder.remove(dataset.name)
                used -= dataset.disk_bytes
        pause = 0 if evicted else _COUNT_PAUSE_FACTOR * (time.thread_time() - began)
        return used, now + min(pause, _TRUSTED_SECONDS)

    @contextmanager
    def _locked_usage(self) -> Iterator[int]:
        """The wait is limited, since the lock's holder may be a process that has been paused."""
        with closing(self._folder.open_to_write("usage")) as file:
            deadline = time.monotonic() + _LOCK_SECONDS
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise OSError(errno.EBUSY, "another process keeps it locked") from None
                    time.sleep(0.001)
            try:
                yield file
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if a thread has forked


def _key(name: str) -> bytes:
    return bytes.fromhex(name.partition(".")[0])


def _read_usage(file: int) -> tuple[int, float]:
    """A new or damaged file gives a time long past, so that the files are counted."""
    stored = os.pread(file, _USAGE.size + 4, 0)
    if len(stored) < _USAGE.size or _with_crc(stored[: _USAGE.size]) != stored:
        return 0, 0.0
    return _USAGE.unpack_from(stored)


def _write_usage(file: int, used: int, next_count: float) -> None:
    os.pwrite(file, _with_crc(_USAGE.pack(used, next_count)), 0)


def _with_crc(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4, "little")
