"""The load test's statistics: a histogram of wait times in bounded memory, and a fairness index."""

import math
from collections.abc import Iterable, Sequence
from typing import Self

from msgspec import Struct

_STEP = 1.02
_SHORTEST = 1e-6


class WaitHistogram(Struct):
    """A histogram of wait times in seconds, with logarithmic buckets that are 2% wide."""

    buckets: dict[int, int] = {}
    longest: float = 0.0
    total: float = 0.0

    @classmethod
    def merged(cls, parts: Iterable["WaitHistogram"]) -> Self:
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
        """Returns the upper edge of the percentile's bucket, so it never understates a wait."""
        wanted, passed = self.count * percent, 0
        for bucket, count in sorted(self.buckets.items()):
            passed += 100 * count
            if passed >= wanted:
                return min(_STEP**bucket, self.longest)
        return None


def jain_index(rates: Sequence[float]) -> float | None:
    """Jain's fairness index: 1 if all rates are equal, and 1/n if one of n has everything."""
    squares = sum(rate * rate for rate in rates)
    return sum(rates) ** 2 / (len(rates) * squares) if squares else None
