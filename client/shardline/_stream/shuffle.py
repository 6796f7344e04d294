"""The shuffle buffer, which takes rows in the plan's order and emits them in shuffled order.

Rows are shuffled in *windows*, each the size of the buffer. One window is emitted in a seeded
permutation while the next window's rows fill the slots just vacated. So memory holds one window,
and a position is a few numbers. A window never spans two epochs. Without shuffling, a window is one
batch, emitted in order. A bad record is a *hole*: it takes up a slot, but gives no row.

With Filter or FlatMap, a position counts the rows that the user's function let through. The
position therefore carries a checksum of their records, and a resume that finds different records is
refused.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from shardline_loader.data import Array, Ints, Packed, Rows, difference
from shardline_loader.errors import Error, Fault, Refused, TransformError
from shardline_loader.plan import Bookmark, Place, Position

from .prefetch import Block

_NO_ROWS = np.empty(0, np.int64)
SLOT_BYTES = 16  # two int64 of bookkeeping
_REFILL_BYTES = 2**20  # vacated slots are filled this much at a time, to spread the overhead
_CHECKSUM_VALUES = 2**48


@dataclass(slots=True)
class Taken:
    """`rows[index]`, valid until the buffer is next used, and the holes that were among them."""

    rows: Rows | None
    index: Ints
    holes: list[Fault]

    @property
    def size(self) -> int:
        return len(self.index) + len(self.holes)


@dataclass(frozen=True)
class Rules:
    size: int
    order: Callable[[Position, int, int], Ints]  # of an epoch's start, rows before, and rows
    on_empty_epoch: Callable[[], None]
    on_filling: Callable[[int], None]  # hears how many rows the first window has so far
    on_row_size: Callable[[int], None]  # hears the least that a row takes, once that is known
    max_bytes: float
    rows_expected: int  # in an epoch, or 0 if that is unknown
    skip_errors: int
    shuffled: bool


@dataclass
class _Window:
    start: Position
    rows_before: int = 0
    place: Place = field(default_factory=Place)
    count: int = 0
    bytes: float = 0.0
    last: bool = False  # of its epoch
    # With Filter or FlatMap: its rows' record keys, and the sum of those before it in its range.
    keys: list[Array] = field(default_factory=list)
    keys_before: int = 0
    keys_sum: int = 0

    def kept(self, emitted: int, shuffled: bool) -> int:
        """The sum of the record keys that decide which rows are the first `emitted`."""
        if not emitted or not self.keys:
            return 0
        return self.keys_sum if shuffled else _sum(np.concatenate(self.keys)[:emitted])


def _sum(keys: Array) -> int:
    """Keys are random, so the sums of different records differ."""
    return int(keys.sum()) % _CHECKSUM_VALUES


def _record_keys(block: Block) -> Array:
    return np.frombuffer(block.header.record_keys, "<u8")


class ShuffleBuffer:
    def __init__(self, feed: Iterator[Block | Position], bookmark: Bookmark, rules: Rules) -> None:
        self._feed, self._rules = feed, rules
        start = next(feed)
        assert isinstance(start, Position)
        self._window = _Window(start, bookmark.rows_before, bookmark.place)
        self._next: _Window | None = _Window(start, bookmark.rows_before, bookmark.place)
        self._upcoming: Position | None = None
        self._block: Block | None = None
        self._failure: Error | None = None
        self._store: Rows | None = None
        self._first_row = ""
        # The window's slots in the order of emission. The next window's nth row takes the nth.
        self._slots = _NO_ROWS
        self._holes: dict[int, Fault] = {}
        self._emitted = self._holes_in_epoch = 0
        self._refill_rows = rules.size
        self._rows_to_skip, self._to_discard = bookmark.place.row, bookmark.emitted
        # The restored checksum, until the rows that it covers have been read again.
        self._expected, self._found = bookmark.kept, 0

    def close(self) -> None:
        """Free the rows now: its owner is in a cycle, which the collector may leave for long."""
        self._feed, self._store, self._block, self._slots = iter(()), None, None, _NO_ROWS

    @property
    def rows_held(self) -> int:
        return self._window.count - self._emitted + (self._next.count if self._next else 0)

    def position(self) -> Position:
        window, emitted = self._window, self._emitted + self._to_discard
        kept = self._expected
        if window.keys:
            kept = (
                window.keys_before + window.kept(emitted, self._rules.shuffled)
            ) % _CHECKSUM_VALUES
        bookmark = Bookmark(window.place, window.rows_before, emitted, kept)
        return window.start.with_rows(window.rows_before + emitted, bookmark)

    def more(self) -> bool:
        """Wait until there is a row to emit. False if the feed has ended."""
        while self._emitted == self._window.count:
            if not self._advance():
                return False
            self._emitted = min(self._to_discard, self._window.count)
            # A bookmark lies within its epoch, whatever the state says.
            self._to_discard = 0 if self._window.last else self._to_discard - self._emitted
            self._pop_holes(self._slots[: self._emitted])
        return True

    def take(self, count: int) -> Taken:
        """The next rows. There are fewer only where the feed ends."""
        self._refill()
        parts: list[Rows] = []
        holes: list[Fault] = []
        index = _NO_ROWS
        while count:
            if len(index):  # its slots are about to be filled again
                assert self._store is not None
                parts.append(self._store[index])
                index = _NO_ROWS
            if not self.more():
                break
            index = self._slots[self._emitted : min(self._emitted + count, self._window.count)]
            self._emitted += len(index)
            count -= len(index)
            if self._holes:
                index, found = self._pop_holes(index)
                holes += found
        if not parts:
            return Taken(self._store, index, holes)
        assert self._store is not None
        rows = Rows.joined([*parts, self._store[index]])
        return Taken(rows, np.arange(len(rows)), holes)

    def _pop_holes(self, slots: Ints) -> tuple[Ints, list[Fault]]:
        found = np.isin(slots, list(self._holes)) if self._holes else np.zeros(len(slots), bool)
        return slots[~found], [self._holes.pop(slot) for slot in slots[found].tolist()]

    def _refill(self) -> None:
        window = self._next
        if window and self._emitted - window.count >= self._refill_rows and not self._failure:
            try:
                self._fill(window, self._emitted)
            except Error as error:  # the rows in hand are sound, so they go first
                self._failure = error

    def _advance(self) -> bool:
        if self._failure:
            raise self._failure
        while window := self._next:
            self._fill(window, self._rules.size)
            if self._expected is not None:
                self._require_same_records(window)
            if not window.last:
                self._next = _Window(window.start, window.rows_before + window.count)
            else:
                self._next = _Window(self._upcoming) if self._upcoming else None
                self._holes_in_epoch = 0
                if not window.rows_before + window.count:
                    self._rules.on_empty_epoch()
            if window.count:
                order = self._rules.order(window.start, window.rows_before, window.count)
                self._slots[: window.count] = self._slots[order]
                self._window = window
                return True
        return False

    def _require_same_records(self, window: _Window) -> None:
        """Unshuffled windows follow the batch size, so the restored one may now be several."""
        self._found += window.kept(self._to_discard, self._rules.shuffled)
        if self._to_discard > window.count and not window.last:
            return
        if self._found % _CHECKSUM_VALUES != self._expected:
            raise Refused(
                "the state was saved when Filter or FlatMap gave other rows than now, so going on "
                "would repeat some records and lose others. Restore the earlier transform, or go "
                f"on with the next epoch: loader.set_epoch({window.start.epoch + 1})."
            )
        self._expected = None

    def _fill(self, window: _Window, count: int) -> None:
        while window.count < count and not window.last:
            block = self._block
            if block is None or block.start >= block.stop:
                self._block = block = None  # frees its chunk before the next is admitted
                if not self._window.count:
                    self._rules.on_filling(window.count)
                item = next(self._feed, None)
                if isinstance(item, Block):
                    if self._rows_to_skip:
                        self._found = _sum(_record_keys(item)[item.start :][: self._rows_to_skip])
                    item.start += self._rows_to_skip
                    self._block, self._rows_to_skip = item, 0
                else:
                    window.last, self._upcoming = True, item
            else:
                self._put(window, block, min(count - window.count, block.stop - block.start))

    def _put(self, window: _Window, block: Block, count: int) -> None:
        if not window.count:
            window.place = block.place()
        if block.header.record_keys:
            keys, start = _record_keys(block), block.start
            if not window.count:
                window.keys_before = _sum(keys[start - window.place.row : start])
            window.keys.append(keys[start : start + count])
            window.keys_sum += _sum(window.keys[-1])
        window.bytes += count * (block.row_bytes + SLOT_BYTES)
        self._make_room(window, block, window.count + count)
        slots = self._slots[window.count : window.count + count]
        for row, fault in block.holes(count) if block.header.holes else ():
            self._holes_in_epoch += 1
            if self._holes_in_epoch > (allowed := self._rules.skip_errors):
                note = f"\nThis epoch has more bad records than skip_errors={allowed}."
                raise fault.error(note if allowed else "")
            self._holes[int(slots[row])] = fault
        if block.rows is not None and self._store is not None:
            self._store.put(slots, block.rows, block.start)
        window.count += count
        block.start += count

    def _make_room(self, window: _Window, block: Block, count: int) -> None:
        rules, rows = self._rules, block.rows
        if rows is not None:
            self._check_layout(rows, block)
            fixed_bytes = rows.fixed.shape[1] + SLOT_BYTES
            at_least = max(window.bytes, fixed_bytes * min(rules.size, rules.rows_expected))
            if at_least > rules.max_bytes:
                row_bytes = max(window.bytes / count, fixed_bytes)
                raise Refused(
                    f"a shuffle buffer of {rules.size:,} rows of about {row_bytes:,.0f} bytes "
                    f"would pass its limit of {rules.max_bytes:,} bytes. Use at most "
                    f"shuffle={int(rules.max_bytes / row_bytes)}, or raise "
                    "Options(max_buffer_bytes=)."
                )
        if count > len(self._slots):
            capacity = max(count, min(rules.size, len(self._slots) * 5 // 4))
            self._slots = np.append(self._slots, np.arange(len(self._slots), capacity))
        if self._store is not None and len(self._store) < len(self._slots):
            self._store.grow(len(self._slots))

    def _check_layout(self, rows: Packed, block: Block) -> None:
        if self._store is None:
            self._rules.on_row_size(SLOT_BYTES + sum(f.least_batch_bytes for f in rows.layout))
            self._store = Rows.empty(rows.layout, block.header.names)
            self._first_row = block.header.where
            self._refill_rows = max(
                1, min(self._rules.size // 8, int(_REFILL_BYTES // (block.row_bytes + 1)))
            )
        elif rows.layout != self._store.layout:
            raise TransformError(
                f"{self._first_row} and {block.header.where} can't share a batch: "
                f"{difference(self._store.layout, rows.layout) or 'their containers differ'}. "
                "Make the transform's results alike, or declare them with outputs=, such as "
                "outputs={'name': sl.VarLen('int64')}."
            )
