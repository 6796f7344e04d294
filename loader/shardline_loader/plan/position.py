"""How far the ranks are through an epoch, in a few numbers.

An epoch's rows are counted out to the ranks as cards are dealt, so shares differ by one row at
most, and one rank's count tells everybody's. Only the counts are dealt: plan.py says which rows.

In a Mix, the ranks take slightly different numbers of rows from each dataset. The position then
counts the rows that all have taken, and lists how far each rank is ahead of that.
"""

from collections.abc import Sequence
from typing import Annotated, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
# Readers count on from these in 64 bits, and take the largest such number to mean "no limit".
Index = Annotated[int, Meta(ge=0, le=2**53)]


class Segment(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """A stretch of an epoch at one world size."""

    world_size: Annotated[int, Meta(ge=1, le=2**24)]
    first_rank: Count = 0  # who gets the first row: an endless stream deals on across epochs
    rows: Count = 0  # handed over, by all ranks together
    # In a Mix, each rank's further rows. Those past its share of the epoch are of the next ones.
    ahead: tuple[Annotated[int, Meta(ge=0, le=2**16)], ...] = ()

    @property
    def begun(self) -> bool:
        return bool(self.rows or self.ahead)

    def taken(self, rank: int) -> int:
        """The rows that this rank has handed over since the leg began."""
        return self.share(rank, self.rows) + (self.ahead[rank] if self.ahead else 0)

    def taken_of(self, rows: int) -> int:
        """How many of the epoch's remaining `rows` all ranks together have handed over."""
        if not self.ahead:
            return self.rows
        return sum(min(self.taken(r), self.share(r, rows)) for r in range(self.world_size))

    def following(self, rows: int) -> "Segment":
        """What is left of this leg in the next epoch, once `rows` were dealt in this one."""
        ahead = [max(0, self.taken(r) - self.share(r, rows)) for r in range(len(self.ahead))]
        first_rank = (self.first_rank + rows) % self.world_size
        return Segment(self.world_size, first_rank, 0, tuple(ahead) if any(ahead) else ())

    def share(self, rank: int, rows: int) -> int:
        """How many of the first `rows` go to this rank."""
        each, extra = divmod(rows, self.world_size)
        return each + ((rank - self.first_rank) % self.world_size < extra)

    def share_start(self, rank: int, rows: int) -> int:
        """The sum of the lower ranks' shares."""
        each, extra = divmod(rows, self.world_size)
        stop = self.first_rank + extra
        wrapped = max(0, stop - self.world_size)
        return each * rank + max(0, min(rank, stop) - self.first_rank) + min(rank, wrapped)


class Place(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """A row of one rank's plan: which range (see plan.Group), and how far into it."""

    group: Index = 0
    lane: Index = 0
    number: Index = 0
    row: Index = 0


class Bookmark(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """Where one rank's shuffle window starts, and how much of it was handed over."""

    place: Place = Place()
    rows_before: Count = 0
    emitted: Count = 0
    # With Filter or FlatMap, a checksum of the records that the position relies on being kept.
    kept: Annotated[int, Meta(ge=0)] | None = None


class Position(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`bookmark` stands in for the counts where they are unknown."""

    epoch: Count
    history: tuple[Segment, ...] = ()
    bookmark: Bookmark | None = None

    @property
    def segment(self) -> Segment:
        return self.history[-1]

    def rows_in_segment(self, total: int) -> int:
        """The rows of an epoch of `total` that earlier world sizes have left to this one."""
        for segment in self.history[:-1]:
            total -= segment.taken_of(total)
        return total

    def at_world_size(self, world_size: int) -> "Position":
        if self.history and self.segment.world_size == world_size:
            return self
        return Position(
            self.epoch,
            (*(segment for segment in self.history if segment.begun), Segment(world_size)),
        )

    def with_rows(self, rows: int, bookmark: Bookmark | None = None) -> Self:
        segment = self.history[-1]
        history = (*self.history[:-1], Segment(segment.world_size, segment.first_rank, rows))
        return type(self)(self.epoch, history, bookmark)

    def following(self, total: int) -> "Position":
        """The start of an endless stream's next epoch, where each has `total` rows."""
        earlier = []
        for segment in self.history[:-1]:
            earlier.append(segment.following(total))
            total -= segment.taken_of(total)
        present = replace(self.segment.following(total), ahead=())
        return Position(
            self.epoch + 1, (*(segment for segment in earlier if segment.begun), present)
        )

    def advanced(self, rows: int, total: int) -> "Position":
        """After all ranks together hand over so many more, of epochs with `total` rows."""
        segment = self.history[-1]
        position, rows = self, segment.rows + rows
        if rows < total and len(self.history) == 1:  # as after nearly every batch
            return Position(self.epoch, (Segment(segment.world_size, segment.first_rank, rows),))
        while rows >= (in_segment := position.rows_in_segment(total)):
            position, rows = position.following(total), rows - in_segment
        return position.with_rows(rows)

    def advanced_by_rank(self, counts: Sequence[int], total: int) -> "Position":
        """After each rank hands over its own count of further rows."""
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
