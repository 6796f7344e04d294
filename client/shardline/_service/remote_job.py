"""The client's record of one job on a broker."""

import secrets
from typing import TYPE_CHECKING

from shardline_loader import tasks
from shardline_loader.errors import Fault, ServiceError
from shardline_loader.protocol import ClientStats, JobSpecPieces, LongTask, TaskRequest, TaskSpec
from shardline_loader.tasks import Answer, Failed, IndexShards, ListShards, Read, ShardList
from shardline_workers.sources import Source

from . import listing
from .base import JobHandle, Request
from .hosts import Hosts

if TYPE_CHECKING:
    from .connection import Connection

_WORTH_A_BLOCK = 32 * 2**10  # bytes; a smaller result is cheaper to send as a frame
_TASKS_PER_PRIORITY = 2**40


class RemoteJob(JobHandle):
    """One job's pending requests, and what the broker has yet to be told about them."""

    backend: "Connection"

    def __init__(
        self, connection: "Connection", source: Source, job_spec: JobSpecPieces, hosts: Hosts
    ) -> None:
        self.name, self.source = secrets.token_hex(8), source
        self.backend, self._job_spec = connection, job_spec
        self._next_number = 0
        self.pending: dict[int, Request] = {}
        self.unsent: set[int] = set()  # the tasks whose bodies the broker needs
        self.job_spec_unsent, self.changed = True, False
        self.assignment_version, self.stats_sent_at, self.reading = -1, float("-inf"), False
        self.as_of = 0.0
        self.endpoints: list[str] = []
        self.long_tasks: dict[int, LongTask] = {}  # as in the last Status
        self.hosts = hosts

    def submit(self, request: Request) -> None:
        # The broker leases the lowest number first.
        request.number = request.priority * _TASKS_PER_PRIORITY + self._next_number
        self._next_number += 1
        if (memory := self.backend.memory) and request.expected_bytes >= _WORTH_A_BLOCK:
            request.block = memory.allocate(request.expected_bytes * 5 // 4)
        self.pending[request.number] = request
        self.unsent.add(request.number)
        self.reading |= not isinstance(request.task, ListShards)
        self.changed = True

    def cancel(self, request: Request) -> None:
        if self.pending.pop(request.number, None):
            self.changed, request.block = True, None

    def list_shards(self) -> ShardList:
        now = self.backend.now
        return listing.most_complete(self, lambda host, why: self.hosts.blame(host, why, now()))

    def on_answer(self, request: Request, host: str, answer: Answer) -> None:
        """Completes the request, or sends it again for another host."""
        if self.hosts.accepts(request, host, answer, self.backend.now()):
            request.host = host
            self.complete(request, answer)
        else:
            self.unsent.add(request.number)
            self.changed = True

    def give_up(self, request: Request) -> None:
        """Completes a request for which no host is left."""
        nobody: Answer = (
            Failed(Fault.of(ServiceError("no other host is there to run the task."))),
            [],
        )
        self.complete(request, self.hosts.best_failure(request, self.backend.now()) or nobody)
        self.changed = True

    def complete(self, request: Request, answer: Answer) -> None:
        """Drops an answered request. The broker can learn of it later, with the next message.

        That is safe because the broker repeats a task only after a reminder that lists it.
        """
        del self.pending[request.number]
        request.answer, request.block = answer, None

    def next_message(
        self, waiting: bool, max_workers: int, stats: ClientStats | None
    ) -> TaskRequest:
        unsent = [request for number, request in self.pending.items() if number in self.unsent]
        specs = list(map(_spec_of, unsent))
        job_spec = self._job_spec if self.job_spec_unsent else None
        self.unsent.clear()
        self.job_spec_unsent = self.changed = False
        pending = list(self.pending)
        return TaskRequest(
            self.name,
            pending,
            specs,
            job_spec,
            self.assignment_version,
            waiting,
            max_workers,
            self.as_of,
            stats,
            self.hosts.unfit(self.backend.now()),
        )

    def close(self) -> None:
        self.backend.leave(self)


def _spec_of(request: Request) -> TaskSpec:
    task = request.task
    announces = isinstance(task, Read) and task.announcement
    return TaskSpec(
        request.number,
        tasks.encode(task),
        request.stream,
        request.block and request.block[1],
        list(request.avoid),
        not (announces or isinstance(task, ListShards | IndexShards)),
    )
