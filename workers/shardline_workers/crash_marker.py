"""Where a worker is, kept in memory that its supervisor can still read after a crash."""

import mmap
import struct
from functools import partial

from shardline_loader.protocol import WorkerExit

SIZE = 4 * 8
_RECORD = struct.Struct("3q")


class CrashMarker:
    def __init__(self, memory: mmap.mmap | None = None) -> None:
        """Without shared memory, as in the trainer's own process, nobody reads it."""
        self._numbers = memoryview(bytearray(SIZE) if memory is None else memory).cast("q")
        # Takes the shard, record and offset. It is called for every row, so it is no method.
        self.at_record = partial(_RECORD.pack_into, self._numbers, 8)

    def at_lease(self, lease: int) -> None:
        self._numbers[0] = lease
        self.at_record(-1, -1, -1)

    def death(self, worker: bytes, code: int) -> WorkerExit:
        return WorkerExit(worker, code, *self._numbers)
