"""Gives each rank its share: the records that it reads in an epoch.

The epoch's records are laid out in one sequence, and each rank takes a contiguous slice of it, in
rank order. The slices start at an offset and wrap around the end. With shuffling the offset is
random, so that even a single shard or range is divided differently in each epoch.
Saved states replay this division, so it must never change.
"""

from ..data import Ints
from .position import Segment
from .selection import Selection


def share_of(
    rank: int, segment: Segment, records: Selection, places: Ints, offset: int
) -> Selection:
    """Return this rank's slice of `records`, sorted in the epoch's order.

    `places[id]` is that range's place in the epoch's order. Rank 0's slice starts at `offset`,
    modulo the number of records.
    """
    rows = records.rows
    if segment.world_size == 1 or not rows:
        return records
    start = (offset + rows_of_lower_ranks(rank, segment, rows)) % rows
    stop = start + segment.rows_for(rank, rows)
    wrapped = records.between(0, stop - rows)
    return Selection.joined([wrapped, records.between(start, min(stop, rows))], places)


def rows_of_lower_ranks(rank: int, segment: Segment, rows: int) -> int:
    """The sum of `segment.rows_for(r, rows)` over all r below `rank`, computed without a loop."""
    each, extra = divmod(rows, segment.world_size)
    stop = segment.first_rank + extra  # the ranks from first_rank up to here get one more row
    wrapped = max(0, stop - segment.world_size)
    return each * rank + max(0, min(rank, stop) - segment.first_rank) + min(rank, wrapped)
