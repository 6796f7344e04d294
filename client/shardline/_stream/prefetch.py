"""Orders a plan's ranges as tasks, within a budget of bytes, and hands their rows on in plan order.

Each task holds credit for its chunk, and a worker sends no more than that. The task whose rows are
needed now is ordered whatever the budget, so the feed cannot lock up.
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
TOP_UPS_PER_ROUND = 16  # many tasks are ordered several at a time, which spares the broker


@dataclass
class Block:
    """Rows `start` to `stop` of a chunk. `rows` is None if the chunk has only holes."""

    header: ChunkHeader
    rows: Packed | None
    row_bytes: float
    start: int
    stop: int
    lane: tuple[int, int]
    numbers: Sequence[int]
    offsets: list[int]  # of the chunk's ranges

    def place(self) -> Place:
        entry = bisect_right(self.offsets, self.start) - 1
        return Place(*self.lane, self.numbers[entry], self.start - self.offsets[entry])

    def holes(self, count: int) -> list[tuple[int, Fault]]:
        """Those among the first rows, counted from `start`."""
        found = self.header.holes.items()
        return [(row - self.start, f) for row, f in found if 0 <= row - self.start < count]


@dataclass(eq=False)
class _Ticket:
    numbers: Sequence[int]
    request: Request
    held: int  # its credit, and then its chunk's size
    taken: int = 0  # ranges
    rows: Packed | None = None
    offsets: list[int] = field(default_factory=list)


@dataclass(eq=False)
class _Queue:
    """A lane's tasks. `next` is the first range not yet ordered, or None."""

    group: Group
    number: int
    lane: Lane
    next: int | None
    tickets: deque[_Ticket] = field(default_factory=deque)
    needs: int = 0  # the size of its next range, if that was too much for a task's credit
    ordered: int = 0

    def order_from(self, number: int) -> None:
        self.next = next(iter(self.lane.numbers(number, 1)), None)

    @property
    def head(self) -> int | None:
        """The first range not yet handed on."""
        return self.tickets[0].numbers[self.tickets[0].taken] if self.tickets else self.next


class Prefetcher:
    """Yields blocks, and passes on the positions by which `plan` marks the start of each epoch."""

    def __init__(
        self,
        service: Backend,
        job: JobHandle,
        plan: Iterator[Group | Position],
        budget: int,
        meter: LoaderStats,
    ) -> None:
        self._service, self._job, self._plan = service, job, plan
        self._budget, self._meter = budget, meter
        self._open: deque[list[_Queue] | Position] = deque()
        self._unseen: dict[_Ticket, _Queue] = {}
        self._tickets = self.held = 0
        self._lanes = 1
        self._sizer = TaskSizer()
        self._in_epoch = False  # a plan without positions is only a look at the first rows
        self._keys: DatasetKeys | None = None

    def close(self) -> None:
        for ticket in self._unseen:
            self._job.forget(ticket.request)
        self._unseen.clear()
        self._open.clear()

    def __iter__(self) -> Iterator[Block | Position]:
        while self._open or self._open_next():
            if isinstance(item := self._open[0], Position):
                self._in_epoch = True
                yield item
            else:
                yield from self._take_turns(item)
            self._open.popleft()

    def _take_turns(self, queues: list[_Queue]) -> Iterator[Block]:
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

    def _epoch_is_read(self, queues: list[_Queue]) -> bool:
        if any(queue.head is not None for queue in queues):
            return False
        return not (len(self._open) > 1 or self._open_next()) or isinstance(self._open[1], Position)

    def _take(self, queue: _Queue, limit: int) -> Block | None:
        """The lane's next ranges below `limit`, or None if its task turns out to have none."""
        if not queue.tickets:
            self._order(queue, limit, forced=True)
        ticket = queue.tickets[0]
        if not ticket.taken:
            self._await(ticket)
            if not queue.tickets or queue.tickets[0] is not ticket:
                return None
        assert ticket.request.answer is not None
        header = ticket.request.answer[0]
        assert isinstance(header, ChunkHeader)
        first, ticket.taken = ticket.taken, bisect_left(ticket.numbers, limit)
        self._meter.filtered += sum(header.filtered[first : ticket.taken])
        # Not as answers come, since some of those are given up and read again.
        if self._in_epoch and not first and header.key_report:
            self._keys = self._meter.keys.observe(header.key_report)
        if ticket.taken == len(ticket.numbers):
            self._release(queue.tickets.popleft())
        offsets, lane = ticket.offsets, (queue.group.number, queue.number)
        row_bytes = ticket.held / max(1, offsets[-1])
        start, stop = offsets[first], offsets[ticket.taken]
        return Block(header, ticket.rows, row_bytes, start, stop, lane, ticket.numbers, offsets)

    def _await(self, ticket: _Ticket) -> None:
        self._review()
        self._top_up()
        began = perf_counter()
        self._job.exchange(ticket.request if ticket.request.answer is None else None)
        self._meter.starved += perf_counter() - began
        header, frames = self._job.result(ticket.request, ChunkHeader)
        self._review()
        ticket.offsets = [0, *accumulate(header.rows)]
        if header.layout is not None:
            ticket.rows = Packed.received(header.layout, ticket.offsets[-1], frames)
        frames.clear()

    def _review(self) -> None:
        """Learn from the answers that have come: sizes, streams' ends, and ranges left undone."""
        for ticket, queue in list(self._unseen.items()):
            if ticket.request.answer is None or ticket not in self._unseen:
                continue
            del self._unseen[ticket]
            header, frames = ticket.request.answer
            if not isinstance(header, ChunkHeader):
                self._rewind(queue, ticket, None)  # raised when its turn comes
                continue
            size = sum(map(len, frames))
            self.held += size - ticket.held
            ticket.held = size
            self._sizer.observe(header, size)
            self._meter.observe(header)
            self._meter.workers = self._service.workers
            if header.ended or len(header.rows) < len(ticket.numbers):
                self._rewind(
                    queue, ticket, None if header.ended else ticket.numbers[len(header.rows)]
                )
                queue.needs = header.needs
                ticket.numbers = ticket.numbers[: len(header.rows)]
                if not ticket.numbers:
                    self._release(queue.tickets.pop())

    def _rewind(self, queue: _Queue, last: _Ticket, number: int | None) -> None:
        """Give up the lane's later tasks, so that its ranges are again ordered in sequence."""
        while queue.tickets[-1] is not last:
            ticket = queue.tickets.pop()
            self._job.forget(ticket.request)
            self._unseen.pop(ticket, None)
            self._release(ticket)
        queue.next = number

    def _release(self, ticket: _Ticket) -> None:
        self.held -= ticket.held
        self._tickets -= 1

    def _most_tickets(self, workers: int = sys.maxsize) -> int:
        workers = min(workers, self._service.workers)
        return TASKS_PER_WORKER * workers + _TASKS_PER_LANE * (self._lanes - 1)

    def _top_up(self) -> None:
        most = self._most_tickets()
        if self._tickets > most - most // TOP_UPS_PER_ROUND:
            return
        while self._service.workers and self._tickets < self._most_tickets():
            queue = self._earliest()
            if queue is None or not self._order(queue, sys.maxsize, forced=False):
                return

    def _earliest(self) -> _Queue | None:
        """The lane whose next task will be needed first."""
        looked = 0
        while looked < len(self._open) or (looked < 2 * self._most_tickets() and self._open_next()):
            item, looked = self._open[looked], looked + 1
            if isinstance(item, list) and (queues := [q for q in item if q.next is not None]):
                return min(queues, key=lambda queue: (queue.next or 0) // queue.group.turn)
        return None

    def _open_next(self) -> bool:
        item = next(self._plan, None)
        if isinstance(item, Group):
            queues = [_Queue(item, number, lane, None) for number, lane in item.lanes.items()]
            for queue in queues:
                queue.order_from(item.starts[queue.number])
            self._lanes = max(self._lanes, len(queues))
            self._open.append(queues)
        elif item is not None:
            self._open.append(item)
        return item is not None

    def _order(self, queue: _Queue, limit: int, forced: bool) -> bool:
        assert queue.next is not None
        chunk_bytes = self._sizer.chunk_bytes // (1 if self._lanes == 1 else 4)
        # With many workers, large rows make fewer tasks rather than smaller ones, which cost more.
        chunk_bytes = min(chunk_bytes, self._budget // (2 * self._most_tickets(_FEW_WORKERS) + 2))
        least = min(chunk_bytes, self._budget // (2 * self._most_tickets() + 2))
        numbers = queue.lane.numbers(queue.next, self._sizer.ranges(chunk_bytes))
        credit = max(self._sizer.credit(len(numbers), least), 2 * queue.needs)
        if self.held + credit > self._budget:
            if not forced:
                return False
            # Take only what this turn uses up, so that one chunk at most is beyond the budget.
            numbers = numbers[: bisect_left(numbers, limit)]
        request = Request(queue.lane.task(numbers, queue.group.key, credit), queue.lane.stream)
        if request.stream is not None:
            # With more workers than lanes, several each inflate a stream and share its other work.
            readers = -(-self._service.workers // len(queue.group.lanes)) or 1
            request.stream += (queue.ordered % readers) << 32
        self._job.ask(request)
        ticket = _Ticket(numbers, request, credit)
        queue.tickets.append(ticket)
        queue.order_from(numbers[-1] + 1)
        queue.needs, queue.ordered = 0, queue.ordered + 1
        self._unseen[ticket] = queue
        self.held += credit
        self._tickets += 1
        return True
