"""Records which task and record a worker is processing, to trace a crash or a hang to them.

The marker is in shared memory, which the supervisor can still read after the worker has died.
"""

import mmap
import struct
from functools import partial

SIZE = 4 * 8
_RECORD = struct.Struct("3q")


class CrashMarker:
    """Four 64-bit integers: lease, shard, record and byte offset. -1 means none."""

    def __init__(self, memory: mmap.mmap | None = None) -> None:
        """Writes to `memory`. Without it, as in the trainer's process, nothing reads the marker."""
        self._numbers = memoryview(bytearray(SIZE) if memory is None else memory).cast("q")
        # at_record(shard, record, offset) is called for every row, and a method would be slower.
        self.at_record = partial(_RECORD.pack_into, self._numbers, 8)

    def at_lease(self, lease: int) -> None:
        """Notes the lease (the broker's number for a task) that starts now, or -1 for none."""
        self._numbers[0] = lease
        self.at_record(-1, -1, -1)

    def position(self) -> tuple[int, int, int, int]:
        lease, shard, record, offset = self._numbers
        return lease, shard, record, offset
