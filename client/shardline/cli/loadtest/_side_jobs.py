"""Starts the jobs that run beside a load test's clients, and collects what they report.

Each is a process (`_side_trainer.py`). The run doesn't end before each but the slow one has
finished a try, so that even a short run shows what became of it.
"""

import os
import time
from contextlib import ExitStack
from multiprocessing.connection import Connection, wait

from msgspec import Struct

from . import _messages, _programs
from ._messages import Failed, Ready, Schedule, ServiceAccess, SideAssignment, Try
from ._settings import SideJob, TimedPeriod, Workload

_LEAST_PATIENCE = 30.0  # seconds; a side job's own waits don't shrink with --timeout


class Tries(Struct):
    """The times from making one of a side job's loaders to its first batch, or to its error."""

    count: int = 0
    mean_seconds: float = 0.0
    max_seconds: float = 0.0
    error: str | None = None  # the last
    # Errors that named no record, as on a pool too busy to reach it. The fields above omit them.
    other_errors: int = 0
    other_error: str | None = None

    def add(self, tried: Try) -> None:
        if not tried.expected:
            self.other_errors, self.other_error = self.other_errors + 1, tried.error
            return
        self.count += 1
        self.mean_seconds += (tried.seconds - self.mean_seconds) / self.count
        self.max_seconds, self.error = max(self.max_seconds, tried.seconds), tried.error


class SideJobs(ExitStack):
    """The side jobs' processes, which end with the `with` block. Failures are added to `errors`."""

    def __init__(self, workload: Workload, errors: list[str]) -> None:
        super().__init__()
        self._workload, self._errors = workload, errors
        self._pipes: dict[SideJob, Connection[bytes, bytes]] = {}
        self._awaited: set[SideJob] = set()
        self._awaited_since = 0.0
        self.results: dict[SideJob, Tries] = {}

    def start(self, kinds: list[SideJob], access: ServiceAccess, prefix: str) -> None:
        for kind in kinds:
            _, pipe = _programs.start("_side_trainer", self)
            _programs.tell(pipe, SideAssignment(self._workload, kind, access, os.fsencode(prefix)))
            self._pipes[kind] = pipe
        self._awaited, self._awaited_since = set(kinds), time.monotonic()

    def begin(self, span: TimedPeriod) -> None:
        for pipe in self._pipes.values():
            _programs.tell(pipe, Schedule(span, 0, False))
        self.results = {kind: Tries() for kind in self._pipes if kind != "slow"}
        self._awaited, self._awaited_since = set(self.results), span.end

    def awaited(self) -> bool:
        """Whether one has yet to start or, after `begin`, to finish a try as expected."""
        return bool(self._awaited)

    def listen(self, seconds: float = 0.0) -> None:
        """Handles pending messages, waiting up to `seconds` for the first."""
        ready = wait(list(self._pipes.values()), seconds)
        for kind, pipe in self._pipes.items():
            if pipe in ready:
                self._take(kind, _messages.receive(pipe))
        limit = max(2 * self._workload.timeout, _LEAST_PATIENCE)
        if time.monotonic() > self._awaited_since + limit:
            for kind in sorted(self._awaited):
                self._errors.append(f"the {kind} job: {self._lack(kind, limit)}")

    def _lack(self, kind: SideJob, seconds: float) -> str:
        if kind in self.results and (error := self.results[kind].other_error):
            return f"none of its errors has named the record. The last was {error}"
        return f"it has been silent for {seconds:g} s"

    def _take(self, kind: SideJob, note: _messages.Message | None) -> None:
        if not isinstance(note, Try) or note.expected:
            self._awaited.discard(kind)
        if isinstance(note, Try):
            self.results[kind].add(note)
        elif not isinstance(note, Ready):
            why = note.message if isinstance(note, Failed) else "its process has ended"
            self._errors.append(f"the {kind} job: {why}")
