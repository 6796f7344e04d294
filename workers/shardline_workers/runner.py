"""A worker's side of the protocol: it runs leases, and keeps their jobs. It has no sockets."""

import pickle
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from shardline_loader import tasks
from shardline_loader.errors import Error, Fault, ServiceError
from shardline_loader.messages import Lease, Message, Ready, Relay, Reply
from shardline_loader.scheduler import JOB_TIMEOUT
from shardline_loader.tasks import Answer, Failed, Progress, Read, Task

from .breadcrumb import Breadcrumb
from .sources.base import Workspace
from .task import Job, run_task

IDLE_SECONDS = 0.25
_PROGRESS_SECONDS = 0.2
_RELAYED_JOB_TIMEOUT = 3600.0  # whether such a client is still there can't be seen from here
_NO_TASK = -1

_NOT_RUN = "a worker could not run a task. Use workers=0 to debug it in the trainer's process."
_NOT_LOADED = (
    "a worker could not load the dataset and its transforms. Put their modules on sys.path "
    "before the loader starts, or use workers=0."
)


class Link(ABC):
    """A worker's sockets and clock."""

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def to_broker(self, message: Message, frames: Sequence[Any] = ()) -> None: ...

    @abstractmethod
    def to_client(self, client: bytes, reply: Reply, frames: Sequence[Any]) -> bool:
        """False if that client is not connected."""

    def watching(self, notice: Callable[[Lease], None]) -> AbstractContextManager[None]:
        """Meanwhile the link is not used, and may show the next lease from another thread."""
        return nullcontext()


@dataclass
class _Known:
    recipe: bytes
    client: bytes
    used: float = 0.0
    relayed: bool = False
    job: Job | None = None


class Runner:
    def __init__(self, link: Link, host: str, endpoint: str, crumb: Breadcrumb) -> None:
        self._link, self._host, self._endpoint, self._crumb = link, host, endpoint, crumb
        self._jobs: dict[str, _Known] = {}

    def handle(self, lease: Lease | None) -> None:
        """Take a lease or, with None, the start or IDLE_SECONDS without one."""
        if lease is not None:
            self._run(lease)
        self._jobs = {name: known for name, known in self._jobs.items() if self._keeps(name, known)}
        finished = None if lease is None else lease.lease
        self._link.to_broker(Ready(self._host, self._endpoint, list(self._jobs), finished))

    def _keeps(self, name: str, known: _Known) -> bool:
        """A slow trainer's job stays, since loading it and reopening its streams takes long."""
        idle = self._link.now() - known.used
        if idle < (_RELAYED_JOB_TIMEOUT if known.relayed else JOB_TIMEOUT):
            return True
        known.used, known.relayed = self._link.now(), False
        return self._link.to_client(
            known.client, Reply(name, _NO_TASK), [tasks.encode(Progress(0))]
        )

    def _run(self, lease: Lease) -> None:
        if lease.job not in self._jobs and lease.recipe is not None:
            self._jobs[lease.job] = _Known(lease.recipe, lease.client)
        if (known := self._jobs.get(lease.job)) is None:
            return  # the next Ready shows the broker that the recipe is lacking
        self._crumb.at_lease(lease.lease)
        try:
            known.job = known.job or self._load(known.recipe)
            task = tasks.decode_task(lease.body)
            with self._link.watching(self._prepare) if _is_remote(task) else nullcontext():
                answer = run_task(known.job, task, self._reporter(lease))
        except Exception:
            message = f"{_NOT_RUN if known.job else _NOT_LOADED}\n\n{traceback.format_exc()}"
            answer = Failed(Fault.of(ServiceError(message))), []
        self._crumb.at_lease(-1)
        known.used = self._link.now()
        known.relayed = not self._send(lease, answer)

    def _prepare(self, lease: Lease) -> None:
        """Start the next task's reads, so that its wait passes during this task's work."""
        known, task = self._jobs.get(lease.job), tasks.decode_task(lease.body)
        if known and known.job and isinstance(task, Read):
            with suppress(Error):  # the task will meet it again, and report it
                known.job.pipeline.source.expect(task)

    def _load(self, encoded: bytes) -> Job:
        recipe = tasks.decode_recipe(encoded)
        pipeline = pickle.loads(recipe.dataset).informed(recipe.findings)
        return Job(pipeline, Workspace(recipe.settings), self._crumb)

    def _reporter(self, lease: Lease) -> Callable[[int], None]:
        reported = self._link.now()

        def report(done: int) -> None:
            nonlocal reported
            if self._link.now() - reported > _PROGRESS_SECONDS:
                reported = self._link.now()
                self._send(lease, (Progress(done), []))

        return report

    def _send(self, lease: Lease, answer: Answer) -> bool:
        """Returns whether it went straight to the client."""
        reply, frames = Reply(lease.job, lease.task), [tasks.encode(answer[0]), *answer[1]]
        if not (direct := self._link.to_client(lease.client, reply, frames)):
            self._link.to_broker(Relay(lease.client, reply), frames)
        return direct


def _is_remote(task: Task) -> bool:
    return isinstance(task, Read) and any(shard.remote for shard in task.shards.values())
