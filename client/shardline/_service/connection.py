"""The client's side of the protocol: submits tasks to a broker, and collects the workers' results.

The client keeps listing the tasks that it still needs, so lost messages and broker restarts need no
special handling. This module also enforces the loader's timeouts. Sockets and clock are behind
`Channel`, so that tests can simulate them.
"""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shardline_loader import tasks
from shardline_loader.data import Array, Refs, decodes_result, garbled
from shardline_loader.errors import Error, Fault, ServiceError, TransformError, printable
from shardline_loader.memory import Pool
from shardline_loader.net import Received
from shardline_loader.protocol import (
    ClientStats,
    Crashed,
    Leave,
    Message,
    Reply,
    Status,
)
from shardline_loader.tasks import (
    VERSIONS,
    Answer,
    ChunkHeader,
    Failed,
    IndexProgress,
    InputRows,
    JobSpec,
    Settings,
)
from shardline_workers.pipeline import Pipeline, pickling
from shardline_workers.sources import Source

from .._options import Options
from . import task_inputs
from .base import Backend, JobHandle, Request
from .hosts import Hosts
from .remote_job import RemoteJob
from .task_errors import crash_error, timeout_error

_POLL_SECONDS = 0.05
_REMIND_SECONDS = 0.5  # a blocked client resends its task list (a *reminder*) this often
_STATS_SECONDS = 1.0
_OUTAGE_SECONDS = 60.0
_SILENT_SECONDS = 3.0  # a running broker answers each reminder, so longer silence means an outage
_WARN_SECONDS = 10.0  # an outage this long is logged

_log = logging.getLogger("shardline")


class Channel(ABC):
    """A client's sockets and clock."""

    first_connect_timeout = _OUTAGE_SECONDS  # the default wait for the first worker
    memory: Pool | None = None  # shared with the workers, if they are local

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def send(self, message: Message) -> None:
        """Sends a message to the broker."""

    @abstractmethod
    def receive(self, timeout: float) -> Iterator[Received]:
        """Yields all pending messages from broker and workers, waiting up to `timeout` for one."""

    @abstractmethod
    def connect_workers(self, endpoints: set[str]) -> None:
        """Connects to these workers, and disconnects from all others."""

    @abstractmethod
    def close(self) -> None: ...

    def failure(self, seconds: float, silent: bool) -> ServiceError:
        """Returns the error for a broker that was `silent`, or had no workers, for `seconds`."""
        return ServiceError(
            f"the broker {'is silent' if silent else 'has no workers'} after {seconds:g} s. Look "
            "for errors on standard error; on a slow machine, raise Options(connect_timeout=)."
        )


class Connection(Backend):
    """The backend that runs tasks on a broker's workers, whether local or remote."""

    def __init__(
        self,
        channel: Channel,
        options: Options,
        max_workers: int,
        expected: int,
        sample_stats: Callable[[Source, bool], ClientStats],
    ) -> None:
        """Uses up to `max_workers` workers, of which `expected` are certain to join."""
        self._channel, self._options, self.memory = channel, options, channel.memory
        self._max_workers, self._expected, self._sample_stats = max_workers, expected, sample_stats
        self._jobs: dict[str, RemoteJob] = {}
        self.workers = max(expected, 1)
        self._present = 0  # the assigned workers, according to the last Status
        self._connect_timeout = options.connect_timeout or channel.first_connect_timeout
        self._served = False  # whether the last poll showed that there are workers
        self._answers = 0
        self._logged_hosts: set[str] = set()
        # Seconds spent waiting: since the broker's last Status, without any sign of workers, and
        # since the last reminder.
        self._silent = self._unserved = self._quiet = 0.0

    def open(self, pipeline: Pipeline, inferred: bytes, settings: Settings) -> JobHandle:
        try:
            pickled = pickling.dump_pieces(pipeline)
        except Error:
            raise
        except Exception as error:
            raise TransformError(
                f"the transforms can't be sent to the workers ({printable(str(error))}). "
                "Create locks, files and connections inside the function, or use workers=0."
            ) from error
        head = tasks.encode(JobSpec(VERSIONS.python, VERSIONS.shardline, inferred, settings))
        hosts = Hosts(settings.strict, self._logged_hosts)
        job = RemoteJob(self, pipeline.source, [memoryview(head), *pickled], hosts)
        self._jobs[job.name] = job
        return job

    def close(self) -> None:
        try:
            for job in list(self._jobs.values()):
                self.leave(job)
        finally:
            self._channel.close()

    def now(self) -> float:
        return self._channel.now()

    def leave(self, job: RemoteJob) -> None:
        if self._jobs.pop(job.name, None):
            if job.hosts.changed:  # for `shardline status`
                self._channel.send(job.next_message(False, self._max_workers, None))
            self._channel.send(Leave(job.name))

    def input_rows(self, refs: Refs) -> InputRows:
        if self.memory is None:
            return task_inputs.copied(refs)
        return task_inputs.in_shared_memory(refs, self.memory)

    def send(self) -> None:
        self._send_requests(waiting=False)

    def receive(self) -> None:
        self._receive(0)

    def wait(self, needed: Request, patience: float = math.inf) -> None:
        self._send_requests(waiting=False)
        if not needed.waited:
            self._quiet = self._unserved = 0.0
        answers = self._answers
        while needed.answer is None and needed.waited <= patience:
            before = self._channel.now()
            self._served = False
            if self._receive(_POLL_SECONDS) is needed:
                needed.waited = 0.0
            # Capped, since this process may have been suspended during the poll.
            elapsed = min(self._channel.now() - before, 4 * _POLL_SECONDS)
            # Start-up and broker outages count against the connect timeout instead.
            needed.waited += elapsed if self._present and self._silent < _SILENT_SECONDS else 0.0
            self._unserved = 0.0 if self._served else self._unserved + elapsed
            if self._unserved - elapsed <= _WARN_SECONDS < self._unserved:
                _log.warning(
                    "waiting for the broker or its workers, for up to %g s", self._connect_timeout
                )
            self._silent += elapsed
            if needed.answer is None:
                self._check_deadlines(needed, needed.waited, self._unserved)
                self._quiet += elapsed
                self._send_requests(waiting=self._quiet > _REMIND_SECONDS)
                self._quiet %= _REMIND_SECONDS
            if self._answers != answers and self._pending() <= self.workers:
                return

    def _pending(self) -> int:
        return sum(len(job.pending) for job in self._jobs.values())

    def _check_deadlines(self, needed: Request, waited: float, unserved: float) -> None:
        if waited > self._options.timeout:
            job = next(j for j in self._jobs.values() if j.pending.get(needed.number) is needed)
            if None in needed.avoid.values():  # the job can do without a second opinion
                job.give_up(needed)
                return
            running = [
                (each.source, each.pending[number].task, long_task)
                for each in self._jobs.values()
                for number, long_task in each.long_tasks.items()
                if number in each.pending
            ]
            raise timeout_error(needed, self._options.timeout, running)
        if unserved > max(self._connect_timeout, 2 * _REMIND_SECONDS):
            silent = bool(self._present) or self._silent > 0.9 * unserved
            raise self._channel.failure(self._connect_timeout, silent)

    def _send_requests(self, waiting: bool) -> None:
        now = self._channel.now()
        for job in self._jobs.values():
            if job.changed or job.hosts.changed or (waiting and job.pending):
                stats = None
                if job.reading and now - job.stats_sent_at > _STATS_SECONDS:
                    stats, job.stats_sent_at = self._sample_stats(job.source, waiting), now
                self._channel.send(job.next_message(waiting, self._max_workers, stats))

    def _receive(self, timeout: float) -> Request | None:
        """Handles incoming messages. Returns the earliest request that reported progress."""
        progressed = []
        for _, message, frames in self._channel.receive(timeout):
            job = self._jobs.get(getattr(message, "job", ""))
            if job is None:
                continue
            if isinstance(message, Status):
                self._on_status(job, message)
            elif isinstance(message, Reply | Crashed) and (
                request := job.pending.get(message.task)
            ):
                self._served = True
                if isinstance(message, Crashed):
                    error = crash_error(job.source, request.task, message.worker_exit)
                    job.complete(request, (Failed(Fault.of(error)), []))
                elif isinstance(
                    (answer := self._answer(request, message, frames))[0], IndexProgress
                ):
                    request.progress(answer[0].bytes_done)
                    progressed.append(request)
                    continue
                else:
                    job.on_answer(request, message.host, answer)
                self._answers += 1
        return min(progressed, key=lambda request: request.number, default=None)

    def _answer(self, request: Request, reply: Reply, frames: list[Any]) -> Answer:
        try:
            return self._decoded(request, reply, frames)
        except ServiceError as error:
            return Failed(Fault.of(error)), []

    @decodes_result
    def _decoded(self, request: Request, reply: Reply, frames: list[Any]) -> Answer:
        header, arrays = tasks.decode_header(frames[0]), self._arrays(request, reply, frames[1:])
        if isinstance(header, ChunkHeader) and (
            len(arrays) != (header.layout is not None)
            or min(header.rows, default=0) < 0
            or not all(0 <= row < sum(header.rows) for row in header.holes)
        ):
            raise garbled("a chunk does not match its header")
        return header, arrays

    def _arrays(self, request: Request, reply: Reply, frames: list[Any]) -> list[Array]:
        """A result's arrays. Those in the request's block keep that block from being reused."""
        sent = [np.frombuffer(frame, np.uint8) for frame in frames]
        if not (reply.stored and request.block and self.memory):
            return sent
        block = request.block[0]
        self.memory.note_filled(block, max(map(sum, filter(None, reply.stored)), default=0))
        return [block[at[0] : at[0] + at[1]] if at else sent.pop(0) for at in reply.stored]

    def _on_status(self, job: RemoteJob, status: Status) -> None:
        self._silent, job.as_of, job.long_tasks = 0.0, status.time, status.long_tasks
        if not status.lacks_job_spec:  # otherwise the job is unknown, and has no workers
            self._present, self.workers = status.workers, max(self._expected, status.workers, 1)
            job.assignment_version, job.endpoints = status.assignment_version, status.endpoints
            self._channel.connect_workers(
                {each for job in self._jobs.values() for each in job.endpoints}
            )
        if status.workers:
            self._served = True
            self._connect_timeout = self._options.connect_timeout or _OUTAGE_SECONDS
        if status.lacks_job_spec or status.lacks_tasks:
            job.job_spec_unsent |= status.lacks_job_spec
            job.unsent.update(status.lacks_tasks)
            job.changed = True
        for request in filter(None, map(job.pending.get, status.unserved)):
            if job.hosts.may_give_up(request, self._connect_timeout, self.now()):
                job.give_up(request)
                self._answers += 1
