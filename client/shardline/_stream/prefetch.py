"""Submits read tasks, limits the bytes in flight, and yields the results in plan order.

The plan gives groups of *lanes*: sequences of ranges (runs of consecutive records), which are read
interleaved. A task reads consecutive ranges of one lane, and its result is a *chunk* of rows.

Each task reserves *credit* from a budget of bytes, and the worker leaves out the ranges that it
expects to pass that. They become a *gap* in the lane, which new tasks fill. The task whose rows are
needed next is submitted even if the budget is used up, so there is no deadlock.

The length of a streamed shard is unknown, so its tasks may ask for ranges past its end. One that is
likely to fit in one task gets no second task until the first has shown that there is more.

Read tasks wait behind late stages. So that a worker downloads during those, a remote task is first
*announced* to it: by a task of their priority, which only starts the requests.
"""

import sys
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
from msgspec.structs import replace

from shardline_loader.data import Refs
from shardline_loader.plan import Group, Lane, Position
from shardline_loader.tasks import ChunkHeader, Read, ReadStream

from .._key_counts import DatasetKeys
from .._service import Backend, JobHandle, Priority, Request
from .._stats import LoaderStats
from .bookmarks import ChunkPlaces
from .chunks import ChunkOpener
from .lookahead import Lookahead
from .runs import Waiting
from .task_size import CREDIT_FACTOR, TaskSizer

TASKS_PER_WORKER = 3
_TASKS_PER_LANE = 2
_FEW_WORKERS = 4
_ANNOUNCED_STREAMS = 2**31  # stream numbers from here on are no shard's
TOP_UP_DIVISOR = 16  # submit more once 1/16 of the task slots are free, so several go at once


@dataclass(frozen=True)
class Reading:
    """What a Prefetcher reads, and how far ahead."""

    late_start: int | None  # the first stage that is left for after the shuffle, if any
    budget: int  # bytes; with 0, a task is submitted only when it is needed
    batch_rows: float = 0.0  # rows to have on the way besides, since one step may take them all
    origin: bool = False  # these three are passed on in each task
    shuffled: bool = False
    most_made: int | None = None
    made: bool = False  # whether the lanes count made rows, which the tasks should check
    # A Batched call may get this many ranges, from a multiple of it on. So that the calls don't
    # depend on timing or on a resume, tasks start and end only there.
    call_ranges: int = 1

    def task(self, lane: Lane, numbers: Sequence[int], key: int, credit: int) -> Read:
        return replace(
            lane.task(numbers, key, credit),
            late_start=self.late_start,
            origin=self.origin,
            shuffled=self.shuffled,
            made_rows=lane.rows(numbers) if self.made else [],
            most_made=self.most_made,
            call_groups=[n // self.call_ranges for n in numbers] if self.call_ranges > 1 else [],
        )

    def call_end(self, stop: int) -> int:
        """The first range number from `stop` on at which a task may end."""
        return stop + -stop % self.call_ranges


@dataclass(slots=True)
class ChunkSlice:
    """Rows `start` to `stop` of a chunk. `refs` has all its rows and holes."""

    refs: Refs
    places: ChunkPlaces
    opener: ChunkOpener
    containers: bytes  # as in its header
    row_bytes: float
    start: int
    stop: int

    def good_rows_by_range(self) -> Iterator[Refs]:
        """For each of its ranges that has any."""
        bounds = (row for row in self.places.offsets if self.start <= row <= self.stop)
        return filter(len, (self.refs[a:b].without_holes() for a, b in pairwise(bounds)))


@dataclass(eq=False, slots=True)
class _Task:
    """A submitted task whose rows have not all been yielded."""

    numbers: Sequence[int]
    request: Request
    held: int  # bytes of the budget: its credit at first, and then its chunk's actual size
    announcement: Request | None
    taken: int = 0  # how many of its ranges have been yielded
    opened: tuple[Refs, ChunkPlaces] | None = None

    @property
    def head(self) -> int:
        return self.numbers[self.taken]


@dataclass(eq=False, slots=True)
class _Gap:
    """The lane's ranges from `head` up to `stop`, which no task covers yet."""

    head: int
    stop: int = sys.maxsize
    stream: int | None = None  # that of the task that left them out, whose worker has kept them
    needs: int = 0  # the size of its first range, if that was too much for a task's credit

    @property
    def left_out(self) -> bool:
        """Whether a task left these ranges out. Otherwise they are the rest of the lane."""
        return self.stop < sys.maxsize


@dataclass(eq=False)
class _LaneQueue:
    """A lane's tasks and gaps, in order. The ranges after its last task are a gap too."""

    group: Group
    number: int
    lane: Lane
    epoch: int
    entries: list[_Task | _Gap] = field(default_factory=list)
    submitted: int = 0
    likely_covered: bool = False  # whether a pending task is expected to reach its end

    def first_from(self, number: int) -> int:
        return next(iter(self.lane.numbers(number, 1)), sys.maxsize)

    @property
    def gap(self) -> _Gap | None:
        """The first gap that is worth a task ahead of need."""
        if self.likely_covered:
            return None
        return next((entry for entry in self.entries if isinstance(entry, _Gap)), None)


class Prefetcher:
    """Yields ChunkSlices in plan order. Positions in `plan`, which start epochs, pass through."""

    def __init__(
        self,
        service: Backend,
        job: JobHandle,
        plan: Iterator[Group | Position],
        reading: Reading,
        stats: LoaderStats,
        lookahead: Lookahead,
    ) -> None:
        self._service, self._job, self._plan = service, job, plan
        self._reading, self._stats, self._lookahead = reading, stats, lookahead
        self._open: deque[list[_LaneQueue] | Position] = deque()
        self._epoch = -1  # of the last position in the plan; a plan without any only samples rows
        self._pending: dict[_Task, _LaneQueue] = {}
        self._task_count = self._held = 0
        self._lanes = self._task_ranges = 1
        self._gaps = 0  # those that tasks have left
        self._sizer, self._opener = TaskSizer(), ChunkOpener()
        self._keys: DatasetKeys | None = None

    def close(self) -> None:
        """Cancel the pending tasks."""
        for task in self._pending:
            self._cancel(task)
        self._pending.clear()
        self._open.clear()

    def __iter__(self) -> Iterator[ChunkSlice | Position | Waiting]:
        while True:
            if self._open or self._open_next():
                if isinstance(self._open[0], Position):
                    yield self._open[0]
                else:
                    yield from self._interleave(self._open[0])
                self._open.popleft()
            elif self._lookahead.may_read(self._epoch):
                return
            else:
                yield Waiting(None)

    def _interleave(self, queues: list[_LaneQueue]) -> Iterator[ChunkSlice | Waiting]:
        """Yield a group's slices. Lanes take turns, each covering `group.turn` range numbers."""
        while heads := [queue.entries[0].head for queue in queues if queue.entries]:
            turn = queues[0].group.turn
            limit = (min(heads) // turn + 1) * turn if len(heads) > 1 else sys.maxsize
            for queue in queues:
                while queue.entries and queue.entries[0].head < limit:
                    if waiting := self._prepare(queue, limit):
                        yield waiting
                    elif queue.entries and queue.entries[0].head < limit:
                        yield from self._take(queue, limit, queues)
                    else:
                        self._note_end_of_epoch(queues)

    def _prepare(self, queue: _LaneQueue, limit: int) -> Waiting | None:
        """Unless the lane ends, or its next result is in, submit and wait for that."""
        while queue.entries and (entry := queue.entries[0]).head < limit:
            if isinstance(entry, _Gap):
                self._submit(queue, entry, limit)
                self.top_up()
            elif entry.request.answer is None:
                return Waiting(entry.request)
            elif entry in self._pending:
                self._process_results()
            else:
                break
        return None

    def _take(self, queue: _LaneQueue, limit: int, queues: list[_LaneQueue]) -> list[ChunkSlice]:
        """The lane's next ranges below `limit`, except for any that lie before its start."""
        task = queue.entries[0]
        assert isinstance(task, _Task)
        header, arrays = task.request.result(ChunkHeader)
        if task.opened is None:
            lane, keys = (
                (queue.group.number, queue.number),
                np.frombuffer(header.record_keys, "<u8"),
            )
            places = ChunkPlaces(lane, task.numbers, [0, *accumulate(header.rows)], keys)
            task.opened = self._opener.refs(header, arrays), places
        refs, places = task.opened
        first = max(task.taken, bisect_left(task.numbers, queue.group.starts[queue.number]))
        task.taken = bisect_left(task.numbers, limit)
        self._report(queue, partial(self._count, header, first, task.taken))
        if task.taken == len(task.numbers):
            self._release(task)
            del queue.entries[0]
            # Before the last slice is yielded, since the caller may never ask for more.
            self._note_end_of_epoch(queues)
        if first >= task.taken:
            return []
        row_bytes = max(0, task.held / max(1, len(refs)) - self._opener.uncounted_bytes)
        start, stop = places.offsets[first], places.offsets[task.taken]
        return [ChunkSlice(refs, places, self._opener, header.containers, row_bytes, start, stop)]

    def _report(self, queue: _LaneQueue, action: Callable[[], None]) -> None:
        self._lookahead.report(queue.epoch, action)

    def _count(self, header: ChunkHeader, first: int, stop: int) -> None:
        self._stats.filtered += sum(header.filtered[first:stop])
        if self._epoch >= 0 and not first and header.key_report:
            self._keys = self._stats.keys.observe(header.key_report)

    def _note_end_of_epoch(self, queues: list[_LaneQueue]) -> None:
        if not (self._keys and self._keys.unwarned) or any(queue.entries for queue in queues):
            return
        if not (len(self._open) > 1 or self._open_next()) or isinstance(self._open[1], Position):
            self._report(queues[0], self._keys.warn_of_absent)

    def _process_results(self) -> None:
        """Account for new results: their sizes, ends of shards, and ranges that did not fit."""
        for task, queue in list(self._pending.items()):
            if task.request.answer is None or task not in self._pending:
                continue
            del self._pending[task]
            header, arrays = task.request.answer
            if not isinstance(header, ChunkHeader):
                self._end_lane(queue, task)  # an error, raised when its rows are needed
                continue
            size = sum(map(len, arrays))
            self._held += size - task.held
            task.held = size
            self._sizer.observe(header, size)
            self._report(queue, partial(self._stats.observe_read, header))
            self._stats.workers = self._service.workers
            queue.likely_covered = False
            if header.ended:
                self._end_lane(queue, task)
                if stored_bytes := queue.lane.uncounted_bytes:
                    self._sizer.observe_end(stored_bytes, task.numbers[0] + len(header.rows))
            elif rest := task.numbers[len(header.rows) :]:
                gap = _Gap(rest[0], rest[-1] + 1, task.request.stream, header.needs)
                queue.entries.insert(queue.entries.index(task) + 1, gap)
                self._gaps += 1
            task.numbers = task.numbers[: len(header.rows)]
            if not task.numbers:
                self._release(task)
                queue.entries.remove(task)

    def _end_lane(self, queue: _LaneQueue, last: _Task) -> None:
        while queue.entries[-1] is not last:
            if isinstance(entry := queue.entries.pop(), _Gap):
                self._gaps -= entry.left_out
            else:
                self._cancel(entry)
                self._pending.pop(entry, None)
                self._release(entry)

    def _cancel(self, task: _Task) -> None:
        for request in filter(None, (task.announcement, task.request)):
            self._job.cancel(request)

    def _release(self, task: _Task) -> None:
        self._held -= task.held
        self._task_count -= 1

    def _max_tasks(self, workers: int = sys.maxsize) -> int:
        workers = min(workers, self._service.workers)
        if self._sizer.remote and self._reading.late_start is not None:
            workers *= 2  # reads then run in bursts, and all of a burst should be downloaded before
        return TASKS_PER_WORKER * workers + _TASKS_PER_LANE * (self._lanes - 1)

    def _budget_per_task(self, workers: int = sys.maxsize) -> int:
        return int(
            (self._reading.budget or sys.maxsize) / CREDIT_FACTOR / (self._max_tasks(workers) + 1)
        )

    def _chunk_bytes(self) -> int:
        size = self._sizer.chunk_bytes // (1 if self._lanes == 1 else 4)
        # Small tasks are inefficient, so if the budget is tight, submit fewer, not smaller, ones.
        return min(size, self._budget_per_task(_FEW_WORKERS))

    def top_up(self) -> None:
        """Submit tasks until the limit on their number, or the budget, is reached."""
        if not (self._service.workers and self._reading.budget):
            return
        self._process_results()
        usual, ranges = self._max_tasks(), self._sizer.ranges_for(self._reading.batch_rows)
        extra = min(int(ranges) // self._task_ranges, 4 * usual)
        most = usual + extra
        if (
            len(self._pending) if self._gaps else self._task_count
        ) + most // TOP_UP_DIVISOR >= most:
            return
        budget = self._reading.budget + self._sizer.expected_bytes(ranges)
        while len(self._pending) < self._max_tasks() + extra and (found := self._earliest()):
            # The results behind a gap must not keep it from being filled in parallel.
            slots = (self._max_tasks() + extra) * (2 if found[1].left_out else 1)
            if self._task_count >= slots or not self._submit(*found, sys.maxsize, budget):
                return

    def _earliest(self) -> tuple[_LaneQueue, _Gap] | None:
        """The gap whose ranges will be needed first."""
        looked = 0
        while looked < len(self._open) or (looked < 2 * self._max_tasks() and self._open_next()):
            item, looked = self._open[looked], looked + 1
            if isinstance(item, list) and (gaps := [(q, gap) for q in item if (gap := q.gap)]):
                return min(gaps, key=lambda found: found[1].head // found[0].group.turn)
        return None

    def _open_next(self) -> bool:
        """Fetch the plan's next group or position. Returns False if there is none for now."""
        item = next(self._plan, None) if self._lookahead.may_read(self._epoch) else None
        if isinstance(item, Group):
            queues = [_LaneQueue(item, n, lane, self._epoch) for n, lane in item.lanes.items()]
            for queue in queues:
                if (head := queue.first_from(item.starts[queue.number])) < sys.maxsize:
                    queue.entries.append(
                        _Gap(queue.first_from(head - head % self._reading.call_ranges))
                    )
            self._lanes = max(self._lanes, len(queues))
            self._open.append(queues)
        elif item is not None:
            self._open.append(item)
            self._epoch = item.epoch
        return item is not None

    def _submit(self, queue: _LaneQueue, gap: _Gap, limit: int, budget: int | None = None) -> bool:
        """Submit a task for the gap's first ranges, unless that would pass a given `budget`."""
        chunk_bytes, sizer = self._chunk_bytes(), self._sizer
        least, self._task_ranges = (
            min(chunk_bytes, self._budget_per_task()),
            sizer.ranges(chunk_bytes, min(sizer.chunk_bytes, self._budget_per_task(_FEW_WORKERS))),
        )
        reading, count = self._reading, self._task_ranges
        numbers = queue.lane.numbers(gap.head, count + reading.call_ranges - 1)
        stop = min(gap.stop, reading.call_end(numbers[:count][-1] + 1))
        numbers = numbers[: bisect_left(numbers, stop)]
        credit = max(sizer.credit(len(numbers), least), 2 * gap.needs)
        if budget is not None and self._held + credit > budget:
            return False
        if self._held + credit > self._reading.budget:
            # Take only what this turn uses up, so that one chunk at most is beyond the budget.
            numbers = numbers[: bisect_left(numbers, reading.call_end(limit))]
        request = Request(
            reading.task(queue.lane, numbers, queue.group.key, credit),
            gap.stream if gap.stream is not None else self._stream_for(queue),
            priority=Priority.SOON if gap.left_out else Priority.READ,
            expected_bytes=sizer.expected_bytes(len(numbers)),
        )
        announcement = None if budget is None or gap.left_out else self._announce(queue, request)
        self._job.submit(request)
        task = _Task(numbers, request, credit, announcement)
        queue.entries.insert(queue.entries.index(gap), task)
        if not numbers[0] and (stored_bytes := queue.lane.uncounted_bytes):
            queue.likely_covered = sizer.ends_within(stored_bytes, len(numbers))
        gap.head, gap.needs = queue.first_from(numbers[-1] + 1), 0
        if gap.head >= gap.stop:
            queue.entries.remove(gap)
            self._gaps -= gap.left_out
        self._pending[task] = queue
        self._held += credit
        self._task_count += 1
        return True

    def _announce(self, queue: _LaneQueue, request: Request) -> Request | None:
        """Announce a task if that helps, and bind it to the worker that gets the announcement."""
        task = request.task
        assert isinstance(task, Read)
        if task.late_start is None or not any(shard.remote for shard in task.shards.values()):
            return None
        if isinstance(task, ReadStream):
            if task.numbers[0]:  # an open stream downloads ahead by itself
                return None
        elif self._service.memory:
            request.stream = _ANNOUNCED_STREAMS + queue.submitted % self._service.workers
            queue.submitted += 1
        else:  # a service's workers differ in speed and load, so each task should take any
            return None
        announcement = Request(
            replace(task, announcement=True), request.stream, priority=Priority.SOON
        )
        self._job.submit(announcement)
        return announcement

    def _stream_for(self, queue: _LaneQueue) -> int | None:
        """With more workers than lanes, several take turns at a shard that can't seek.

        Each decompresses it, but parses only its own tasks. The high bits tell their streams apart.
        """
        if queue.lane.stream is None:
            return None
        readers = -(-self._service.workers // len(queue.group.lanes)) or 1
        queue.submitted += 1
        return queue.lane.stream + (((queue.submitted - 1) % readers) << 32)
