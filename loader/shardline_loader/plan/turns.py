"""Gives each rank its share with interleave=True, where the ranks take turns through the records.

In each *round*, every rank takes `size` consecutive records. What is left after the last full round
goes in one shorter round, and then one record a rank. So the ranks get as many records as they do
from rank_shares.py. Saved states replay this division, so it must never change.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data import Array, Ints
from .position import Segment
from .selection import Selection


@dataclass(slots=True)
class _Turns:
    """Those of an entry's records that fall in a rank's turns. They are listed only when needed."""

    kept: Any  # the entry's, as in a Selection
    count: int
    phase: int  # of its first record, counted from the start of the rank's turn
    size: int
    period: int

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        own = np.flatnonzero((np.arange(self.count) + self.phase) % self.period < self.size)
        return own.astype("<u4") if self.kept is None else np.asarray(self.kept)[own]


def _rounds(rows: int, ranks: int, size: int) -> list[tuple[int, int]]:
    """The size of a turn and the number of rounds, for the full, the shorter and the last round."""
    full, rest = divmod(rows, size * ranks)
    return [(size, full), (rest // ranks, 1), (1, 1)]


def turns_of(rank: int, segment: Segment, records: Selection, places: Ints, size: int) -> Selection:
    """This rank's records. `places[id]` is that range's place in the epoch's order."""
    ranks, start, parts = segment.world_size, 0, []
    if ranks == 1:
        return records
    for turn, rounds in _rounds(records.rows, ranks, size):
        stop = min(records.rows, start + turn * rounds * ranks)
        shift = (rank - segment.first_rank) % ranks * turn
        parts.append(_periodic(records.between(start, stop), shift, turn or 1, ranks))
        start = stop
    return Selection.joined(parts, places)


def _periodic(records: Selection, shift: int, size: int, ranks: int) -> Selection:
    """`size` records from `shift` on, and again in each later round."""
    period = size * ranks
    rounds, within = np.divmod(records.offsets, period)
    counts = np.diff(rounds * size + np.clip(within - shift, 0, size))
    kept = records.kept.copy()
    for entry in np.flatnonzero((counts > 0) & (counts < records.counts)).tolist():
        phase = int(records.offsets[entry] - shift) % period
        kept[entry] = _Turns(kept[entry], int(records.counts[entry]), phase, size, period)
    return Selection(records.ids, counts, kept).entries(counts > 0)


def after_turns(segment: Segment, records: Selection, size: int) -> Selection:
    """The records that the ranks of a finished segment have not delivered."""
    ranks = segment.world_size
    order = np.arange(min(ranks, max(1, records.rows)))
    taken = np.array([segment.taken((segment.first_rank + n) % ranks) for n in order.tolist()])
    (_, full), *last = _rounds(records.rows, ranks, size)
    done = min(full, int(taken.min()) // size)
    begun = min(full, -(-int(taken.max()) // size)) - done
    taken -= done * size
    gone = [np.empty(0, bool)]
    for turn in [size] * begun + [turn for turn, _ in last]:
        if taken.max() > 0:
            gone.append((np.arange(turn) < taken[:, None]).reshape(-1))
            taken -= turn
    start = done * size * ranks
    return records.without(start, np.concatenate(gone)[: records.rows - start])
