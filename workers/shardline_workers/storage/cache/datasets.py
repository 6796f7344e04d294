"""Records which objects a dataset has in the data cache, and when the dataset was last used.

A dataset is one listing of shards. Its file holds the keys of the objects that its jobs have read,
end to end. The file's mtime is the time of the last read, and each running job holds a shared lock
on it. Several datasets may have the same object.
"""

import fcntl
import hashlib
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from shardline_loader.shards import Shard

from .folder import DATASET_NAME, KEY_BYTES, Folder, closing, disk_bytes


def listing_hash(shards: Iterable[Shard]) -> str:
    """Identifies a dataset, whatever the order of its shards and however their URLs are signed."""
    facts = sorted((shard.size, shard.digest, shard.stamp) for shard in shards if shard.remote)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


class DatasetInUse:
    """Keeps a dataset's objects from being evicted, for as long as this object lives."""

    def __init__(self, folder: Folder, listing: str) -> None:
        self._folder = folder
        self._name = f"{hashlib.sha256(listing.encode()).digest()[:KEY_BYTES].hex()}.dataset"
        self._lock = threading.Lock()
        self._descriptor = -1
        self._close: Callable[[], object] = lambda: None
        self._keys: set[bytes] = set()
        self._known_bytes = 0  # how much of the file is in `_keys`

    def note(self, key: bytes) -> None:
        """Record that the dataset reads this object now. Raises OSErrors."""
        with self._lock:
            if self._descriptor < 0 or not os.fstat(self._descriptor).st_nlink:
                self._open()
            with suppress(BlockingIOError):  # another process is testing the lock this instant
                fcntl.flock(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            os.utime(self._descriptor)
            if key in self._keys:
                return
            size = os.fstat(self._descriptor).st_size
            added = _keys(self._descriptor, self._known_bytes, size)
            self._keys.update(added)
            self._known_bytes += KEY_BYTES * len(added)
            if key not in self._keys:
                os.write(self._descriptor, bytes(-size % KEY_BYTES) + key)
                self._keys.add(key)

    def _open(self) -> None:
        descriptor = self._folder.open_to_write(self._name)
        self._close()
        self._descriptor, self._close = descriptor, weakref.finalize(self, os.close, descriptor)
        self._keys, self._known_bytes = set(), 0
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)


class Dataset(NamedTuple):
    """What a dataset's file says."""

    name: str
    disk_bytes: int
    last_used: float  # infinite while a job has it open
    keys: list[bytes]


def datasets_in(folder: Folder) -> list[Dataset]:
    found = []
    for name, status in folder.files(DATASET_NAME).items():
        with suppress(FileNotFoundError, PermissionError), closing(folder.open_to_read(name)) as fd:
            last_used = math.inf if _is_locked(fd) else status.st_mtime
            found.append(Dataset(name, disk_bytes(status), last_used, _keys(fd, 0, status.st_size)))
    return found


def _is_locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def _keys(descriptor: int, start: int, stop: int) -> list[bytes]:
    data = os.pread(descriptor, max(0, stop - start), start)
    return [data[at : at + KEY_BYTES] for at in range(0, len(data) - KEY_BYTES + 1, KEY_BYTES)]
