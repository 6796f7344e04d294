"""Tracks a loader's position, and decides where each new `for` loop begins.

An unfinished loop that took only one batch is a *peek*, as in `next(iter(loader))`, and the next
loop begins where that one did. After a longer unfinished loop, a shuffled loader moves on to the
next epoch, as PyTorch's does.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeAlias

from shardline_loader.errors import Refused
from shardline_loader.plan import Position

from ._ranks import Ranks

_MAX_PEEKS = 100  # this many in a row suggest that every step calls next(iter(loader))


@dataclass(slots=True)
class Cursor:
    """A loader's position in all its datasets."""

    positions: Sequence[Position]  # one for each dataset
    mixed: int = 0  # the rows that each rank has taken from a Mix, or from endless buckets
    reached_as: Ranks | tuple[int, int] | None = None  # the (rank, world size) that got here
    restored: bool = False  # whether it comes from load_state_dict()


# A cursor that has not been worked out: a function, its argument, and who got there. The function
# returns the positions and `mixed`. Most batches never need theirs.
LazyCursor: TypeAlias = tuple[Callable[[int], tuple[Sequence[Position], int]], int, Ranks]


class Progress:
    """The state machine for loops and epochs. It does no I/O.

    `cursor` is the position after the last delivered batch, and `beginning` is where that batch's
    loop began. `loop` numbers the only loop that may continue. `jumped` is set whenever the cursor
    moves other than by a batch, which may invalidate what was read ahead.
    """

    _cursor: Cursor | LazyCursor
    beginning: Cursor
    jumped: bool
    _batches: int  # since the beginning
    # A batch that Lightning fetched in advance of its use, and whether it ends the epoch.
    _unconfirmed: tuple[Cursor | LazyCursor, bool] | None

    def __init__(self, weights: Sequence[float], repeat: bool, shuffled: bool) -> None:
        self._weights, self._repeat, self._shuffled = weights, repeat, shuffled
        self.loop = self._peeks = 0
        self._chosen = self._quietly = False  # whether the user has said where the next loop begins
        self._move_to(self._start_of(0))

    def __getstate__(self) -> dict[str, Any]:
        unconfirmed = self._unconfirmed and (_known(self._unconfirmed[0]), self._unconfirmed[1])
        return self.__dict__ | {"_cursor": self.cursor, "_unconfirmed": unconfirmed}

    @property
    def cursor(self) -> Cursor:
        self._cursor = _known(self._cursor)
        return self._cursor

    @property
    def epoch(self) -> int:
        return self.epoch_of(self.cursor if self._repeat else self.beginning)

    def epoch_of(self, cursor: Cursor) -> int:
        """The lowest of the datasets that are read."""
        return min(position.epoch for position in compress(cursor.positions, self._weights))

    def set_epoch(self, epoch: int, quietly: bool = False) -> None:
        """Choose the next loop's epoch. `quietly` suppresses the warning about repeated batches."""
        if epoch != self.epoch:
            self._move_to(self._start_of(epoch))
        self._chosen, self._quietly = True, quietly

    def restore(self, cursor: Cursor) -> None:
        self._move_to(cursor)
        self._chosen = True

    def begin_loop(self, world_size: int) -> None:
        """Move the cursor to where a new loop begins."""
        if self._repeat:
            # A batch that the last loop took in advance was never used, so it comes again.
            self.jumped |= self._unconfirmed is not None
            self._unconfirmed = None
        elif self._shuffled and not self._chosen:
            self._move_to(self._after_shuffled_loop(world_size))
        else:
            if self._batches > 1 and not (self._shuffled or self._quietly):
                warnings.warn(
                    f"epoch {self.epoch} was left after {self._batches:,} batches, and this loop "
                    "repeats them. For new ones, use repeat=True. To go on from where a loop was "
                    "left, call loader.load_state_dict(loader.state_dict()).",
                    stacklevel=4,
                )
            self._peeks = 0
            self._move_to(self.beginning)

    def deliver(self, cursor: Cursor | LazyCursor, ends_epoch: bool, in_advance: bool) -> None:
        """Record a batch that ends at `cursor`. One taken `in_advance` waits for `confirm()`."""
        self._chosen = self._quietly = False
        if in_advance:
            self._unconfirmed = cursor, ends_epoch
            return
        self._cursor, self._unconfirmed = cursor, None
        self._batches += 1
        # A loop's first batch may be a peek, so its epoch ends only if the loop asks for more.
        if ends_epoch and self._batches > 1:
            self._move_to(self.cursor)

    def confirm(self) -> None:
        """Count the batch that was taken in advance, if there is one."""
        if self._unconfirmed is not None:
            self.deliver(*self._unconfirmed, in_advance=False)

    def end_loop(self, loop: int) -> None:
        """Record that a loop ran to its end. This does nothing if a newer loop has replaced it."""
        if loop == self.loop:
            self.confirm()
        if loop == self.loop:
            self._move_to(self.cursor)

    def _after_shuffled_loop(self, world_size: int) -> Cursor:
        """Where a shuffled loader's next loop begins, if the user has not chosen."""
        begins_epoch = not any(position.history for position in self.beginning.positions)
        has_one_batch = begins_epoch and self.epoch_of(self.cursor) > self.epoch
        peeks = self._peeks + 1 if self._batches == 1 and not has_one_batch else 0
        if peeks + 1 >= _MAX_PEEKS:
            raise Refused(
                f"{peeks} loops in a row took only the first batch, which is the same each time. "
                "Call iter(loader) once, outside your training loop, and use repeat=True. To peek "
                "more often, call loader.set_epoch(loader.epoch) first."
            )
        self._peeks = peeks
        if self._batches <= 1:
            return self.beginning
        if world_size > 1:
            raise Refused(
                f"epoch {self.epoch} was left after {self._batches:,} batches, and this rank can't "
                "know whether the others left it too. Call loader.set_epoch() before each loop, or "
                "use repeat=True. To go on from where a loop was left, call "
                "loader.load_state_dict(loader.state_dict()). Lightning sets the epoch itself, if "
                "it is given the Loader with no DataLoader around it."
            )
        return self._start_of(self.epoch + 1)

    def _start_of(self, epoch: int) -> Cursor:
        return Cursor([Position(epoch)] * len(self._weights))

    def _move_to(self, cursor: Cursor) -> None:
        """Make this the place where the epoch, or what is left of it, begins."""
        self._cursor = self.beginning = cursor
        self._batches, self._unconfirmed = 0, None
        self.loop += 1
        self.jumped = True


def _known(cursor: Cursor | LazyCursor) -> Cursor:
    if isinstance(cursor, Cursor):
        return cursor
    reached, batch, ranks = cursor
    return Cursor(*reached(batch), ranks)
