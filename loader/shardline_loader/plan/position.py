"""The position that a checkpoint saves: how far the ranks are through an epoch.

Row counts are assigned to the ranks round-robin, so they differ by at most one, and one rank's
count determines all the others. This file deals only with counts; rank_shares.py says which records
a rank gets. A row is *delivered* once the training loop has received its batch.

In a Mix, the ranks take slightly different numbers of rows from each dataset. The position then
counts rows as if every rank had taken the fewest, and lists each rank's extra rows.
"""

from collections.abc import Sequence
from typing import Annotated, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
# Well under 2**63, because the read path adds to these in int64 and uses its maximum as "no limit".
Index = Annotated[int, Meta(ge=0, le=2**53)]


_Point = Annotated[int, Meta(ge=0)]
WHOLE_CIRCLE = 0, 2**64 - 1


class Grouping(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """The settings of `bucket_by` or `interleave`, under which the batch size affects the order."""

    size: Annotated[int, Meta(ge=1, le=2**31)]  # rows in a bucket, or in a rank's turn
    bucket_by: str | None = None  # None for interleave
    # Buckets need the step in which each row is delivered. With repeat=True, that follows from the
    # `row`s that each rank had delivered in all, and in a Mix from the first and last point of the
    # dataset's `arc`, which says which rows are this dataset's (see mix_schedule.py).
    arc: tuple[_Point, _Point] = WHOLE_CIRCLE
    row: Index | None = None


class Segment(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """The part of an epoch that was read at one world size, and with one Grouping or none."""

    world_size: Annotated[int, Meta(ge=1, le=2**24)]
    first_rank: Count = 0  # gets the first row; repeat=True carries the round-robin across epochs
    rows: Count = 0  # delivered so far, by all ranks together
    # In a Mix, each rank's rows beyond its part of `rows`. They may reach into later epochs.
    ahead: tuple[Annotated[int, Meta(ge=0, le=2**16)], ...] = ()
    grouping: Grouping | None = None  # set when the segment ends; until then it is the loader's
    window: Count | None = None  # its shuffle buffer's size, if the loader now has another

    @property
    def begun(self) -> bool:
        return bool(self.rows or self.ahead)

    def taken(self, rank: int) -> int:
        """How many rows this rank has delivered in this segment."""
        return self.rows_for(rank, self.rows) + (self.ahead[rank] if self.ahead else 0)

    def taken_of(self, rows: int) -> int:
        """How many rows all ranks have delivered, of the `rows` that this segment had to read."""
        if not self.ahead:
            return self.rows
        return sum(min(self.taken(r), self.rows_for(r, rows)) for r in range(self.world_size))

    def following(self, rows: int) -> "Segment":
        """What carries over into the next epoch, if this segment had `rows` rows in this one."""
        ahead = [max(0, self.taken(r) - self.rows_for(r, rows)) for r in range(len(self.ahead))]
        first_rank = (self.first_rank + rows) % self.world_size
        return replace(
            self, first_rank=first_rank, rows=0, ahead=tuple(ahead) if any(ahead) else ()
        )

    def rows_for(self, rank: int, rows: int) -> int:
        """How many of the first `rows` rows go to this rank."""
        each, extra = divmod(rows, self.world_size)
        return each + ((rank - self.first_rank) % self.world_size < extra)


class Place(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """Locates a row in one rank's plan: its group, lane and range (see order.Group), and row."""

    group: Index = 0
    lane: Index = 0
    number: Index = 0
    row: Index = 0


class Bookmark(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """Where one rank's current shuffle window starts, and how many of its rows were delivered.

    A window is one filling of the shuffle buffer. A resume reads it again from `place`, and
    discards the first `emitted` rows. `rows_before` counts the rank's rows in the epoch's earlier
    windows.
    """

    place: Place = Place()
    rows_before: Count = 0
    emitted: Count = 0
    # With Filter or FlatMap, a checksum of the surviving records that this position counts.
    kept: Annotated[int, Meta(ge=0)] | None = None


class Position(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One dataset's epoch, and the rows delivered in it at each world size.

    A `bookmark` is set where row counts alone can't locate the next row: with Filter or FlatMap, or
    when the shards' records were never counted.
    """

    epoch: Count
    history: tuple[Segment, ...] = ()
    bookmark: Bookmark | None = None

    @property
    def segment(self) -> Segment:
        """The current segment."""
        return self.history[-1]

    def rows_in_segment(self, total: int) -> int:
        """How many of an epoch's `total` rows the earlier segments have left for this one."""
        for segment in self.history[:-1]:
            total -= segment.taken_of(total)
        return total

    @property
    def begun(self) -> bool:
        """Whether a row of this epoch has been delivered."""
        return any(segment.begun for segment in self.history)

    def at_world_size(self, world_size: int, grouping: Grouping | None = None) -> "Position":
        """This position, with a new segment if the world size has changed."""
        if self.history and self.segment.world_size == world_size:
            return self
        return self.with_new_segment(world_size, grouping)

    def with_new_segment(self, world_size: int, grouping: Grouping | None) -> "Position":
        """End the current segment, which was read with `grouping`."""
        ended = [*self.history[:-1], *(replace(s, grouping=grouping) for s in self.history[-1:])]
        return Position(self.epoch, (*(s for s in ended if s.begun), Segment(world_size)))

    def with_old_window(self, window: int) -> "Position":
        """Note the shuffle buffer's size in the ended segments that don't have theirs yet."""
        ended = (replace(segment, window=segment.window or window) for segment in self.history[:-1])
        return Position(self.epoch, (*ended, self.segment))

    def with_rows(self, rows: int, bookmark: Bookmark | None = None) -> Self:
        """This position, with the current segment's delivered rows set to `rows`."""
        segment = self.history[-1]
        history = (*self.history[:-1], Segment(segment.world_size, segment.first_rank, rows))
        return type(self)(self.epoch, history, bookmark)

    def following(self, total: int) -> "Position":
        """The start of the next epoch with repeat=True, where each epoch has `total` rows."""
        earlier = []
        for segment in self.history[:-1]:
            earlier.append(segment.following(total))
            total -= segment.taken_of(total)
        present = replace(self.segment.following(total), ahead=())
        return Position(
            self.epoch + 1, (*(segment for segment in earlier if segment.begun), present)
        )

    def advanced(self, rows: int, total: int) -> "Position":
        """The position after all ranks together deliver `rows` more. An epoch has `total`."""
        segment = self.history[-1]
        position, rows = self, segment.rows + rows
        if rows < total and len(self.history) == 1:  # as after nearly every batch
            return Position(self.epoch, (Segment(segment.world_size, segment.first_rank, rows),))
        while rows >= (in_segment := position.rows_in_segment(total)):
            position, rows = position.following(total), rows - in_segment
        return position.with_rows(rows)

    def advanced_by_rank(self, counts: Sequence[int], total: int) -> "Position":
        """The position after each rank r delivers `counts[r]` more rows."""
        if self.segment.ahead:
            counts = [sum(both) for both in zip(counts, self.segment.ahead, strict=True)]
        least = min(counts)
        position = self.advanced(least * len(counts), total)
        if max(counts) == least:
            return position
        segment = replace(position.segment, ahead=tuple(count - least for count in counts))
        return Position(position.epoch, (*position.history[:-1], segment))

    def of_rank(self, rank: int, total: int) -> "Position":
        """Where all ranks would be if each were as far ahead as this one."""
        segment = self.segment
        return (
            self.advanced(segment.ahead[rank] * segment.world_size, total)
            if segment.ahead
            else self
        )
