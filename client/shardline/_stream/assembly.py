"""Has planned batches assembled, on the workers or in the trainer, and makes their dicts.

Both places run the same function. The trainer does it where that costs less than one more task:
with one or two workers, or when the rows would have to cross the network again.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any

from shardline_loader.data import Batches, decode_batches, private_bytes
from shardline_loader.errors import Error
from shardline_loader.memory import too_much_is_lent
from shardline_loader.plan import Purpose, derive
from shardline_loader.tasks import Assemble, Assembled, BatchSpec
from shardline_workers.tasks import assemble

from .._service import Priority, Request
from .._stats import LoaderStats
from .background import Background
from .batch_plan import BatchPlan
from .stream import Batching, DatasetStream

MIN_ASSEMBLING_WORKERS = 3  # with fewer, the trainer has time to assemble
_TASK_BYTES = 64 * 2**20  # each task costs the trainer about a millisecond, so they are large
# The trainer plans less at once, and assembles that in parts, which stay in its cache.
_OWN_BYTES, _PART_BYTES = 16 * 2**20, 2 * 2**20
_MOST_BATCHES = 256
_TRANSFORM_SECONDS = 0.1  # for one task, so that a slow batch_transform spreads over the workers
# An assemble task can't overtake the tasks that a worker already has. If those are this slow, the
# trainer has time to assemble for itself.
PATIENCE_SECONDS = 0.25


@dataclass(slots=True)
class Assembly:
    """A plan in progress: as a worker's `request`, in a thread as `future`, or as `parts`.

    `parts` assembles a few batches each time that the trainer needs more.
    """

    plan: BatchPlan
    spec: BatchSpec
    request: Request | None = None
    future: Future[list[Batches]] | None = None
    parts: Iterator[Batches] | None = None
    taken: int = 0  # batches
    failure: Error | None = None  # of the batch after those

    @property
    def done(self) -> bool:
        """Whether taking its batches would neither wait nor assemble."""
        if self.request:
            return self.request.answer is not None
        return self.future.done() if self.future else not self.plan.sizes


class Assembler:
    """Starts and finishes assemblies, and picks their size. `widen` is a BatchSpec's."""

    def __init__(
        self,
        streams: Sequence[DatasetStream],
        batching: Batching,
        rank: int,
        widen: bool,
        stats: LoaderStats,
    ) -> None:
        catalog = streams[0].catalog
        self._streams, self._batching, self._rank = streams, batching, rank
        self._service, self._job, self._stats = catalog.service(), catalog.job(), stats
        self.transforms = catalog.pipeline.batch_transform is not None
        self._widen = widen or self.transforms
        many = self._service.workers >= MIN_ASSEMBLING_WORKERS or any(each.late for each in streams)
        self.on_workers = self.transforms or (self._service.memory is not None and many)
        self.batch_bytes = self._batch_seconds = 0.0  # as recently seen
        _keep_freed_pages()

    def most_tasks(self) -> int:
        """How many assemble tasks keep the workers busy. Reading takes most of their time."""
        return 2 + self._service.workers // (1 if self.transforms else 2)

    def most_batches(self) -> int:
        """How many batches the next plan may have."""
        if not self.batch_bytes or (self.transforms and not self._service.workers):
            return 1
        room = self._batching.options.prefetch_bytes / self.most_tasks()
        most = min(_TASK_BYTES if self.on_workers else _OWN_BYTES, room) / self.batch_bytes
        if self._batch_seconds:
            most = min(most, _TRANSFORM_SECONDS / self._batch_seconds)
        return max(1, min(int(most), _MOST_BATCHES))

    def start(self, plan: BatchPlan) -> Assembly:
        """Submits the task, if the workers assemble."""
        spec = BatchSpec(
            plan.sizes,
            plan.real if self._batching.last == "pad" else None,
            None if plan.sources is None else plan.sources.tobytes(),
            self._keys(plan) if self.transforms else None,
            self._widen,
        )
        if not (self.on_workers and plan.sizes):
            return Assembly(plan, spec)
        least = len(plan.refs) * max(stream.row_bytes for stream in self._streams)
        request = Request(
            Assemble(self._service.input_rows(plan.refs), spec),
            priority=Priority.ASSEMBLE,
            expected_bytes=max(least, int(self.batch_bytes * len(plan.sizes))),
        )
        self._job.submit(request)
        return Assembly(plan, spec, request)

    def _keys(self, plan: BatchPlan) -> list[int]:
        seed, batches = self._batching.seed, range(len(plan.sizes))
        return [derive(seed, Purpose.BATCH, self._rank, *plan.before(batch)) for batch in batches]

    def run_in(self, thread: Background, assembly: Assembly) -> None:
        """Assemble during the training step, unless that has begun or is left to a worker."""
        if not (assembly.request or assembly.future or assembly.done):
            assembly.future = thread.submit(partial(self._assemble, assembly, None))

    def withdraw(self, assembly: Assembly) -> None:
        """Cancel its task, if it has one. The trainer can still assemble it."""
        if assembly.request:
            self._job.cancel(assembly.request)
            assembly.request = None

    def take(self, assembly: Assembly) -> list[dict[str, Any]]:
        """Its next batches. A request must have been answered; other work is done or awaited."""
        copy = False
        if assembly.request:
            results, copy = self._received(assembly, assembly.request)
        elif assembly.future:
            results = assembly.future.result()
        else:
            results = self._assemble(assembly, 1)
        batches = [batch for each in results for batch in each.split(copy)]
        if results and not assembly.taken:
            size = _bytes_per_batch(results[0], assembly.plan)
            self.batch_bytes = max(size, 0.7 * self.batch_bytes + 0.3 * size, 1)
        assembly.taken += len(batches)
        return batches

    def _assemble(self, assembly: Assembly, parts: int | None) -> list[Batches]:
        began = perf_counter()
        if assembly.parts is None:
            at_once = max(1, int(_PART_BYTES / (self.batch_bytes or _PART_BYTES)))
            assembly.parts = assemble(assembly.plan.refs, assembly.spec, at_once)
        results = list(islice(assembly.parts, parts))
        self._stats.assembling += perf_counter() - began
        return results

    def _received(self, assembly: Assembly, request: Request) -> tuple[list[Batches], bool]:
        """A worker's result, and whether its batches should be copied out of shared memory."""
        header, arrays = request.result(Assembled)
        self._stats.observe(header.seconds)
        assembly.failure = header.fault.error() if header.fault else None
        if self.transforms:
            self._batch_seconds = sum(header.seconds.values()) / len(assembly.plan.sizes)
        memory = self._service.memory
        copy = memory is not None and too_much_is_lent()
        if memory and not copy:
            memory.lend(arrays)
        return decode_batches(header.batches, arrays), copy


def _bytes_per_batch(batches: Batches, plan: BatchPlan) -> float:
    """Objects are taken to be as large as the rows in their chunks."""
    arrays = [series.flat for series in batches.series()]
    size = sum(array.nbytes for array in arrays) / batches.count
    if any(array.dtype.hasobject for array in arrays):
        size += plan.sizes[0] * max(
            len(each.data) // each.count for each in plan.refs.chunks.values()
        )
    return size


def _keep_freed_pages() -> None:
    """Allocate and free a large array, which raises glibc's thresholds for doing that by mmap.

    Until then it returns each batch's pages to the system, and faults them in again for the next.
    """
    private_bytes(_OWN_BYTES)
