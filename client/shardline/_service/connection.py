"""The client's side of the protocol, and its deadlines. A Channel has the sockets and clock."""

import logging
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from shardline_loader import tasks
from shardline_loader.children import cause_of
from shardline_loader.errors import Error, Fault, ServiceError, TransformError, printable
from shardline_loader.net import Received
from shardline_loader.protocol import (
    ClientStats,
    Crashed,
    Leave,
    Message,
    Reply,
    Status,
    TaskRequest,
    TaskSpec,
    WorkerExit,
)
from shardline_loader.tasks import (
    VERSIONS,
    IndexProgress,
    IndexShards,
    JobSpec,
    ListShards,
    Settings,
    Task,
)
from shardline_workers.pipeline import Pipeline, pickling
from shardline_workers.sources import Source

from .._options import Options
from .base import Backend, JobHandle, Request

_POLL_SECONDS = 0.05
_REMIND_SECONDS = 0.5
_PULSE_SECONDS = 1.0
_OUTAGE_SECONDS = 60.0
_SILENT_SECONDS = 3.0  # a broker that is up answers every reminder
_WORTH_TELLING_SECONDS = 10.0  # of an outage

_log = logging.getLogger("shardline")


class Channel(ABC):
    first_patience = _OUTAGE_SECONDS  # the default wait for the first worker

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def send(self, message: Message) -> None:
        """To the broker."""

    @abstractmethod
    def receive(self, timeout: float) -> Iterator[Received]:
        """All that is waiting, from broker and workers, after up to `timeout` for the first."""

    @abstractmethod
    def follow(self, endpoints: set[str]) -> None:
        """Be connected to these workers, and to no others."""

    @abstractmethod
    def close(self) -> None: ...

    def failure(self, seconds: float, silent: bool) -> ServiceError:
        """For this long the broker has been silent, or else has had no workers."""
        return ServiceError(
            f"the broker {'is silent' if silent else 'has no workers'} after {seconds:g} s. Look "
            "for errors on standard error; on a slow machine, raise Options(connect_timeout=)."
        )


class Abandoned(Exception):
    """Ends a read-ahead thread's wait."""


@dataclass
class Trainer:
    """What a wait, in whichever thread, must know of the training loop."""

    waiting: bool = True
    abandoned: bool = False


class Connection(Backend):
    def __init__(
        self,
        channel: Channel,
        options: Options,
        trainer: Trainer,
        seats: int,
        expected: int,
        pulse: Callable[[Source], ClientStats],
    ) -> None:
        """`seats` is the most workers to use, and `expected` how many are sure to come."""
        self._channel, self._options, self._trainer = channel, options, trainer
        self._seats, self._expected, self._pulse = seats, expected, pulse
        self._jobs: dict[str, _RemoteJob] = {}
        self._present = 0
        self._patience = options.connect_timeout or channel.first_patience
        self._served = False
        self._silent = 0.0  # how long the broker has been, as waits count

    @property
    def workers(self) -> int:
        return max(self._expected, self._present, 1)

    def open(self, pipeline: Pipeline, inferred: bytes, settings: Settings) -> JobHandle:
        try:
            pickled = pickling.dumps(pipeline)
        except Error:
            raise
        except Exception as error:
            raise TransformError(
                f"the transforms can't be sent to the workers ({printable(str(error))}). "
                "Create locks, files and connections inside the function, or use workers=0."
            ) from error
        job_spec = JobSpec(VERSIONS.python, VERSIONS.shardline, pickled, inferred, settings)
        job = _RemoteJob(self, pipeline.source, tasks.encode(job_spec))
        self._jobs[job.name] = job
        return job

    def close(self) -> None:
        try:
            for job in list(self._jobs.values()):
                self.leave(job)
        finally:
            self._channel.close()

    def leave(self, job: "_RemoteJob") -> None:
        if self._jobs.pop(job.name, None):
            self._channel.send(Leave(job.name))

    def exchange(self, needed: Request | None) -> None:
        self._receive(0)
        self._send_wants(waiting=False)
        # Only the trainer's own waiting counts, and a poll counts for no more than it should have
        # taken: this process may have been suspended meanwhile.
        waited = unserved = quiet = 0.0
        while needed is not None and needed.answer is None:
            before = self._channel.now()
            self._served = False
            if self._receive(_POLL_SECONDS) is needed:
                waited = 0.0
            if self._trainer.abandoned:
                raise Abandoned
            elapsed = min(self._channel.now() - before, 4 * _POLL_SECONDS)
            counted = elapsed if self._trainer.waiting else 0.0
            # Starting up, and a broker's absence, have their own deadline.
            waited += counted if self._present and self._silent < _SILENT_SECONDS else 0.0
            unserved = 0.0 if self._served else unserved + counted
            if unserved - counted <= _WORTH_TELLING_SECONDS < unserved:
                _log.warning(
                    "waiting for the broker or its workers, for up to %g s", self._patience
                )
            self._silent += elapsed
            if needed.answer is None:
                self._check_deadlines(needed, waited, unserved)
                quiet += elapsed
                self._send_wants(waiting=quiet > _REMIND_SECONDS)
                quiet %= _REMIND_SECONDS

    def _check_deadlines(self, needed: Request, waited: float, unserved: float) -> None:
        if waited > self._options.timeout:
            raise ServiceError(
                f"no answer after {self._options.timeout:g} s to the task of "
                f"{_describe(needed.task)}. A transform or the storage may be stuck; if it is only "
                "slow, raise Options(timeout=)."
            )
        if unserved > max(self._patience, 2 * _REMIND_SECONDS):
            silent = bool(self._present) or self._silent > 0.9 * unserved
            raise self._channel.failure(self._patience, silent)

    def _send_wants(self, waiting: bool) -> None:
        now = self._channel.now()
        for job in self._jobs.values():
            if job.changed or (waiting and job.wanted):
                pulse = None
                if job.reading and now - job.pulsed > _PULSE_SECONDS:
                    pulse, job.pulsed = self._pulse(job.source), now
                self._channel.send(job.want(waiting, self._seats, pulse))

    def _receive(self, timeout: float) -> Request | None:
        """Returns the earliest request that reported progress."""
        progressed = []
        for _, message, frames in self._channel.receive(timeout):
            job = self._jobs.get(getattr(message, "job", ""))
            if job is None:
                continue
            if isinstance(message, Status):
                self._on_status(job, message)
            elif isinstance(message, Reply | Crashed) and (request := job.wanted.get(message.task)):
                self._served = True
                if isinstance(message, Crashed):
                    request.fail(Fault.of(_crash_error(job.source, request.task, message.death)))
                elif isinstance(header := tasks.decode_header(frames[0]), IndexProgress):
                    request.progress(header.bytes_done)
                    progressed.append(request)
                    continue
                else:
                    request.answer = header, frames[1:]
                job.settle(request)
        return min(progressed, key=lambda request: request.number, default=None)

    def _on_status(self, job: "_RemoteJob", status: Status) -> None:
        self._silent, job.as_of = 0.0, status.time
        if not status.lacks_job_spec:  # or else the broker knows no such job, and so no crew
            self._present = status.workers
            job.roster, job.endpoints = status.roster, status.endpoints
            self._channel.follow({each for job in self._jobs.values() for each in job.endpoints})
        if status.workers:
            self._served, self._patience = True, self._options.connect_timeout or _OUTAGE_SECONDS
        if status.lacks_job_spec or status.lacks_tasks:
            job.job_spec_due |= status.lacks_job_spec
            job.due.update(status.lacks_tasks)
            job.changed = True


class _RemoteJob(JobHandle):
    def __init__(self, connection: Connection, source: Source, job_spec: bytes) -> None:
        self.name, self.source = secrets.token_hex(8), source
        self._connection, self._job_spec = connection, job_spec
        self._asked = 0
        self.wanted: dict[int, Request] = {}
        self.due: set[int] = set()  # the tasks whose bodies the broker needs
        self.job_spec_due, self.changed = True, False
        self.roster, self.pulsed, self.reading = -1, float("-inf"), False
        self.as_of = 0.0
        self.endpoints: list[str] = []

    def ask(self, request: Request) -> None:
        request.number, self._asked = self._asked, self._asked + 1
        self.wanted[request.number] = request
        self.due.add(request.number)
        self.reading |= not isinstance(request.task, ListShards)
        self.changed = True

    def forget(self, request: Request) -> None:
        if self.wanted.pop(request.number, None):
            self.changed = True

    def settle(self, request: Request) -> None:
        """The broker need not hear of it at once: it leases a task again only when reminded."""
        del self.wanted[request.number]

    def want(self, waiting: bool, seats: int, pulse: ClientStats | None) -> TaskRequest:
        due = [request for number, request in self.wanted.items() if number in self.due]
        orders = [TaskSpec(r.number, tasks.encode(r.task), r.stream) for r in due]
        job_spec = self._job_spec if self.job_spec_due else None
        self.due.clear()
        self.job_spec_due = self.changed = False
        wanted = list(self.wanted)
        return TaskRequest(
            self.name, wanted, orders, job_spec, self.roster, waiting, seats, self.as_of, pulse
        )

    def exchange(self, needed: Request | None = None) -> None:
        self._connection.exchange(needed)

    def close(self) -> None:
        self._connection.leave(self)


def _describe(task: Task) -> str:
    if isinstance(task, ListShards):
        return "listing the files"
    shards = task.shards if isinstance(task, IndexShards) else list(task.shards.values())
    others = f" and {len(shards) - 1} more" if len(shards) > 1 else ""
    doing = "indexing" if isinstance(task, IndexShards) else "reading"
    return f"{doing} {printable(shards[0].path)}{others}"


def _crash_error(source: Source, task: Task, death: WorkerExit) -> Error:
    how = cause_of(death.code)
    if isinstance(task, ListShards | IndexShards) or death.shard not in task.shards:
        return ServiceError(
            f"workers keep dying ({how}) at the task of {_describe(task)}. "
            "Run it with workers=0 and `python -X faulthandler` to see where."
        )
    where = source.place(task.shards[death.shard].path, death.record, death.offset)
    return TransformError(
        f"{where}: a transform crashes every worker at this record ({how}), or in the rows from "
        "here on if it is Batched. Correct it, or put an sl.Filter before it."
    )
