"""The worker's side of the protocol: runs each leased task, and sends the result to its client.

A lease is a task that the broker has handed to this worker. The task's job (a dataset with its
transforms) is unpickled once and cached. Sockets and clock are behind `Link`, so that tests can
simulate them.
"""

import logging
import os
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from shardline_loader import tasks
from shardline_loader.errors import Fault, ServiceError, printable
from shardline_loader.memory import Mapping, Output
from shardline_loader.process import label
from shardline_loader.protocol import Forget, JobSpecPieces, Lease, Message, Ready, Relay, Reply
from shardline_loader.tasks import (
    VERSIONS,
    Answer,
    Failed,
    Header,
    IndexProgress,
    Read,
    Task,
    Versions,
)

from ..crash_marker import CrashMarker
from ..pipeline import pickling
from ..sources import Workspace
from ..tasks import WorkerJob, prefetch_task, run_task

IDLE_SECONDS = 0.5
_PROGRESS_SECONDS = 0.2

_NOT_RUN = "could not run a task. Use workers=0 to debug it in the trainer's process."
_NOT_LOADED = "could not load the dataset and its transforms. Correct them, or use workers=0."

_log = logging.getLogger("shardline")


class Link(ABC):
    """A worker's sockets and clock."""

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def to_broker(self, message: Message, frames: Sequence[Any] = ()) -> None: ...

    @abstractmethod
    def to_client(self, client: bytes, reply: Reply, frames: Sequence[Any]) -> bool:
        """Sends a result directly. Returns False if that client is not connected."""

    def watching(self, on_lease: Callable[[Lease], None]) -> AbstractContextManager[None]:
        """Returns a context during which another thread may pass the next lease to `on_lease`.

        The caller must not use the link inside that context.
        """
        return nullcontext()


@dataclass
class _CachedJob:
    job_spec: JobSpecPieces  # emptied once the job is loaded
    job: WorkerJob | None = None
    failed: bool = False  # only its first failure is logged


class Runner:
    """Runs leases one at a time, and tells the broker when it is ready for more.

    `root` is a remote worker's data root, from which relative shard paths start. `memory` is a
    local worker's shared memory. `spare` and `data_cache` are as in WorkerConfig.
    """

    def __init__(
        self,
        link: Link,
        host: str,
        endpoint: str,
        marker: CrashMarker,
        root: bytes | None = None,
        memory: Mapping | None = None,
        *,
        spare: bool = False,
        data_cache: tuple[bytes, int] | None = None,
    ) -> None:
        self._spare, self._data_cache = spare, data_cache
        self._link, self._host, self._endpoint = link, host, endpoint
        self._marker, self._root, self._memory = marker, root, memory
        self._jobs: dict[str, _CachedJob] = {}

    def handle(self, message: Lease | Forget | None) -> None:
        """Handles one message. Pass None at start-up, and after IDLE_SECONDS without a message."""
        if isinstance(message, Forget):
            for name in message.jobs:
                self._jobs.pop(name, None)
            return
        if message is not None:
            self._run(message)
        finished = None if message is None else message.lease
        jobs = list(self._jobs)
        self._link.to_broker(Ready(self._host, self._endpoint, jobs, finished, self._spare))

    def _run(self, lease: Lease) -> None:
        if lease.job not in self._jobs and lease.job_spec is not None:
            self._jobs[lease.job] = _CachedJob(lease.job_spec)
        if (cached := self._jobs.get(lease.job)) is None:
            return  # the next Ready shows the broker that the job spec is missing
        self._marker.at_lease(lease.lease)
        with self._memory.writing(lease.into) if self._memory else nullcontext(Output()) as output:
            answer = self._answer(lease, cached, output)
        self._marker.at_lease(-1)
        if self._root and isinstance(answer[0], Failed) and not cached.failed:
            cached.failed = True
            headline = answer[0].fault.message.partition("\n")[0]
            _log.warning("a task of job %s has failed: %s", printable(lease.job), headline)
        self._send(lease, answer[0], *output.for_reply(answer[1]))

    def _answer(self, lease: Lease, cached: _CachedJob, output: Output) -> Answer:
        try:
            if self._root:
                os.chdir(self._root)  # a transform may have changed folder, or it was remounted
            cached.job = cached.job or self._load(cached.job_spec)
            cached.job_spec.clear()
            task = tasks.decode_task(lease.body)
            with self._link.watching(self._prefetch) if _is_remote(task) else nullcontext():
                answer = run_task(cached.job, task, self._reporter(lease), output.empty)
            if self._root and isinstance(answer[0], Failed):
                fault, note = answer[0].fault, _location_note(self._root)
                return Failed(replace(fault, message=fault.message + note)), []
            return answer
        except ServiceError as error:
            return Failed(Fault.of(error)), []
        except Exception:
            what = _NOT_RUN if cached.job else _NOT_LOADED
            message = f"{_this_worker()} {what}\n\n{traceback.format_exc()}"
            return Failed(Fault.of(ServiceError(message))), []

    def _prefetch(self, lease: Lease) -> None:
        """Starts the next task's remote reads, so that they overlap with the current task."""
        if (cached := self._jobs.get(lease.job)) and cached.job:
            with suppress(Exception):  # the task will raise the error again, and report it
                prefetch_task(cached.job, tasks.decode_task(lease.body))

    def _load(self, pieces: JobSpecPieces) -> WorkerJob:
        encoded, *pickled = pieces
        _require_same_versions(tasks.decode_versions(encoded))
        job_spec = tasks.decode_job_spec(encoded)
        try:
            pipeline = pickling.load_pieces(pickled).with_inferred(job_spec.inferred)
        except ModuleNotFoundError as error:
            raise ServiceError(
                f"{_this_worker()} lacks the module {error.name!r}, which the transforms need. "
                "Install it there, or put it on the workers' PYTHONPATH. One of your own can "
                "travel with the job: call cloudpickle.register_pickle_by_value(module) first."
            ) from None
        settings = job_spec.settings
        if self._data_cache:
            folder, size = self._data_cache
            settings = replace(settings, data_cache=folder, data_cache_bytes=size)
        return WorkerJob(pipeline, Workspace(settings), self._marker, self._root, self._memory)

    def _reporter(self, lease: Lease) -> Callable[[int], None]:
        reported = self._link.now()

        def report(done: int) -> None:
            nonlocal reported
            self._marker.at_record(-1, -1, done)  # shows the supervisor that it is not stuck
            if self._link.now() - reported > _PROGRESS_SECONDS:
                reported = self._link.now()
                self._send(lease, IndexProgress(done), None, [])

        return report

    def _send(
        self,
        lease: Lease,
        header: Header,
        stored: list[tuple[int, int] | None] | None,
        arrays: list[Any],
    ) -> None:
        reply = Reply(lease.job, lease.task, stored, self._host if self._root else "")
        frames = [tasks.encode(header), *arrays]
        if not self._link.to_client(lease.client, reply, frames):
            self._link.to_broker(Relay(lease.client, reply), frames)


def _this_worker() -> str:
    """Names this worker by its supervisor, which is what `shardline status` lists."""
    return f"a worker of {label(os.getppid())}"


def _location_note(root: bytes) -> str:
    """Says which machine failed, so that users don't look for a remote worker's files locally."""
    return f"\nThis is on {_this_worker()}, whose data root is {printable(os.fsdecode(root))}."


def _require_same_versions(trainer: Versions) -> None:
    for name, theirs, ours in (
        ("Python", trainer.python, VERSIONS.python),
        ("Shardline", trainer.shardline, VERSIONS.shardline),
    ):
        if theirs != ours:
            raise ServiceError(
                f"{_this_worker()} runs {name} {ours}, and the trainer {name} {theirs}. Datasets "
                "and transforms travel as pickles, so install the same version on both."
            )


def _is_remote(task: Task) -> bool:
    return isinstance(task, Read) and any(shard.remote for shard in task.shards.values())
