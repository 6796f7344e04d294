"""The worker process: takes leases from the broker, and sends the answers to their clients."""

import mmap
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

import zmq

from shardline_loader import tasks, transport
from shardline_loader.errors import Fault, ServiceError
from shardline_loader.lifetime import Parent
from shardline_loader.messages import Lease, Ready, Relay, Reply
from shardline_loader.scheduler import JOB_TIMEOUT
from shardline_loader.tasks import Answer, Failed, Progress

from . import breadcrumb
from .sources.base import Workspace
from .task import Job, run_task

_IDLE_SECONDS = 0.25
_PROGRESS_SECONDS = 0.2


@dataclass
class _Known:
    recipe: bytes
    used: float
    job: Job | None = None


class Worker:
    def __init__(
        self,
        context: transport.Context,
        name: str,
        host: str,
        broker: str,
        endpoint: str,
        crumb: breadcrumb.Breadcrumb,
    ) -> None:
        self._host, self._endpoint, self._crumb = host, endpoint, crumb
        self._clients = transport.listen(context, endpoint)
        self._broker = transport.dial(context, name.encode(), broker)
        self._jobs: dict[str, _Known] = {}

    def serve(self, parent: Parent) -> None:
        finished = None
        while parent.alive():
            ready = Ready(self._host, self._endpoint, list(self._jobs), finished)
            transport.send(self._broker, ready)
            received = transport.receive(self._broker)
            if received is None and self._broker.poll(int(_IDLE_SECONDS * 1000)):
                received = transport.receive(self._broker)
            finished = None
            if received is not None and isinstance(lease := received.message, Lease):
                self._run(lease)
                finished = lease.lease
            self._tidy()

    def _tidy(self) -> None:
        now = time.monotonic()
        self._jobs = {name: job for name, job in self._jobs.items() if now - job.used < JOB_TIMEOUT}
        # Clients say nothing here, but ZeroMQ frees a closed connection only once it is read.
        while transport.receive(self._clients, listening=True):
            pass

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
            what = "run a task" if known.job else "load the dataset and its transforms"
            message = f"a worker could not {what}:\n\n{traceback.format_exc()}"
            answer = Failed(Fault.of(ServiceError(message))), []
        self._crumb.at_lease(-1)
        known.used = time.monotonic()
        self._send(lease, answer)

    def _load(self, encoded: bytes) -> Job:
        recipe = tasks.decode_recipe(encoded)
        pipeline = pickle.loads(recipe.dataset).informed(recipe.findings)
        return Job(pipeline, Workspace(recipe.settings), self._crumb)

    def _reporter(self, lease: Lease) -> Callable[[int], None]:
        reported = time.monotonic()

        def report(done: int) -> None:
            nonlocal reported
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                reported = time.monotonic()
                self._send(lease, (Progress(done), []))

        return report

    def _send(self, lease: Lease, answer: Answer) -> None:
        reply, frames = Reply(lease.job, lease.task), [tasks.encode(answer[0]), *answer[1]]
        if not transport.send_to(self._clients, lease.client, reply, frames):
            transport.send(self._broker, Relay(lease.client, reply), frames)


def main(name: str, host: str, broker: str, endpoint: str, crumb_file: str, parent: str) -> None:
    owner = Parent(int(parent)).tied()
    crumb = breadcrumb.Breadcrumb(mmap.mmap(int(crumb_file), breadcrumb.SIZE))
    context = zmq.Context()
    try:
        Worker(context, name, host, broker, endpoint, crumb).serve(owner)
    finally:
        context.destroy()


if __name__ == "__main__":
    main(*sys.argv[1:])
