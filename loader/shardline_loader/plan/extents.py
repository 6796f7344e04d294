"""Orders the ranges of compressed shards, so that they mix well and each byte is inflated once.

Inflating starts at a checkpoint, and a small shuffle buffer needs ranges that are far shorter than
the distance between two. So an epoch permutes *extents*: the ranges from one checkpoint to the
next, or to a later one for a remote shard. Each range of a plain shard is an extent by itself.

The extents, in file order, are divided into *strata* of about as many rows each. The epoch spreads
each stratum over its whole length, so any stretch of it covers the dataset evenly. If a shuffle
window holds few extents, a rank also reads each stratum as a lane, and interleaves the lanes a few
rows at a time, as it would streams. Saved states replay this order, so it must never change.
"""

import numpy as np

from ..data import Ints, offsets_of, runs
from ..shards import CHECKPOINT_CUT, WIDE_CUT, Manifest, RangeTable
from .seeds import derive, permutation
from .selection import Selection

_STRATA = 64
_ENOUGH_EXTENTS = 64  # a window that holds this many needs no lanes
_TURN_ROWS = 8  # the fewest that a lane gives in its turn, since each turn costs the trainer time


class Extents:
    """A dataset's extents, for a shuffle window of `window` rows. It must have a row."""

    def __init__(self, manifest: Manifest, table: RangeTable, window: int) -> None:
        self._ids = table.with_rows()
        ranges, extent = table.describe(self._ids), WIDE_CUT if manifest.wide else CHECKPOINT_CUT
        plain = np.array([shard.compression == "none" for shard in manifest.shards])
        starts = plain[ranges["shard"]]
        for cells in (
            ranges["shard"],
            ranges["record"] // extent.records,
            ranges["offset"] // extent.max_bytes,
        ):
            starts |= np.diff(cells, prepend=-1) != 0
        self._firsts = np.flatnonzero(starts)  # these index `_ids`
        self._sizes = np.diff(self._firsts, append=len(starts))
        before = table.rows[self._ids[self._firsts]]
        self._rows = np.diff(before, append=table.total)
        self._strata = (before + self._rows // 2) * _STRATA // table.total
        # Lanes help if a notable part of the rows is in extents that are too long for the window.
        coarse = (self._rows > window // _ENOUGH_EXTENTS) & (self._sizes > 1)
        self.interleaved = bool(self._rows[coarse].sum() > table.total // _STRATA)
        # How many range numbers each lane gives in its turn.
        self.turn = max(1, max(_TURN_ROWS, window // _STRATA) * len(starts) // table.total)

    def permuted(self, key: int) -> Ints:
        """The ids of the ranges that have rows, in the order of the epoch with this key."""
        count = len(self._rows)
        drawn = permutation(count, key)
        drawn = drawn[np.argsort(self._strata[drawn], kind="stable")]
        rows = self._rows[drawn]
        before = offsets_of(rows)
        start = before[self._strata.searchsorted(self._strata, "left")]
        stop = before[self._strata.searchsorted(self._strata, "right")]
        # Each extent goes where a random row of it lies in its shuffled stratum, from 0 to 1.
        chosen = before[:-1] + rows * ((permutation(count, derive(key, 1)) + 0.5) / count)
        order = drawn[np.argsort((chosen - start) / (stop - start), kind="stable")]
        return self._ids[runs(self._firsts[order], self._sizes[order])]

    def lanes(self, share: Selection, key: int) -> tuple[Ints, Ints]:
        """The lane of each entry of a rank's share, and its number in that lane.

        A lane with fewer ranges leaves gaps in its numbers, so that all lanes last equally long.
        """
        extents = np.searchsorted(self._ids[self._firsts], share.ids, "right") - 1
        lanes = permutation(_STRATA, derive(key, 0))[self._strata[extents]]
        numbers, most = np.empty_like(lanes), np.bincount(lanes).max(initial=0)
        for lane in np.unique(lanes):
            rows = offsets_of(share.counts[own := lanes == lane])
            steps = np.arange(len(rows) - 1)
            gaps = np.maximum.accumulate(rows[:-1] * most // rows[-1] - steps)
            numbers[own] = steps + gaps
        return lanes, numbers
