"""Where a worker is, kept in memory that its supervisor can still read after a crash."""

import mmap

from shardline_loader.messages import Death

SIZE = 4 * 8


class Breadcrumb:
    def __init__(self, memory: mmap.mmap | None = None) -> None:
        """Without shared memory, as in the trainer's own process, nobody reads it."""
        self._numbers = memoryview(bytearray(SIZE) if memory is None else memory).cast("q")

    def at_lease(self, lease: int) -> None:
        self._numbers[0] = lease
        self.at_record(-1, -1, -1)

    def at_record(self, shard: int, record: int, offset: int) -> None:
        numbers = self._numbers
        numbers[1], numbers[2], numbers[3] = shard, record, offset

    def death(self, worker: bytes, code: int) -> Death:
        return Death(worker, code, *self._numbers)
