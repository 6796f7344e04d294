"""Statistics that take no more room as a run goes on."""

import math
from collections.abc import Iterable, Sequence
from typing import Self

from msgspec import Struct

_STEP = 1.02
_SHORTEST = 1e-6


class Waits(Struct):
    """A histogram of seconds, in buckets that are 2% wide."""

    buckets: dict[int, int] = {}
    longest: float = 0.0
    total: float = 0.0

    @classmethod
    def merged(cls, parts: Iterable["Waits"]) -> Self:
        whole = cls()
        for part in parts:
            for bucket, count in part.buckets.items():
                whole.buckets[bucket] = whole.buckets.get(bucket, 0) + count
            whole.longest = max(whole.longest, part.longest)
            whole.total += part.total
        return whole

    @property
    def count(self) -> int:
        return sum(self.buckets.values())

    def add(self, seconds: float) -> None:
        bucket = math.ceil(math.log(max(seconds, _SHORTEST), _STEP))
        self.buckets[bucket] = self.buckets.get(bucket, 0) + 1
        self.longest = max(self.longest, seconds)
        self.total += seconds

    def percentile(self, percent: int) -> float | None:
        """The top of its bucket, so that it never flatters."""
        wanted, passed = self.count * percent, 0
        for bucket, count in sorted(self.buckets.items()):
            passed += 100 * count
            if passed >= wanted:
                return min(_STEP**bucket, self.longest)
        return None


def jain(shares: Sequence[float]) -> float | None:
    """1 if all are equal, and 1/n if one of n has everything."""
    squares = sum(share * share for share in shares)
    return sum(shares) ** 2 / (len(shares) * squares) if squares else None
