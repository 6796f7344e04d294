"""Decides which dataset of a Mix supplies each row of each rank.

The datasets divide a circle into arcs in proportion to their weights, and each row is a point on
it. A rank's nth point is n times the golden ratio, which covers the circle evenly over any run of
rows. The ranks' points are spaced evenly around the circle, so the nth rows of all ranks together
follow the weights too. Saved states replay this order, so it must never change.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from ..data import Array, Ints
from .seeds import GOLDEN, Purpose, derive

_CIRCLE = 2**64  # so that uint64 arithmetic goes around it


def arcs(weights: Sequence[float]) -> list[tuple[int, int]]:
    """The first and the last point of each dataset's arc. No weight may be 0."""
    starts = [min(int(start * _CIRCLE), _CIRCLE - 1) for start in accumulate([0, *weights[:-1]])]
    return [(start, max(start, stop - 1)) for start, stop in pairwise([*starts, _CIRCLE])]


class MixSchedule:
    """A deterministic, weighted choice of dataset for each row. The weights sum to 1."""

    def __init__(self, weights: Sequence[float], seed: int, world_size: int) -> None:
        self._first_point = derive(seed, Purpose.MIX)
        self._starts = np.array([first for first, _ in arcs(weights)], np.uint64)
        self._shifts = np.array([r * _CIRCLE // world_size for r in range(world_size)], np.uint64)

    def sources(self, rank: int, start: int, stop: int) -> Ints:
        """The dataset of each of this rank's rows from `start` up to `stop`."""
        sources: Ints = np.searchsorted(self._starts[1:], self.points(rank, start, stop), "right")
        return sources

    def points(self, rank: int, start: int, stop: int) -> Array:
        """Where those rows lie on the circle."""
        points: Array = self._points(start, stop) + self._shifts[rank]
        return points

    def counts(self, start: int, stop: int) -> Ints:
        """How many of those rows each dataset gives each rank: [datasets, ranks]."""
        points = np.sort(self._points(start, stop))
        # Turning the arcs back by a rank's shift is cheaper than turning all its points forward.
        starts = self._starts[:, None] - self._shifts
        passed = np.searchsorted(points, starts) + len(points) * (starts < starts[0])
        counts: Ints = np.diff(passed, axis=0, append=passed[:1] + len(points))
        return counts

    def _points(self, start: int, stop: int) -> Array:
        return np.arange(start, stop, dtype=np.uint64) * GOLDEN + self._first_point
