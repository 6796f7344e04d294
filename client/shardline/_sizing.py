"""How many ranges to put in a task, and how much credit to give it, judged by the chunks so far.

Batches don't depend on where tasks start and end, so this is free to follow the timing.
"""

from shardline_loader.tasks import ChunkHeader

# Large enough that the cost of a message is lost in it; small enough to stay in cache.
CHUNK_BYTES = 2 * 2**20
# So that slow transforms spread over all workers, and a lost task is soon made up for.
_TASK_SECONDS = 0.05
_MAX_RANGES = 4096
_GROWTH = 8


class Sizer:
    def __init__(self) -> None:
        self._most = 1
        self._bytes_in = self._bytes_out = self._seconds = 0.0  # per range

    def observe(self, header: ChunkHeader, size: int) -> None:
        if ranges := len(header.rows):
            weight = 1.0 if self._most == 1 else 0.3
            self._bytes_in += weight * (header.bytes_read / ranges - self._bytes_in)
            self._seconds += weight * (sum(header.seconds.values()) / ranges - self._seconds)
            # It follows a rise at once, since work beyond the credit is done in vain.
            self._bytes_out = max(size / ranges, 0.7 * self._bytes_out + 0.3 * size / ranges)
            self._most = min(_MAX_RANGES, max(self._most, _GROWTH * ranges))
        self._bytes_out = max(self._bytes_out, header.needs)

    def ranges(self, chunk_bytes: int) -> int:
        by_size = chunk_bytes / max(self._bytes_in, self._bytes_out, 1)
        return max(1, int(min(self._most, by_size, _TASK_SECONDS / max(self._seconds, 1e-9))))

    def credit(self, ranges: int, chunk_bytes: int) -> int:
        return int(2 * max(chunk_bytes, ranges * self._bytes_out))
