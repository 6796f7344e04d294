"""How far the ranks are through an epoch, in a few numbers.

An epoch's rows are counted out to the ranks as cards are dealt, so shares differ by one row at
most, and one rank's count tells everybody's. Only the counts are dealt: plan.py says which rows.
"""

from typing import Annotated, Self

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
# Readers count on from these in 64 bits, and take the largest such number to mean "no limit".
Index = Annotated[int, Meta(ge=0, le=2**53)]


class Leg(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """A stretch of an epoch at one world size."""

    world_size: Annotated[int, Meta(ge=1, le=2**24)]
    first_rank: Count = 0  # who gets the first row: an endless stream deals on across epochs
    rows: Count = 0  # handed over, by all ranks together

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


class Position(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`bookmark` stands in for the counts where they are unknown."""

    epoch: Count
    history: tuple[Leg, ...] = ()
    bookmark: Bookmark | None = None

    @property
    def leg(self) -> Leg:
        return self.history[-1]

    @property
    def rows_before_leg(self) -> int:
        return sum(leg.rows for leg in self.history[:-1]) if len(self.history) > 1 else 0

    def at_world_size(self, world_size: int) -> "Position":
        if self.history and self.leg.world_size == world_size:
            return self
        return Position(self.epoch, (*(leg for leg in self.history if leg.rows), Leg(world_size)))

    def with_rows(self, rows: int, bookmark: Bookmark | None = None) -> Self:
        leg = self.history[-1]
        history = (*self.history[:-1], Leg(leg.world_size, leg.first_rank, rows))
        return type(self)(self.epoch, history, bookmark)

    def following(self, total: int) -> "Position":
        """The start of an endless stream's next epoch, where each has `total` rows."""
        leg = self.leg
        first_rank = (leg.first_rank + total - self.rows_before_leg) % leg.world_size
        return Position(self.epoch + 1, (Leg(leg.world_size, first_rank),))

    def advanced(self, rows: int, total: int) -> "Position":
        """After all ranks together hand over so many more, of epochs with `total` rows."""
        leg = self.history[-1]
        position, rows = self, leg.rows + rows
        if rows < total and len(self.history) == 1:  # as after nearly every batch
            return Position(self.epoch, (Leg(leg.world_size, leg.first_rank, rows),))
        while rows >= (in_leg := total - position.rows_before_leg):
            position, rows = position.following(total), rows - in_leg
        return position.with_rows(rows)
