"""Looks into a data cache, and reads through one from a storage that is a string of bytes."""

import os
import random
from concurrent.futures import Future

from shardline_loader.shards import Shard
from shardline_workers.storage.cache import CachedStorage, DataCache


def parts_in(cache):
    return sorted(cache.glob("*/*.data"))


def disk_use(cache):
    return sum(512 * path.stat().st_blocks for path in cache.glob("*/*"))


class Object:
    """Random bytes behind a URL. `requests` has the offset and the size of each download."""

    def __init__(self, size, url="https://host/a", stamp="1", seed=0):
        self.data, self.requests, self._ahead = random.Random(seed).randbytes(size), [], set()
        self.shard = Shard(url.encode(), size, stamp, seed, "none")

    def prefetch(self, shard, offset, size):
        if (offset, size) not in self._ahead:
            self._ahead.add((offset, size))
            self.requests.append((offset, size))

    def fetch(self, shard, offset, size):
        self.prefetch(shard, offset, size)
        self._ahead.remove((offset, size))
        (future := Future()).set_result(self.data[offset : offset + size])
        return future

    def behind(self, folder, bound=2**30, listing="a dataset"):
        """The storage that a new job sees."""
        return CachedStorage(DataCache(os.fsencode(folder), bound, listing), lambda: self)

    def check(self, storage, offset=0, size=None):
        """Read a range and compare it with the truth. Returns the requests that it took."""
        size = len(self.data) - offset if size is None else size
        before, found = len(self.requests), bytearray(size)
        storage.open(self.shard).read_into([(offset, memoryview(found))])
        assert found == self.data[offset : offset + size]
        return self.requests[before:]
