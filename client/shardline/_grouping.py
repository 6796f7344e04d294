"""Turns `bucket_by` and `interleave` into each dataset's Grouping, and adapts a restored position.

With either, the order of rows depends on the batch size, and with buckets on a Mix's weights too.
When those change, the position starts a new segment, as it does for a new world size.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from shardline_loader.errors import Refused
from shardline_loader.plan import Grouping, Position, arcs


def groupings(
    bucket_by: str | None, interleave: bool, batch_size: int, weights: Sequence[float], mix: bool
) -> list[Grouping | None]:
    if interleave:  # a Mix takes a few rows of each dataset at a time
        return [Grouping(1 if mix else batch_size)] * len(weights)
    if bucket_by is None:
        return [None] * len(weights)
    own = iter(arcs(list(filter(None, weights))))
    return [Grouping(batch_size, bucket_by, next(own)) if weight else None for weight in weights]


def at_row(grouping: Grouping | None, repeat: bool, row: int) -> Grouping | None:
    """Endless buckets run across epochs, so they depend on how many rows have been delivered."""
    if grouping and grouping.bucket_by is not None and repeat:
        return replace(grouping, row=row)
    return grouping


def regrouped(position: Position, saved: Grouping | None, per_rank: bool) -> Position:
    """The position from which to go on with another grouping than the `saved` one."""
    if not position.begun:
        return position
    if per_rank:
        raise Refused(
            "the state was saved with another bucket_by or interleave or, with one of those, "
            "another batch size or other weights. With Filter or FlatMap, or Pack or Windows "
            "after a function, these can't change within an epoch. Make them the same, or start "
            "afresh with set_epoch()."
        )
    return position.with_new_segment(position.segment.world_size, saved)
