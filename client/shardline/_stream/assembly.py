"""Has planned batches assembled, on the workers or in the trainer, and makes their dicts.

Both places run the same function. The trainer does it where that costs less than one more task:
with one or two workers, or when the rows would have to cross the network again.
"""

from collections.abc import Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from shardline_loader.data import Batches, decode_batches
from shardline_loader.memory import too_much_is_lent
from shardline_loader.plan import Purpose, derive
from shardline_loader.tasks import Assemble, Assembled, BatchSpec
from shardline_workers.tasks import assemble

from .._service import Priority, Request
from .._stats import LoaderStats
from .plans import BatchPlan
from .stream import Batching, DatasetStream

WORKERS_WORTH_ASKING = 3
# A task must be large to be worth its messages. The trainer's own results should stay in its cache.
_TASK_BYTES, _OWN_BYTES = 16 * 2**20, 2**20
_MOST_BATCHES = 256
_TRANSFORM_SECONDS = 0.1  # for one task, so that a slow batch_transform spreads over the workers
# An assemble task can't overtake the tasks that a worker already has. If those are this slow, the
# trainer has time to assemble for itself.
PATIENCE_SECONDS = 0.25


@dataclass(slots=True)
class Assembly:
    """A plan in progress: as a worker's `request`, in a thread as `future`, or not yet begun."""

    plan: BatchPlan
    spec: BatchSpec
    request: Request | None = None
    future: Future[list[Batches]] | None = None

    @property
    def done(self) -> bool:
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
        many = self._service.workers >= WORKERS_WORTH_ASKING or any(each.late for each in streams)
        self._shared = self._service.memory is not None
        self.on_workers = self.transforms or (self._shared and many)
        self.batch_bytes = self._batch_seconds = 0.0  # as recently seen

    def most_batches(self) -> int:
        """How many batches the next plan may have."""
        if not self.batch_bytes or (self.transforms and not self._service.workers):
            return 1
        most = (_TASK_BYTES if self.on_workers and self._shared else _OWN_BYTES) / self.batch_bytes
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

    def run_in(self, thread: Executor, assembly: Assembly) -> None:
        """Assemble during the training step, unless that has begun or is left to a worker."""
        if not (assembly.request or assembly.future or assembly.done):
            assembly.future = thread.submit(self._assemble, assembly.plan, assembly.spec)

    def cancel(self, assembly: Assembly) -> None:
        """Withdraw it from the workers. It can still be finished, in the trainer."""
        if assembly.request:
            self._job.cancel(assembly.request)
            assembly.request = None

    def finish(self, assembly: Assembly) -> list[dict[str, Any]]:
        """The batches. A request must have been answered; other work is done or waited for here."""
        count, copy = len(assembly.plan.sizes), False
        if not count:
            return []
        if assembly.request:
            results, copy = self._received(assembly.request, count)
        elif assembly.future:
            results = assembly.future.result()
        else:
            results = self._assemble(assembly.plan, assembly.spec)
        size = sum(series.flat.nbytes for each in results for series in each.series())
        if any(series.flat.dtype.hasobject for series in results[0].series()):
            size += _stored_bytes(assembly.plan)
        self.batch_bytes = max(size / count, 0.7 * self.batch_bytes + 0.3 * size / count, 1)
        return [batch for each in results for batch in each.split(copy)]

    def _assemble(self, plan: BatchPlan, spec: BatchSpec) -> list[Batches]:
        began = perf_counter()
        results = assemble(plan.refs, spec)
        self._stats.assembling += perf_counter() - began
        return results

    def _received(self, request: Request, count: int) -> tuple[list[Batches], bool]:
        """A worker's result, and whether its batches should be copied out of shared memory."""
        header, arrays = request.result(Assembled)
        self._stats.observe(header.seconds)
        if self.transforms:
            self._batch_seconds = sum(header.seconds.values()) / count
        memory = self._service.memory
        copy = memory is not None and too_much_is_lent()
        if memory and not copy:
            memory.lend(arrays)
        return decode_batches(header.batches, arrays), copy


def _stored_bytes(plan: BatchPlan) -> int:
    """About what the plan's rows take in their chunks, which stands in for the size of objects."""
    chunks = plan.refs.chunks.values()
    return len(plan.refs) * max(len(chunk.data) // chunk.count for chunk in chunks)
