"""Computes the order in which a rank reads records, from the shards, settings and position.

An epoch puts all ranges (runs of consecutive records) in one sequence. With shuffling, seekable
shards have their ranges permuted. Streamed shards, which can only be read from their start, are
permuted whole, and compressed ones with checkpoints as extents.py says. rank_shares.py then gives
each rank a slice of that sequence.

A rank reads seekable ranges in that order. It reads streamed shards in groups, interleaving the
shards of a group, which both mixes them and spreads the work over the workers. Saved states replay
this order, so it must never change.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..data import Array, Ints, runs
from ..native import _core
from ..shards import Manifest, RangeTable
from .buckets import Buckets, Lengths
from .extents import Extents
from .lanes import ExtentLane, Lane, PartialStreamLane, RangeLane, StreamLane
from .position import Bookmark, Grouping, Place, Position
from .rank_shares import share_of
from .seeds import Purpose, derive, permutation
from .selection import Selection
from .turns import after_turns, turns_of

_LANES = 16  # the most streamed shards that are interleaved


@dataclass(frozen=True)
class Group:
    """Lanes (sequences of ranges) that are read interleaved, `turn` range numbers at a time.

    In round r, each lane gives its ranges numbered from `r * turn` up to `(r + 1) * turn`. `starts`
    has the number at which each lane begins.
    """

    number: int
    lanes: dict[int, Lane]
    starts: dict[int, int]
    turn: int
    key: int  # seeds the random draws of the records' transforms


# Reads the groups, and gives each row's length in this column.
Measure: TypeAlias = Callable[[Iterator[Group], str], Lengths]


class Plan:
    """The read order of one dataset, for any epoch, rank and position.

    `shuffle` is the size of a shuffle window in rows, or 0. `table` is None if the records were not
    counted. That works only for a single rank that reads streamed shards, from the start or from a
    bookmark. `seed` is the loader's, and `in_mix` the dataset's number in a Mix. `grouping` is that
    of the current segment. `measure` is needed to go on after an earlier segment with buckets.
    `range_window` is the window size that the table's ranges are cut for, if it is not `shuffle`.
    """

    def __init__(
        self,
        manifest: Manifest,
        table: RangeTable | None,
        shuffle: int,
        seed: int,
        in_mix: int | None = None,
        grouping: Grouping | None = None,
        measure: Measure | None = None,
        range_window: int | None = None,
    ) -> None:
        self.manifest, self.table, self.shuffle = manifest, table, shuffle
        self._loader_seed, self._grouping, self._measure = seed, grouping, measure
        # Each dataset of a Mix gets its own seed, or those of equal size would have the same order.
        self._seed = derive(seed, Purpose.MIX, in_mix) if in_mix else seed
        self._cut = manifest.cut(range_window or shuffle)
        self._lanes = _LANES if shuffle else 1
        many_rows = manifest.pack_length or manifest.episodes  # in each range
        self._turn = 1 if many_rows else max(4, 32 // self._cut.records)
        self._extents = self._interleaved = None  # the second only if they are read as lanes
        if self._cut.compressed_records and table and table.total:
            self._extents = Extents(manifest, table, range_window or shuffle)
            if self._extents.interleaved:
                self._interleaved, self._turn = self._extents, self._extents.turn

    def shuffle_window(self, rows: Ints, start: Position, rank: int, rows_before: int) -> None:
        """Put a window's `rows` into the order in which they are emitted, in place."""
        parts = (Purpose.WINDOW, start.epoch, len(start.history), rank, rows_before)
        _core.permute(rows, derive(self._seed, *parts))

    def open(self, position: Position, rank: int) -> tuple[Bookmark, Iterator[Group]]:
        """Return where this rank's current window starts, and the groups to read from there."""
        bookmark = position.bookmark or Bookmark()
        if self.table is None:
            lanes = self._whole_streams(self._shard_order(position.epoch), bookmark.place.group)
        else:
            share = self._share(*self._remaining(position), position, rank, self._grouping)
            if position.bookmark is None:
                delivered = position.segment.rows_for(rank, position.segment.rows)
                bookmark = self._bookmark_after(share, position.epoch, delivered)
            lanes = self._lanes_of(share, position.epoch)
        return bookmark, self._groups(lanes, position.epoch, bookmark.place)

    def _groups(
        self, lanes: Iterator[tuple[int, dict[int, Lane]]], epoch: int, place: Place
    ) -> Iterator[Group]:
        key = derive(self._seed, Purpose.RECORD, epoch)
        return (
            Group(number, group, self._starts(number, group, place), self._turn, key)
            for number, group in lanes
            if number >= place.group
        )

    def _key(self, epoch: int) -> int:
        return derive(self._seed, Purpose.PLAN, epoch)

    def _permuted(self, count: int, epoch: int) -> Ints:
        if not self.shuffle:
            return np.arange(count)
        return permutation(count, self._key(epoch))

    def _shard_order(self, epoch: int) -> Ints:
        return self._permuted(len(self.manifest.shards), epoch)

    def _remaining(self, position: Position) -> tuple[Selection, Ints]:
        """The epoch's records that were not delivered at earlier world sizes, in order.

        Also returns each range's place in the epoch's order, indexed by its id.
        """
        assert self.table is not None
        firsts = self.table.firsts
        if self.manifest.streamed:
            shards = self._shard_order(position.epoch)
            ids = runs(firsts[shards], np.diff(firsts)[shards])
        elif self._extents:
            ids = self._extents.permuted(self._key(position.epoch))
        else:
            ids = self._permuted(firsts[-1], position.epoch)
        places = np.empty(firsts[-1], np.int64)
        places[ids] = np.arange(len(ids))
        remaining = Selection.whole(ids, self.table.rows_of(ids))
        if not remaining.counts.all():
            remaining = remaining.entries(remaining.counts > 0)
        for segments in range(1, len(position.history)):
            earlier = Position(position.epoch, position.history[:segments])
            if (grouping := earlier.segment.grouping) and grouping.bucket_by is None:
                remaining = after_turns(earlier.segment, remaining, grouping.size)
                continue
            # Only the ranks that get a row, since a state may name millions.
            first, size = earlier.segment.first_rank, earlier.segment.world_size
            ranks = ((first + turn) % size for turn in range(min(size, max(1, remaining.rows))))
            undelivered = [self._undelivered(remaining, places, earlier, rank) for rank in ranks]
            remaining = Selection.joined(undelivered, places)
        return remaining, places

    def _share(
        self,
        remaining: Selection,
        places: Ints,
        position: Position,
        rank: int,
        grouping: Grouping | None,
    ) -> Selection:
        if grouping and grouping.bucket_by is None:
            return turns_of(rank, position.segment, remaining, places, grouping.size)
        offset = derive(self._seed, Purpose.SHARE, position.epoch) if self.shuffle else 0
        return share_of(rank, position.segment, remaining, places, offset)

    def _undelivered(
        self, remaining: Selection, places: Ints, position: Position, rank: int
    ) -> Selection:
        """The records of a rank's share that it has not yet delivered."""
        segment, grouping = position.segment, position.segment.grouping
        share = self._share(remaining, places, position, rank, None)
        share, _ = self._in_read_order(share, position.epoch)
        delivered = min(segment.taken(rank), share.rows)
        before, emitted = _window_at(delivered, size := segment.window or self.shuffle)
        order = np.arange(min(size, share.rows - before))
        self.shuffle_window(order, position, rank, before)
        if grouping and grouping.bucket_by is not None and 0 < emitted < len(order):
            assert self._measure is not None
            window = share.between(before, before + len(order))
            if self.manifest.streamed:
                lanes = self._lanes_of(Selection.joined([window], places), position.epoch)
            else:
                lanes = self._one_lane(window)
            groups = self._groups(lanes, position.epoch, Place())
            lengths = self._measure(groups, grouping.bucket_by).at(order)
            buckets = Buckets(grouping, self._loader_seed, segment.world_size, rank, emitted)
            buckets.sort(order, lengths, position.epoch, before)
        gone = np.zeros(len(order), bool)
        gone[order[:emitted]] = True
        return share.without(before, gone)

    def _locate(self, share: Selection, epoch: int) -> tuple[Ints, Array, Ints] | None:
        """Each entry's group, lane and number in that lane, unless there is only one lane."""
        assert self.table is not None
        if self._interleaved:
            return np.zeros_like(share.ids), *self._interleaved.lanes(share, self._key(epoch))
        if not self.manifest.streamed:
            return None
        ids, shards = share.ids, self._shard_order(epoch)
        owners = self.table.shards_of(ids)
        places = np.empty_like(shards)
        places[shards] = np.arange(len(shards))
        groups, lanes = self._group_and_lane(places)
        return groups[owners], lanes.astype(np.int8)[owners], ids - self.table.firsts[owners]

    def _group_count(self) -> int:
        return -(-len(self.manifest.shards) // self._lanes)

    def _group_start(self, group: int | Ints) -> Ints:
        """The place of a group's first shard. Sizes are even, so no group has too few to mix."""
        return np.asarray(-(-group * len(self.manifest.shards) // self._group_count()))

    def _group_and_lane(self, places: Ints) -> tuple[Ints, Ints]:
        groups = places * self._group_count() // len(self.manifest.shards)
        return groups, places - self._group_start(groups)

    def _in_read_order(
        self, share: Selection, epoch: int
    ) -> tuple[Selection, Callable[[int], tuple[int, ...]]]:
        """The share in the order in which its rank reads it, and `_locate` for an entry of that."""
        if (located := self._locate(share, epoch)) is None:
            return share, lambda entry: (0, 0, entry)
        groups, lanes, numbers = located
        order = np.lexsort((lanes, numbers // self._turn, groups))
        return share.entries(order), lambda entry: tuple(c.item(order[entry]) for c in located)

    def _bookmark_after(self, share: Selection, epoch: int, delivered: int) -> Bookmark:
        """The bookmark of a rank that has delivered this many rows of its share."""
        before, emitted = _window_at(delivered, self.shuffle)
        if before == 0:
            return Bookmark(Place(), 0, emitted)
        if before == share.rows:
            return Bookmark(Place(group=len(self.manifest.shards)), before)
        share, locate = self._in_read_order(share, epoch)
        group, lane, number = locate(entry := share.entry_at(before))
        row = before - int(share.offsets[entry])
        return Bookmark(Place(group, lane, number, row), before, emitted)

    def _whole_streams(self, shards: Ints, first: int) -> Iterator[tuple[int, dict[int, Lane]]]:
        for group in range(first, self._group_count()):
            members = shards[self._group_start(group) : self._group_start(group + 1)].tolist()
            yield group, dict(enumerate(StreamLane(self.manifest, s, self._cut) for s in members))

    def _one_lane(self, share: Selection) -> Iterator[tuple[int, dict[int, Lane]]]:
        assert self.table is not None
        yield 0, {0: RangeLane(self.manifest, self.table, share)}

    def _lanes_of(self, share: Selection, epoch: int) -> Iterator[tuple[int, dict[int, Lane]]]:
        if (located := self._locate(share, epoch)) is None:
            yield from self._one_lane(share)
            return
        groups, lanes, numbers = located
        for group in np.unique(groups).tolist():
            start, stop = np.searchsorted(groups, [group, group + 1])
            found: dict[int, Lane] = {}
            for lane in np.unique(lanes[start:stop]).tolist():
                own = start + np.flatnonzero(lanes[start:stop] == lane)
                found[lane] = self._lane(lane, share.entries(own), numbers[own])
            yield group, found

    def _lane(self, lane: int, own: Selection, numbers: Ints) -> Lane:
        assert self.table is not None
        if not self.manifest.streamed:
            return ExtentLane(self.manifest, self.table, own, lane, numbers)
        shard, rows = self.table.shards_of(own.ids[:1]).item(), self.table.rows_of(own.ids)
        return PartialStreamLane(self.manifest, shard, self._cut, numbers, own.kept, rows)

    def _starts(self, group: int, lanes: dict[int, Lane], place: Place) -> dict[int, int]:
        """Each lane's first range number, when reading resumes at `place`."""
        if group != place.group:
            return dict.fromkeys(lanes, 0)
        round_start = place.number // self._turn * self._turn
        starts = {lane: round_start + self._turn * (lane < place.lane) for lane in lanes}
        return starts | {place.lane: place.number}


def _window_at(delivered: int, size: int) -> tuple[int, int]:
    """Split a count of rows into those of finished windows and those of the current one."""
    emitted = delivered % size if size else 0
    return delivered - emitted, emitted
