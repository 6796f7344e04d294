"""Picks the size of read tasks and late tasks, from the sizes and timings of the results so far.

A task reads some ranges (runs of consecutive records) into one *chunk* of rows. Its *credit* is the
room that is reserved for the chunk. In a late task, each row counts as a range.

Batches don't depend on where tasks start and end, so the sizes can safely depend on timing.
"""

from shardline_loader.tasks import ChunkHeader
from shardline_workers.sources import MAX_TASK_BYTES

# A task costs a few milliseconds of overhead, so it should be large enough to hide that.
_CHUNK_BYTES = 12 * 2**20
# Short enough that slow transforms spread over all workers, and a lost task is quickly redone.
_TASK_SECONDS = 0.2
# Each feature costs a task a tenth of this, however few its rows. A wide table's tasks must be
# longer, or that cost alone would fill them, and they would never grow past one range.
_FEATURE_SECONDS = 0.002
# Remote tasks are larger: each must last long enough to hide the download for the next.
_REMOTE_FACTOR = 2
_DECODED_FACTOR = 2  # the columns in a worker may be this many times a chunk's size
CREDIT_FACTOR = 1.5
_MAX_RANGES = 4096
_GROWTH = 8  # a task has at most this many times the ranges of the largest finished one
_STREAM_MARGIN = 2  # a stream may well have this many times the usual ranges for its size


class TaskSizer:
    """Keeps moving averages of a range's input bytes, output bytes and working time."""

    def __init__(self) -> None:
        self._most = self._factor = 1
        self._task_seconds = _TASK_SECONDS
        self._bytes_in = self._bytes_out = self._seconds = self._rows = 0.0  # per range
        self._ended_bytes = self._ended_ranges = 0  # of the streams that were read to their end

    @property
    def chunk_bytes(self) -> int:
        """The target size of a chunk."""
        return self._factor * _CHUNK_BYTES

    @property
    def remote(self) -> bool:
        """Whether any chunk so far has come from remote storage."""
        return self._factor > 1

    def observe(self, header: ChunkHeader, size: int) -> None:
        """Update the averages with a chunk of `size` bytes."""
        if ranges := len(header.rows):
            weight = 1.0 if self._most == 1 else 0.3
            held = max(header.bytes_read, header.bytes_decoded / _DECODED_FACTOR)
            self._bytes_in += weight * (held / ranges - self._bytes_in)
            self._rows += weight * (sum(header.rows) / ranges - self._rows)
            waited = header.seconds.get("read", 0.0) if header.remote else 0.0
            working = sum(header.seconds.values()) - waited
            self._seconds += weight * (working / ranges - self._seconds)
            self._task_seconds = max(self._task_seconds, _FEATURE_SECONDS * header.features)
            self._factor = _REMOTE_FACTOR if header.remote else self._factor
            # Follow a rise at once, since ranges beyond the credit must be asked for again.
            self._bytes_out = max(size / ranges, 0.7 * self._bytes_out + 0.3 * size / ranges)
            self._most = min(_MAX_RANGES, max(self._most, _GROWTH * ranges))
        self._bytes_out = max(self._bytes_out, header.needs)

    def observe_end(self, stored_bytes: int, ranges: int) -> None:
        """Note how many ranges a streamed shard of this size has turned out to have."""
        self._ended_bytes += stored_bytes
        self._ended_ranges += ranges + 1  # so that an empty one doesn't make all seem short

    def ends_within(self, stored_bytes: int, ranges: int) -> bool:
        """Whether a streamed shard of this size is likely to have fewer than this many ranges."""
        return _STREAM_MARGIN * stored_bytes * self._ended_ranges < ranges * self._ended_bytes

    def ranges(self, chunk_bytes: int, input_bytes: int = 0) -> int:
        """How many ranges the next task should have, for a chunk of about `chunk_bytes`.

        The worker may hold as many bytes of input, or `input_bytes` if that is more.
        """
        held = max(chunk_bytes, input_bytes) / max(self._bytes_in, 1)
        by_size = min(held, chunk_bytes / max(self._bytes_out, 1))
        by_input = 0.75 * MAX_TASK_BYTES / max(self._bytes_in, 1)  # stay under a worker's limit
        by_time = self._factor * self._task_seconds / max(self._seconds, 1e-9)
        return max(1, int(min(self._most, by_size, by_input, by_time)))

    def ranges_for(self, rows: float) -> float:
        """About how many ranges give this many rows, or 0 while that is unknown."""
        return rows / self._rows if self._rows else 0.0

    def expected_bytes(self, ranges: float) -> int:
        """The likely size of a chunk of this many ranges, or 0 while that is unknown."""
        return int(ranges * self._bytes_out)

    def credit(self, ranges: int, least: int) -> int:
        """The credit for a task: its expected size, or `least` if that is more, and a margin."""
        return int(CREDIT_FACTOR * max(least, self.expected_bytes(ranges)))
