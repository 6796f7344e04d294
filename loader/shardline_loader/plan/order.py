"""The order of records: a pure function of the manifest, the settings, the position and the rank.

An epoch lines up all ranges: plain ones in a permutation, streamed ones by a permutation of their
shards. Each rank takes one stretch of that line. When shuffling, the stretches start at a random
row and wrap around, so that even a single shard or range is divided anew in each epoch. A rank
reads plain ranges as they come. It reads streams in groups whose shards take turns, which both
mixes them and lets workers share the work.
Saved states replay this order, so it must never change.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..data import Array, Ints, runs
from ..shards import Manifest, RangeTable
from .lanes import Lane, PartialStreamLane, RangeLane, StreamLane
from .position import Bookmark, Place, Position
from .seeds import Purpose, derive, permutation
from .selection import Selection

_LANES = 16


@dataclass(frozen=True)
class Group:
    """Lanes that take turns. In round r, each gives its ranges numbered from r * turn to the next
    multiple of `turn`. `starts` says where each lane begins."""

    number: int
    lanes: dict[int, Lane]
    starts: dict[int, int]
    turn: int
    key: int  # for the records' randomness


class Plan:
    """Without a `table`, only one rank can read, and only streams, from a bookmark."""

    def __init__(
        self, manifest: Manifest, table: RangeTable | None, shuffle: int, seed: int
    ) -> None:
        self.manifest, self.table, self.shuffle = manifest, table, shuffle
        self._seed = seed
        self._cut = manifest.cut(shuffle)
        self._lanes = _LANES if shuffle else 1
        self._turn = max(4, 32 // self._cut.records)

    def window_order(self, start: Position, rank: int, rows_before: int, count: int) -> Ints:
        """The order in which a window's rows are emitted."""
        if not self.shuffle:
            return np.arange(count)
        parts = (Purpose.WINDOW, start.epoch, len(start.history), rank, rows_before)
        return permutation(count, derive(self._seed, *parts))

    def open(self, position: Position, rank: int) -> tuple[Bookmark, Iterator[Group]]:
        """Where this rank's window starts, and the rest of its epoch from there."""
        shards = self._shard_order(position.epoch)
        bookmark = position.bookmark or Bookmark()
        if self.table is None:
            lanes = self._whole_streams(shards, bookmark.place.group)
        else:
            share = self._share(*self._left(position, shards), position, rank)
            if position.bookmark is None:
                bookmark = self._find(
                    share, shards, position.segment.share(rank, position.segment.rows)
                )
            lanes = self._lanes_of(share, shards)
        key = derive(self._seed, Purpose.RECORD, position.epoch)
        groups = (
            Group(number, group, self._starts(number, group, bookmark.place), self._turn, key)
            for number, group in lanes
            if number >= bookmark.place.group
        )
        return bookmark, groups

    def _permuted(self, count: int, epoch: int) -> Ints:
        if not self.shuffle:
            return np.arange(count)
        return permutation(count, derive(self._seed, Purpose.PLAN, epoch))

    def _shard_order(self, epoch: int) -> Ints:
        return self._permuted(len(self.manifest.shards) if self.manifest.streamed else 0, epoch)

    def _left(self, position: Position, shards: Ints) -> tuple[Selection, Ints]:
        """The epoch's line, less what earlier world sizes handed over, and each range's place."""
        assert self.table is not None
        firsts = self.table.firsts
        if self.manifest.streamed:
            ids = runs(firsts[shards], np.diff(firsts)[shards])
        else:
            ids = self._permuted(firsts[-1], position.epoch)
        left = Selection.whole(ids, self.table.counts_of(ids))
        line = np.empty_like(ids)
        line[ids] = np.arange(len(ids))
        for segments in range(1, len(position.history)):
            earlier = Position(position.epoch, position.history[:segments])
            # Only the ranks that are dealt a row, since a state may name millions.
            first, size = earlier.segment.first_rank, earlier.segment.world_size
            ranks = ((first + turn) % size for turn in range(min(size, max(1, left.rows))))
            rests = [
                self._rest(self._share(left, line, earlier, rank), earlier, rank, shards)
                for rank in ranks
            ]
            left = Selection.joined(rests, line)
        return left, line

    def _share(self, left: Selection, line: Ints, position: Position, rank: int) -> Selection:
        segment, rows = position.segment, left.rows
        if segment.world_size == 1 or not rows:
            return left
        first = derive(self._seed, Purpose.SHARE, position.epoch) if self.shuffle else 0
        start = (first + segment.share_start(rank, rows)) % rows
        stop = start + segment.share(rank, rows)
        wrapped = left.between(0, stop - rows)
        return Selection.joined([wrapped, left.between(start, min(stop, rows))], line)

    def _rest(self, share: Selection, position: Position, rank: int, shards: Ints) -> Selection:
        """What a rank has not yet handed over of its share."""
        handed = min(position.segment.taken(rank), share.rows)
        before, emitted = self._window_at(handed)
        order = self.window_order(position, rank, before, min(self.shuffle, share.rows - before))
        gone = np.zeros(len(order), bool)
        gone[order[:emitted]] = True
        return self._as_read(share, shards).without(before, gone)

    def _window_at(self, handed: int) -> tuple[int, int]:
        emitted = handed % self.shuffle if self.shuffle else 0
        return handed - emitted, emitted

    def _places(self, ids: Ints, shards: Ints) -> tuple[Ints, Array, Ints]:
        """Each streamed range's group, lane and number."""
        assert self.table is not None
        owners = self.table.shards_of(ids)
        line = np.empty_like(shards)
        line[shards] = np.arange(len(shards))
        groups, lanes = self._group_and_lane(line)
        return groups[owners], lanes.astype(np.int8)[owners], ids - self.table.firsts[owners]

    def _group_count(self) -> int:
        return -(-len(self.manifest.shards) // self._lanes)

    def _group_start(self, group: int | Ints) -> Ints:
        """Groups are as even as can be, so that none is left with too few shards to mix."""
        return np.asarray(-(-group * len(self.manifest.shards) // self._group_count()))

    def _group_and_lane(self, line: Ints) -> tuple[Ints, Ints]:
        groups = line * self._group_count() // len(self.manifest.shards)
        return groups, line - self._group_start(groups)

    def _as_read(self, share: Selection, shards: Ints) -> Selection:
        """The share in the order in which its rank reads it."""
        return share.entries(self._turns(share.ids, shards)) if self.manifest.streamed else share

    def _turns(self, ids: Ints, shards: Ints) -> Ints:
        groups, lanes, rounds = self._places(ids, shards)
        rounds //= self._turn
        return np.lexsort((lanes, rounds, groups))

    def _find(self, share: Selection, shards: Ints, handed: int) -> Bookmark:
        before, emitted = self._window_at(handed)
        if before == 0:
            return Bookmark(Place(), 0, emitted)
        if before == share.rows:
            return Bookmark(Place(group=len(self.manifest.shards)), before)
        share = self._as_read(share, shards)
        entry = share.entry_at(before)
        group, lane, number = 0, 0, entry
        if self.manifest.streamed:
            group, lane, number = (c.item() for c in self._places(share.ids[[entry]], shards))
        row = before - int(share.offsets[entry])
        return Bookmark(Place(group, lane, number, row), before, emitted)

    def _whole_streams(self, shards: Ints, first: int) -> Iterator[tuple[int, dict[int, Lane]]]:
        for group in range(first, self._group_count()):
            members = shards[self._group_start(group) : self._group_start(group + 1)].tolist()
            yield group, dict(enumerate(StreamLane(self.manifest, s, self._cut) for s in members))

    def _lanes_of(self, share: Selection, shards: Ints) -> Iterator[tuple[int, dict[int, Lane]]]:
        assert self.table is not None
        if not self.manifest.streamed:
            yield 0, {0: RangeLane(self.manifest, self.table, share)}
            return
        groups, lanes, numbers = self._places(share.ids, shards)
        for group in np.unique(groups).tolist():
            start, stop = np.searchsorted(groups, [group, group + 1])
            found: dict[int, Lane] = {}
            for lane in np.unique(lanes[start:stop]).tolist():
                own = start + np.flatnonzero(lanes[start:stop] == lane)
                shard = int(shards[self._group_start(group) + lane])
                found[lane] = PartialStreamLane(
                    self.manifest, shard, self._cut, numbers[own], share.kept[own]
                )
            yield group, found

    def _starts(self, group: int, lanes: dict[int, Lane], place: Place) -> dict[int, int]:
        if group != place.group:
            return dict.fromkeys(lanes, 0)
        round_start = place.number // self._turn * self._turn
        starts = {lane: round_start + self._turn * (lane < place.lane) for lane in lanes}
        return starts | {place.lane: place.number}
