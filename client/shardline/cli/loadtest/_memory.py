"""Measures the resident memory of a load test's processes, by role, such as broker or clients."""

from collections.abc import Iterable
from contextlib import suppress

import psutil
from msgspec import Struct

from ._settings import EARLY, LATE, TENTHS


class Memory(Struct, frozen=True):
    """The total memory of one role's processes.

    All fields but the peak are means over part of the run, and are None if that part has no sample.
    """

    peak_bytes: int
    early_bytes: int | None
    late_bytes: int | None
    bytes_by_tenth: list[int | None]


class MemorySampler:
    """Accumulates one role's memory samples, for each tenth of the run."""

    def __init__(self) -> None:
        self._peak = 0
        self._sums, self._samples = [0] * TENTHS, [0] * TENTHS

    def add(self, tenth: int, size: int) -> None:
        """Adds a sample in bytes. One from after the timed part counts only for the peak."""
        self._peak = max(self._peak, size)
        if tenth < TENTHS:
            self._sums[tenth] += size
            self._samples[tenth] += 1

    def reading(self) -> Memory:
        by_tenth = [self._mean([tenth]) for tenth in range(TENTHS)]
        return Memory(self._peak, self._mean(EARLY), self._mean(LATE), by_tenth)

    def _mean(self, tenths: Iterable[int]) -> int | None:
        samples = sum(self._samples[tenth] for tenth in tenths)
        return sum(self._sums[tenth] for tenth in tenths) // samples if samples else None


def resident_bytes(pids: Iterable[int]) -> int:
    """Returns the total resident memory of those processes that still exist."""
    total = 0
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            total += psutil.Process(pid).memory_info().rss
    return total
