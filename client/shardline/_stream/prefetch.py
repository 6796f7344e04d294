"""Submits read tasks, limits the bytes in flight, and yields the results in plan order.

The plan gives groups of *lanes*: sequences of ranges (runs of consecutive records), which are read
interleaved. A task reads consecutive ranges of one lane, and its result is a *chunk* of rows.

Each task reserves *credit* from a budget of bytes, and the worker sends no more than that. The task
whose rows are needed next is submitted even if the budget is used up, so there is no deadlock.
"""

import sys
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from time import perf_counter

from shardline_loader.data import Packed
from shardline_loader.errors import Fault
from shardline_loader.plan import Group, Lane, Place, Position
from shardline_loader.tasks import ChunkHeader

from .._key_counts import DatasetKeys
from .._service import Backend, JobHandle, Request
from .._stats import LoaderStats
from .task_size import TaskSizer

TASKS_PER_WORKER = 4
_TASKS_PER_LANE = 2
_FEW_WORKERS = 4
TOP_UP_DIVISOR = 16  # submit more once 1/16 of the task slots are free, so several go at once


@dataclass
class Block:
    """Rows `start` to `stop` of a chunk. `rows` is None if all the chunk's records were bad."""

    header: ChunkHeader
    rows: Packed | None
    row_bytes: float
    start: int
    stop: int
    lane: tuple[int, int]  # the numbers of its group and lane
    numbers: Sequence[int]  # of the chunk's ranges
    offsets: list[int]  # the first row of each of those ranges, and then the total

    def place(self) -> Place:
        """Where the block's first row is in the plan."""
        entry = bisect_right(self.offsets, self.start) - 1
        return Place(*self.lane, self.numbers[entry], self.start - self.offsets[entry])

    def holes(self, count: int) -> list[tuple[int, Fault]]:
        """The bad records among the block's first `count` rows, numbered from `start`."""
        found = self.header.holes.items()
        return [(row - self.start, f) for row, f in found if 0 <= row - self.start < count]


@dataclass(eq=False)
class _Task:
    """A submitted task whose rows have not all been yielded."""

    numbers: Sequence[int]
    request: Request
    held: int  # bytes of the budget: its credit at first, and then its chunk's actual size
    taken: int = 0  # how many of its ranges have been yielded
    rows: Packed | None = None
    offsets: list[int] = field(default_factory=list)


@dataclass(eq=False)
class _LaneQueue:
    """A lane's submitted tasks. `next` is the first range not yet submitted, or None."""

    group: Group
    number: int
    lane: Lane
    next: int | None
    tasks: deque[_Task] = field(default_factory=deque)
    needs: int = 0  # the size of its next range, if that was too much for a task's credit
    submitted: int = 0

    def seek(self, number: int) -> None:
        self.next = next(iter(self.lane.numbers(number, 1)), None)

    @property
    def head(self) -> int | None:
        """The first range not yet yielded."""
        return self.tasks[0].numbers[self.tasks[0].taken] if self.tasks else self.next


class Prefetcher:
    """Yields Blocks in plan order. Positions in `plan`, which start epochs, are passed through."""

    def __init__(
        self,
        service: Backend,
        job: JobHandle,
        plan: Iterator[Group | Position],
        budget: int,
        stats: LoaderStats,
    ) -> None:
        self._service, self._job, self._plan = service, job, plan
        self._budget, self._stats = budget, stats
        self._open: deque[list[_LaneQueue] | Position] = deque()
        self._pending: dict[_Task, _LaneQueue] = {}
        self._task_count = self.held = 0
        self._lanes = 1
        self._sizer = TaskSizer()
        self._in_epoch = False  # stays False for a plan without positions, which only samples rows
        self._keys: DatasetKeys | None = None

    def close(self) -> None:
        """Cancel the pending tasks."""
        for task in self._pending:
            self._job.cancel(task.request)
        self._pending.clear()
        self._open.clear()

    def __iter__(self) -> Iterator[Block | Position]:
        while self._open or self._open_next():
            if isinstance(item := self._open[0], Position):
                self._in_epoch = True
                yield item
            else:
                yield from self._interleave(item)
            self._open.popleft()

    def _interleave(self, queues: list[_LaneQueue]) -> Iterator[Block]:
        """Yield a group's blocks. Lanes take turns, each covering `group.turn` range numbers."""
        while heads := [head for queue in queues if (head := queue.head) is not None]:
            turn = queues[0].group.turn
            limit = (min(heads) // turn + 1) * turn if len(heads) > 1 else sys.maxsize
            for queue in queues:
                while (head := queue.head) is not None and head < limit:
                    block = self._take(queue, limit)
                    # Before the last block is yielded, since the caller may never ask for more.
                    if self._keys and self._keys.unwarned and self._epoch_is_read(queues):
                        self._keys.warn_of_absent()
                    if block:
                        yield block

    def _epoch_is_read(self, queues: list[_LaneQueue]) -> bool:
        if any(queue.head is not None for queue in queues):
            return False
        return not (len(self._open) > 1 or self._open_next()) or isinstance(self._open[1], Position)

    def _take(self, queue: _LaneQueue, limit: int) -> Block | None:
        """The lane's next ranges below `limit`, or None if its task turns out to have none."""
        if not queue.tasks:
            self._submit(queue, limit, forced=True)
        task = queue.tasks[0]
        if not task.taken:
            self._await(task)
            if not queue.tasks or queue.tasks[0] is not task:
                return None
        assert task.request.answer is not None
        header = task.request.answer[0]
        assert isinstance(header, ChunkHeader)
        first, task.taken = task.taken, bisect_left(task.numbers, limit)
        self._stats.filtered += sum(header.filtered[first : task.taken])
        # Counted here and not on arrival, since some results are discarded and read again.
        if self._in_epoch and not first and header.key_report:
            self._keys = self._stats.keys.observe(header.key_report)
        if task.taken == len(task.numbers):
            self._release(queue.tasks.popleft())
        offsets, lane = task.offsets, (queue.group.number, queue.number)
        row_bytes = task.held / max(1, offsets[-1])
        start, stop = offsets[first], offsets[task.taken]
        return Block(header, task.rows, row_bytes, start, stop, lane, task.numbers, offsets)

    def _await(self, task: _Task) -> None:
        self._process_results()
        self._top_up()
        began = perf_counter()
        self._job.exchange(task.request if task.request.answer is None else None)
        self._stats.starved += perf_counter() - began
        header, frames = self._job.result(task.request, ChunkHeader)
        self._process_results()
        task.offsets = [0, *accumulate(header.rows)]
        if header.layout is not None:
            task.rows = Packed.received(header.layout, task.offsets[-1], frames)
        frames.clear()

    def _process_results(self) -> None:
        """Account for new results: their sizes, ends of shards, and ranges that did not fit."""
        for task, queue in list(self._pending.items()):
            if task.request.answer is None or task not in self._pending:
                continue
            del self._pending[task]
            header, frames = task.request.answer
            if not isinstance(header, ChunkHeader):
                self._rewind(queue, task, None)  # an error, raised when its rows are needed
                continue
            size = sum(map(len, frames))
            self.held += size - task.held
            task.held = size
            self._sizer.observe(header, size)
            self._stats.observe(header)
            self._stats.workers = self._service.workers
            if header.ended or len(header.rows) < len(task.numbers):
                self._rewind(queue, task, None if header.ended else task.numbers[len(header.rows)])
                queue.needs = header.needs
                task.numbers = task.numbers[: len(header.rows)]
                if not task.numbers:
                    self._release(queue.tasks.pop())

    def _rewind(self, queue: _LaneQueue, last: _Task, number: int | None) -> None:
        """Cancel the lane's tasks after `last`, and submit again from range `number`, if any."""
        while queue.tasks[-1] is not last:
            task = queue.tasks.pop()
            self._job.cancel(task.request)
            self._pending.pop(task, None)
            self._release(task)
        queue.next = number

    def _release(self, task: _Task) -> None:
        self.held -= task.held
        self._task_count -= 1

    def _max_tasks(self, workers: int = sys.maxsize) -> int:
        workers = min(workers, self._service.workers)
        return TASKS_PER_WORKER * workers + _TASKS_PER_LANE * (self._lanes - 1)

    def _top_up(self) -> None:
        """Submit tasks until the limit on their number, or the budget, is reached."""
        most = self._max_tasks()
        if self._task_count > most - most // TOP_UP_DIVISOR:
            return
        while self._service.workers and self._task_count < self._max_tasks():
            queue = self._earliest()
            if queue is None or not self._submit(queue, sys.maxsize, forced=False):
                return

    def _earliest(self) -> _LaneQueue | None:
        """The lane whose next task will be needed first."""
        looked = 0
        while looked < len(self._open) or (looked < 2 * self._max_tasks() and self._open_next()):
            item, looked = self._open[looked], looked + 1
            if isinstance(item, list) and (queues := [q for q in item if q.next is not None]):
                return min(queues, key=lambda queue: (queue.next or 0) // queue.group.turn)
        return None

    def _open_next(self) -> bool:
        """Fetch the plan's next group or position. Returns False at the plan's end."""
        item = next(self._plan, None)
        if isinstance(item, Group):
            queues = [_LaneQueue(item, number, lane, None) for number, lane in item.lanes.items()]
            for queue in queues:
                queue.seek(item.starts[queue.number])
            self._lanes = max(self._lanes, len(queues))
            self._open.append(queues)
        elif item is not None:
            self._open.append(item)
        return item is not None

    def _submit(self, queue: _LaneQueue, limit: int, forced: bool) -> bool:
        """Submit the lane's next task. Returns False if it is over budget and not `forced`."""
        assert queue.next is not None
        chunk_bytes = self._sizer.chunk_bytes // (1 if self._lanes == 1 else 4)
        # Small tasks are inefficient, so if the budget is tight, submit fewer, not smaller, ones.
        chunk_bytes = min(chunk_bytes, self._budget // (2 * self._max_tasks(_FEW_WORKERS) + 2))
        least = min(chunk_bytes, self._budget // (2 * self._max_tasks() + 2))
        numbers = queue.lane.numbers(queue.next, self._sizer.ranges(chunk_bytes))
        credit = max(self._sizer.credit(len(numbers), least), 2 * queue.needs)
        if self.held + credit > self._budget:
            if not forced:
                return False
            # Take only what this turn uses up, so that one chunk at most is beyond the budget.
            numbers = numbers[: bisect_left(numbers, limit)]
        request = Request(queue.lane.task(numbers, queue.group.key, credit), queue.lane.stream)
        if request.stream is not None:
            # With more workers than lanes, several take turns at a shard. Each decompresses it,
            # but parses only its own tasks. The high bits give each one its own stream number.
            readers = -(-self._service.workers // len(queue.group.lanes)) or 1
            request.stream += (queue.submitted % readers) << 32
        self._job.submit(request)
        task = _Task(numbers, request, credit)
        queue.tasks.append(task)
        queue.seek(numbers[-1] + 1)
        queue.needs, queue.submitted = 0, queue.submitted + 1
        self._pending[task] = queue
        self.held += credit
        self._task_count += 1
        return True
