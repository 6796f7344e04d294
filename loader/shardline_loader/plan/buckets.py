"""Reorders a shuffle window so that rows of similar length share a batch.

Each place in a window will be delivered in a known training step, and each step has a seeded
*quantile*. The places are sorted by quantile, the rows by length, and the two are paired. A
quantile does not depend on the rank, the window or the dataset. So all ranks get similar lengths in
one step, and so do the two parts of a batch that spans two windows. Saved states replay this order,
so it must never change.
"""

from typing import NamedTuple

import numpy as np

from ..data import Array, Ints
from .mix_schedule import MixSchedule
from .position import Grouping
from .seeds import GOLDEN, Purpose, derive

# Lengths count as up to this much more, at random, so that each epoch has other batches.
_JITTER = 1 / 32
_MOST_POINTS = 2**20  # looked at in one go


class Lengths(NamedTuple):
    """The length of each row of a window. A hole is not `good`, and keeps its place."""

    values: Array
    good: Array

    def at(self, rows: Ints) -> "Lengths":
        return Lengths(self.values[rows], self.good[rows])


class Buckets:
    """Sorts one rank's consecutive windows of a dataset. The first has `emitted` rows delivered."""

    def __init__(
        self, grouping: Grouping, seed: int, world_size: int, rank: int, emitted: int
    ) -> None:
        self._grouping, self._seed, self._rank = grouping, seed, rank
        self._schedule = MixSchedule([1.0], seed, world_size)
        self._row = grouping.row or 0  # with repeat: where to look for the dataset's next row
        if grouping.row is not None and emitted:
            self._row = int(self._own_rows(emitted, forward=False).min(initial=self._row))

    def sort(self, rows: Ints, lengths: Lengths, epoch: int, rows_before: int) -> None:
        """Reorder the next window's shuffled `rows` in place. `lengths` is in the same order."""
        size, row = self._grouping.size, self._grouping.row
        if row is None:
            key = derive(self._seed, Purpose.BUCKET, epoch)
            steps = (rows_before + np.arange(len(rows))) // size
        else:  # batches run across epochs, and start at `row`
            key, own = derive(self._seed, Purpose.BUCKET), self._own_rows(len(rows), forward=True)
            steps, self._row = (own - row % size) // size, int(own.max(initial=self._row - 1)) + 1
        places = np.flatnonzero(lengths.good)
        quantiles = steps[places].astype(np.uint64) * GOLDEN + key
        values = lengths.values[places] * (1 + _JITTER * places / max(1, len(rows)))
        by_length = rows[places[np.argsort(values, kind="stable")]]
        rows[places[np.argsort(quantiles, kind="stable")]] = by_length

    def _own_rows(self, count: int, forward: bool) -> Ints:
        """The numbers of the rank's next rows, or last rows, that come from this dataset."""
        (first, last), row = self._grouping.arc, self._row
        at_once = min(_MOST_POINTS, (count + 2) * 2**64 // (last - first + 1))
        found = [np.empty(0, np.int64)]
        while count > 0 and (forward or row > 0):
            start, stop = (row, row + at_once) if forward else (max(0, row - at_once), row)
            points = self._schedule.points(self._rank, start, stop)
            own = start + np.flatnonzero((points >= first) & (points <= last))
            found.append((own if forward else own[::-1])[:count])
            count, row = count - len(own), stop if forward else start
        return np.concatenate(found)
