"""Reads an open remote shard: as ranges, or from its start with blocks fetched ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from shardline_loader.shards import Shard

from .base import OpenShard

# A sequential read starts with a small request, since many callers want only the first records.
FIRST_BYTES, _FIRST_SLICE_BYTES = 512 * 1024, 128 * 1024
BLOCK_BYTES, BLOCKS_AHEAD = 4 * 2**20, 2


def first_blocks(shard: Shard) -> list[tuple[int, int]]:
    """The offsets and sizes of the requests with which a long sequential read starts."""
    starts = range(FIRST_BYTES, shard.size, BLOCK_BYTES)[:BLOCKS_AHEAD]
    blocks = [(start, min(BLOCK_BYTES, shard.size - start)) for start in starts]
    return [(0, min(shard.size, FIRST_BYTES)), *blocks]


class OpenObject(OpenShard):
    """An open remote shard, with a queue of its requests in flight.

    `fetch(offset, size)` starts a request.
    """

    def __init__(self, shard: Shard, fetch: Callable[[int, int], Future[bytes]]) -> None:
        self._shard, self._fetch = shard, fetch
        self._in_flight: deque[Future[bytes]] = deque()

    def close(self) -> None:
        while self._in_flight:
            self._in_flight.pop().cancel()

    def read_into(self, parts: Iterable[tuple[int, memoryview]]) -> None:
        parts = list(parts)
        self._in_flight.extend(self._fetch(offset, len(view)) for offset, view in parts)
        for _, view in parts:
            view[:] = self._next()

    def read_sequentially(self, size: int) -> Iterator[bytes]:
        total = self._shard.size
        starts = deque(range(FIRST_BYTES, total, BLOCK_BYTES))
        self._in_flight.append(self._fetch(0, min(total, FIRST_BYTES)))
        step, done = min(size, _FIRST_SLICE_BYTES), 0
        while self._in_flight:
            block = self._next()
            for at in range(0, len(block), step):
                buffer = block if step >= len(block) else block[at : at + step]  # a slice copies
                done += len(buffer)
                while done >= FIRST_BYTES and starts and len(self._in_flight) < BLOCKS_AHEAD:
                    start = starts.popleft()
                    self._in_flight.append(self._fetch(start, min(BLOCK_BYTES, total - start)))
                yield buffer
            step = size

    def _next(self) -> bytes:
        data = self._in_flight[0].result()
        self._in_flight.popleft()
        return data
