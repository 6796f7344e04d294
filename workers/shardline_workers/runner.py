"""A worker's side of the protocol: it runs leases, and keeps their jobs. It has no sockets."""

import pickle
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shardline_loader import tasks
from shardline_loader.errors import Fault, ServiceError
from shardline_loader.messages import Lease, Message, Ready, Relay, Reply
from shardline_loader.scheduler import JOB_TIMEOUT
from shardline_loader.tasks import Answer, Failed, Progress

from .breadcrumb import Breadcrumb
from .sources.base import Workspace
from .task import Job, run_task

IDLE_SECONDS = 0.25
_PROGRESS_SECONDS = 0.2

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


@dataclass
class _Known:
    recipe: bytes
    used: float
    job: Job | None = None


class Runner:
    def __init__(self, link: Link, host: str, endpoint: str, crumb: Breadcrumb) -> None:
        self._link, self._host, self._endpoint, self._crumb = link, host, endpoint, crumb
        self._jobs: dict[str, _Known] = {}

    def handle(self, lease: Lease | None) -> None:
        """Take a lease or, with None, the start or IDLE_SECONDS without one."""
        if lease is not None:
            self._run(lease)
        now = self._link.now()
        self._jobs = {name: job for name, job in self._jobs.items() if now - job.used < JOB_TIMEOUT}
        finished = None if lease is None else lease.lease
        self._link.to_broker(Ready(self._host, self._endpoint, list(self._jobs), finished))

    def _run(self, lease: Lease) -> None:
        if lease.job not in self._jobs and lease.recipe is not None:
            self._jobs[lease.job] = _Known(lease.recipe, 0)
        if (known := self._jobs.get(lease.job)) is None:
            return  # the next Ready shows the broker that the recipe is lacking
        self._crumb.at_lease(lease.lease)
        try:
            known.job = known.job or self._load(known.recipe)
            answer = run_task(known.job, tasks.decode_task(lease.body), self._reporter(lease))
        except Exception:
            message = f"{_NOT_RUN if known.job else _NOT_LOADED}\n\n{traceback.format_exc()}"
            answer = Failed(Fault.of(ServiceError(message))), []
        self._crumb.at_lease(-1)
        known.used = self._link.now()
        self._send(lease, answer)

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

    def _send(self, lease: Lease, answer: Answer) -> None:
        reply, frames = Reply(lease.job, lease.task), [tasks.encode(answer[0]), *answer[1]]
        if not self._link.to_client(lease.client, reply, frames):
            self._link.to_broker(Relay(lease.client, reply), frames)
