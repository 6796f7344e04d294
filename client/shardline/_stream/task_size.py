"""How many ranges to put in a task, and how much credit to give it, judged by the chunks so far.

Batches don't depend on where tasks start and end, so this is free to follow the timing.
"""

from shardline_loader.tasks import ChunkHeader
from shardline_workers.sources import MAX_TASK_BYTES

# A task costs a few milliseconds of Python, which must be lost in its other work.
_CHUNK_BYTES = 8 * 2**20
# So that slow transforms spread over all workers, and a lost task is soon made up for.
_TASK_SECONDS = 0.2
# A worker fetches remote ranges during the task before, which must outlast a request.
_REMOTE_FACTOR = 2
_MAX_RANGES = 4096
_GROWTH = 8


class TaskSizer:
    def __init__(self) -> None:
        self._most = self._factor = 1
        self._bytes_in = self._bytes_out = self._seconds = 0.0  # per range

    @property
    def chunk_bytes(self) -> int:
        return self._factor * _CHUNK_BYTES

    def observe(self, header: ChunkHeader, size: int) -> None:
        if ranges := len(header.rows):
            weight = 1.0 if self._most == 1 else 0.3
            held = max(header.bytes_read, header.bytes_decoded)
            self._bytes_in += weight * (held / ranges - self._bytes_in)
            waited = header.seconds.get("read", 0.0) if header.remote else 0.0
            working = sum(header.seconds.values()) - waited
            self._seconds += weight * (working / ranges - self._seconds)
            self._factor = _REMOTE_FACTOR if header.remote else self._factor
            # It follows a rise at once, since work beyond the credit is done in vain.
            self._bytes_out = max(size / ranges, 0.7 * self._bytes_out + 0.3 * size / ranges)
            self._most = min(_MAX_RANGES, max(self._most, _GROWTH * ranges))
        self._bytes_out = max(self._bytes_out, header.needs)

    def ranges(self, chunk_bytes: int) -> int:
        by_size = chunk_bytes / max(self._bytes_in, self._bytes_out, 1)
        by_input = 0.75 * MAX_TASK_BYTES / max(self._bytes_in, 1)  # a worker stops at the whole
        by_time = self._factor * _TASK_SECONDS / max(self._seconds, 1e-9)
        return max(1, int(min(self._most, by_size, by_input, by_time)))

    def credit(self, ranges: int, least: int) -> int:
        return int(2 * max(least, ranges * self._bytes_out))
