"""Works out the position at any row of a shuffle window, when a state asks for it.

These objects hold no rows, so a loader's cursor can keep them after the window has ended.

With Filter or FlatMap, a position counts the rows that the user's function let through. The
position therefore carries a checksum of their records, and a resume that finds different records is
refused.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from shardline_loader.data import Array
from shardline_loader.plan import Bookmark, Place, Position

CHECKSUM_VALUES = 2**48


@dataclass(slots=True)
class ChunkPlaces:
    """Where a chunk's rows are in the plan."""

    lane: tuple[int, int]  # the numbers of its group and lane
    numbers: Sequence[int]  # of the chunk's ranges
    offsets: list[int]  # the first row of each of those ranges, and then the total
    keys: Array  # with Filter or FlatMap, each row's record key; otherwise empty

    def place(self, row: int) -> Place:
        entry = bisect_right(self.offsets, row) - 1
        return Place(*self.lane, self.numbers[entry], row - self.offsets[entry])

    def checksum(self, start: int, count: int) -> int:
        """Keys are random, so the sums of different records differ."""
        return (
            int(self.keys[start : start + count].sum()) % CHECKSUM_VALUES if len(self.keys) else 0
        )


@dataclass(slots=True)
class Window:
    """Rows that are emitted together. They start at row `first` of the chunk `places`."""

    start: Position  # of its epoch
    rows_before: int
    shuffled: bool
    places: ChunkPlaces | None = None  # None while it has no row
    first: int = 0
    count: int = 0
    checksum: int = 0  # of all its rows

    def kept(self, emitted: int) -> int:
        """The checksum of the records that decide which rows are the first `emitted`."""
        if not (emitted and self.places):
            return 0
        if self.shuffled:
            return self.checksum
        return self.places.checksum(self.first, min(emitted, self.count))

    def position(self, row: int, past: bool = False) -> Position:
        """The position at the `row`th row to be emitted, or just `past` it.

        An unshuffled window is as long as a task happened to be. The position must not depend on
        that, so it describes a window that starts at this row.
        """
        places, skipped = self.places, 0 if self.shuffled else row
        assert places is not None
        first, before, emitted = (
            self.first + skipped,
            self.rows_before + skipped,
            row + past - skipped,
        )
        place, kept = places.place(first), None
        if len(places.keys):
            own = self.kept(emitted) if self.shuffled else places.checksum(first, emitted)
            kept = (places.checksum(first - place.row, place.row) + own) % CHECKSUM_VALUES
        return self.start.with_rows(before + emitted, Bookmark(place, before, emitted, kept))
