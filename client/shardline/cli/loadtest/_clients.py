"""Starts the load test's client processes, tells them how long to read, and collects results.

Each client is a simulated trainer (`_trainer.py`) that talks to this process over a pipe.
"""

import os
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait

from shardline_loader import children
from shardline_loader.children import Process

from . import _messages, _programs
from ._delivery_check import DeliveryCheck, EpochReport
from ._messages import (
    Assignment,
    ClientCounters,
    Failed,
    Message,
    Ready,
    Schedule,
    ServiceAccess,
    Stopped,
)
from ._settings import ClientRole, TimedPeriod, Workload

_CHECK_BYTES = 32 * 2**20  # of all jobs together


@dataclass(eq=False)
class Client:
    """One client process, and the latest that it has reported."""

    client_role: ClientRole
    process: Process
    pipe: "Connection[bytes, bytes]"
    counters: ClientCounters = field(default_factory=ClientCounters)
    ready: bool = False
    stopped_after: int | None = None  # epochs
    reports: int = 0

    def tell(self, note: Message) -> None:
        _programs.tell(self.pipe, note)


@dataclass
class TrainingRun:
    """The ranks of one simulated training job, and the check of the records that they received."""

    ranks: list[Client]
    check: DeliveryCheck

    @property
    def final_epochs(self) -> int | None:
        """The number of epochs that every rank must finish, known once all have stopped."""
        stops = [rank.stopped_after for rank in self.ranks if rank.stopped_after is not None]
        return max(stops) if len(stops) == len(self.ranks) else None

    def send_schedule(self, span: TimedPeriod) -> None:
        """Tells each rank the timed period, and the first epoch that it may not begin."""
        final = self.final_epochs
        schedule = Schedule(span, self.check.limit if final is None else final, final is not None)
        for rank in self.ranks:
            rank.tell(schedule)


class ClientProcesses(ExitStack):
    """All the client processes. They end with the `with` block, or with this process."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self._workload, self._last_message_at = workload, time.monotonic()
        self._span: TimedPeriod | None = None
        self.clients: list[Client] = []
        self.running: dict[object, Client] = {}  # by pipe
        self.jobs: list[TrainingRun] = []
        self.errors: list[str] = []

    def start(self, access: ServiceAccess, prefix: str) -> None:
        workload = self._workload
        for client_role in workload.client_roles():
            self.clients.append(client := Client(client_role, *_programs.start("_trainer", self)))
            self.running[client.pipe] = client
            client.tell(Assignment(workload, client_role, access, os.fsencode(prefix)))
        for job in range(workload.jobs):
            ranks = [client for client in self.clients if client.client_role.job == job]
            check = DeliveryCheck(workload.records, len(ranks), _CHECK_BYTES // workload.jobs)
            self.jobs.append(TrainingRun(ranks, check))
        self._last_message_at = time.monotonic()

    def begin(self, span: TimedPeriod) -> None:
        self._span = span
        for job in self.jobs:
            job.send_schedule(span)

    def listen(self, seconds: float) -> None:
        """Handles the clients' pending messages, waiting up to `seconds` for the first."""
        for pipe in wait([client.pipe for client in self.running.values()], seconds):
            client, self._last_message_at = self.running[pipe], time.monotonic()
            self._take(client, _messages.receive(client.pipe))
        # A loader's own timeouts give better messages, so let them fire first.
        limit_seconds = 2 * self._workload.timeout
        if (
            time.monotonic()
            > max(self._last_message_at, self._span.end if self._span else 0) + limit_seconds
        ):
            for client in self._awaited():
                self.errors.append(
                    f"{client.client_role}: it has been silent for {limit_seconds:g} s"
                )

    def _awaited(self) -> list[Client]:
        """Returns the clients that owe a message, leaving out those that only wait for others."""
        running = list(self.running.values())
        if self._span is None:
            return [client for client in running if not client.ready]
        return [client for client in running if client.stopped_after is None] or running

    def _take(self, client: Client, note: Message | None) -> None:
        job = self.jobs[client.client_role.job]
        match note:
            case Ready():
                client.ready = True
            case ClientCounters():
                client.counters = note
            case EpochReport():
                limit = job.check.limit
                job.check.add(note)
                client.reports += 1
                if self._span and job.check.limit != limit:
                    job.send_schedule(self._span)
            case Stopped():
                client.stopped_after = note.epochs
                if self._span and job.final_epochs is not None:
                    job.send_schedule(self._span)
            case Failed():
                del self.running[client.pipe]
                self.errors.append(f"{client.client_role}: {note.message}")
            case None:
                del self.running[client.pipe]
                if (code := client.process.wait()) or client.reports != job.final_epochs:
                    self.errors.append(
                        f"{client.client_role}: it has ended ({children.cause_of(code)})"
                    )
