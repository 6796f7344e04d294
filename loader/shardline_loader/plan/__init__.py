"""The order of records, and the share of each rank."""

from .lanes import Lane, PartialStreamLane, RangeLane
from .mix_schedule import MixSchedule
from .order import Group, Plan
from .position import Bookmark, Count, Place, Position, Segment
from .seeds import Purpose, derive, permutation
from .selection import Selection

__all__ = [
    "Bookmark",
    "Count",
    "Group",
    "Lane",
    "MixSchedule",
    "PartialStreamLane",
    "Place",
    "Plan",
    "Position",
    "Purpose",
    "RangeLane",
    "Segment",
    "Selection",
    "derive",
    "permutation",
]
