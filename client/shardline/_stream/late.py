"""Has the workers run the late stages, such as decoding, on the rows that leave the shuffle buffer.

Each task takes a short run of rows, and its result replaces them in the same order. A row that
fails becomes a *hole*, as a bad record does before the shuffle.
"""

from collections import deque
from dataclasses import dataclass

from shardline_loader.data import Refs
from shardline_loader.errors import Error
from shardline_loader.shards import Shard
from shardline_loader.tasks import ChunkHeader, RunLate
from shardline_workers.pipeline import handover

from .._service import Backend, JobHandle, Priority, Request
from .._stats import LoaderStats
from .chunks import ChunkOpener, HoleCounter
from .prefetch import Reading
from .runs import RowQueue, Run, Waiting, locate
from .shuffle import ShuffleBuffer
from .task_size import TaskSizer

_TASKS_PER_WORKER = 3
# A task's result is small enough that all workers share the rows of one batch, within these limits.
_CHUNK_BYTES = 4 * 2**20, 12 * 2**20


@dataclass(slots=True)
class _Task:
    run: Run
    request: Request | None  # None if the run has only holes
    inputs: Refs | None = None  # keeps the shared memory that the task reads from being reused


class LateStages:
    """A source of finished rows, for a RowQueue. `reading` says how far to work ahead."""

    def __init__(
        self,
        buffer: ShuffleBuffer,
        service: Backend,
        job: JobHandle,
        shards: list[Shard],
        reading: Reading,
        skip_errors: int,
        stats: LoaderStats,
    ) -> None:
        self._buffer, self._input = buffer, RowQueue(buffer.take)
        self._service, self._job, self._shards = service, job, shards
        self._reading, self._stats = reading, stats
        self._tasks: deque[_Task | None] = deque()  # None marks the end of an epoch
        self._rows = 0  # in those tasks
        self._sizer, self._opener, self._holes = (
            TaskSizer(),
            ChunkOpener(),
            HoleCounter(skip_errors),
        )
        self._failure: Error | None = None

    def close(self) -> None:
        """Cancel the pending tasks."""
        for task in self._tasks:
            if task and task.request:
                self._job.cancel(task.request)
        self._tasks.clear()

    def take(self, _: int) -> Run | Waiting | None:
        """The next task's rows."""
        if self._failure:
            raise self._failure
        if not self._tasks:
            self.top_up()
        if not self._tasks:
            return self._input.waiting()
        if (task := self._tasks[0]) and task.request and task.request.answer is None:
            return Waiting(task.request)
        self._tasks.popleft()
        return self._counted(self._finished(task)) if task else None

    def top_up(self) -> None:
        """Submit tasks for the rows that the buffer can emit, within the limits."""
        while not self._tasks or self._has_room():
            rows, queue = self._sizer.ranges(self._chunk_bytes()), self._input
            count = queue.fill(rows)
            if count >= rows or (count and (queue.ended or queue.failure or not self._tasks)):
                self._tasks.append(self._submit(queue.pop(min(count, rows))))
            elif queue.ended:
                self._tasks.append(None)
                queue.ended = False
            else:
                return

    def _chunk_bytes(self) -> int:
        (least, most), workers = _CHUNK_BYTES, max(1, self._service.workers)
        share = self._sizer.expected_bytes(self._reading.batch_rows) // (4 * workers)
        return min(max(least, share), most, self._reading.budget // 4)

    def _has_room(self) -> bool:
        most, size = (
            _TASKS_PER_WORKER * self._service.workers,
            self._sizer.expected_bytes(self._rows),
        )
        if len(self._tasks) < most and size < self._reading.budget:
            return True
        return len(self._tasks) < 8 * most and bool(size) and self._rows < self._reading.batch_rows

    def _submit(self, run: Run) -> _Task:
        self._rows += len(run)
        if not len(refs := run.refs.without_holes()):
            return _Task(run, None)
        refs = Refs(refs.index, refs.used_chunks())
        shards = {number: self._shards[number] for number in handover.shards_of(refs)}
        assert self._reading.late_start is not None
        rows, containers = self._service.input_rows(refs), self._buffer.containers
        request = Request(
            RunLate(rows, self._reading.late_start, containers, shards),
            priority=Priority.SOON,
            expected_bytes=self._sizer.expected_bytes(len(refs)),
        )
        self._job.submit(request)
        return _Task(run, request, refs)

    def _finished(self, task: _Task) -> Run:
        """The task's run, with the results in the place of its rows."""
        run = task.run
        self._rows -= len(run)
        if task.request is None:
            return Run(Refs(run.refs.index, {}, run.refs.faults), run.spans)  # no unfinished chunk
        header, arrays = task.request.result(ChunkHeader)
        self._sizer.observe(header, sum(map(len, arrays)))
        self._stats.observe(header.seconds)
        results = self._opener.refs(header, arrays)
        (places,) = (run.refs.index >= 0).nonzero()
        if len(results) < len(places):  # the rest would have passed the worker's memory limit
            run, rest = run.split(int(places[len(results)]))
            self._tasks.appendleft(self._submit(rest))
        if len(results) < len(run):
            index = run.refs.index.copy()
            index[places[: len(results)]] = results.index
            results = Refs(index, results.chunks, results.faults | run.refs.faults)
        return Run(results, run.spans)

    def _counted(self, run: Run) -> Run:
        """The rows before the hole that is one too many, if there is one."""
        for place, fault in run.refs.holes():
            if error := self._holes.count(locate(run.spans, place)[0].start.epoch, fault):
                if not place:
                    raise error
                self._failure = error
                return run.split(place)[0]
        return run
