"""Decides which records each rank reads, and in which order. Nothing here reads a file.

The plan is a pure function of the list of shards, the settings and the position. So ranks need not
communicate, and a checkpoint is a few numbers.

- order.py: the order of an epoch's records (`Plan`). Start here.
- rank_shares.py: which of those records each rank gets, its *share*. turns.py does that for
  interleave=True.
- extents.py: the order within compressed shards that have checkpoints.
- buckets.py: reorders a shuffle window by length.
- position.py: the position that is saved, and how many rows each rank gets.
- selection.py: a compact sequence of records, which the files above slice and merge.
- lanes.py: makes a rank's share into read tasks.
- mix_schedule.py: which dataset of a Mix (a weighted blend of datasets) supplies each row.
- seeds.py: derived seeds and permutations.

A worked example: one shard has records 0 to 19, and two ranks read it with batch_size=3,
shuffle=512 and seed=0.

The shard is cut into *ranges* of consecutive records, here of shuffle / 128 = 4 each. Epoch 0
permutes the five ranges:

    epoch order:  0 1 2 3 | 12 13 14 15 | 8 9 10 11 | 16 17 18 19 | 4 5 6 7

Each rank's share is a slice of 10 records. The slices start at a seeded offset, here 14, which is
record 18, and wrap around the end. A rank reads its share in the epoch's order:

    rank 0 reads:  0 1 2 3  18 19  4 5 6 7
    rank 1 reads:  12 13 14 15  8 9 10 11  16 17

The shuffle buffer emits each *window* of 512 rows in a seeded permutation. Here a whole share fits
in one window. The first two steps are:

    rank 0 delivers:  [2, 5, 18] [6, 3, 1]
    rank 1 delivers:  [9, 16, 8] [13, 10, 12]

Now the job saves a checkpoint. Both ranks have the same position, which says that 2 ranks, counted
from rank 0, have delivered 12 rows. (The last three items serve a Mix and buckets.)

    {"epoch": 0, "history": [[2, 0, 12, [], null, null]]}

The job resumes with three ranks. Each recomputes all of the above from the position, and removes
the 12 delivered records from the epoch's order:

    remaining:  0 14 15 11 17 19 4 7

These 8 are divided as before, into slices of 3, 3 and 2 from an offset that is now 2:

    rank 0 reads:  15 11 17   and delivers:  [15, 11, 17]
    rank 1 reads:  19 4 7     and delivers:  [7, 19, 4]
    rank 2 reads:  0 14       and delivers:  [14, 0]

So the epoch delivers every record exactly once. tests/plan/test_worked_example.py checks these
numbers.
"""

from .buckets import Buckets, Lengths
from .lanes import Lane, PartialStreamLane, RangeLane
from .mix_schedule import MixSchedule, arcs
from .order import Group, Plan
from .position import Bookmark, Count, Grouping, Place, Position, Segment
from .seeds import Purpose, derive, permutation
from .selection import Selection

__all__ = [
    "Bookmark",
    "Buckets",
    "Count",
    "Group",
    "Grouping",
    "Lane",
    "Lengths",
    "MixSchedule",
    "PartialStreamLane",
    "Place",
    "Plan",
    "Position",
    "Purpose",
    "RangeLane",
    "Segment",
    "Selection",
    "arcs",
    "derive",
    "permutation",
]
