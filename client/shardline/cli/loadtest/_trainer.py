"""The program of a load test's client process: one rank's simulated training loop.

It times each wait for a batch, checks the records, and reports to the main process (`_messages`).
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import shardline as sl

from . import _messages, _records
from ._delivery_check import EpochTracker
from ._messages import Assignment, ClientCounters, Failed, Ready, Schedule, Stopped
from ._settings import STALL, TENTHS, TimedPeriod

_TALLY_SECONDS = 1.0


class _Inbox:
    """Holds the latest `Schedule`. Its thread exits this process once the main process is gone."""

    def __init__(self, pipe: "Connection[bytes, bytes]") -> None:
        self._pipe, self._changed = pipe, threading.Condition()
        self._schedule: Schedule | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        while isinstance(schedule := _messages.receive(self._pipe), Schedule):
            with self._changed:
                self._schedule = schedule
                self._changed.notify()
        os._exit(1)

    def wait(self, accept: Callable[[Schedule], bool], seconds: float | None = None) -> Schedule:
        """Returns the latest `Schedule` once `accept` is true of it, or after `seconds`.

        The first call must have no time limit, since there may be nothing to return yet.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._schedule and accept(self._schedule), seconds)
            assert self._schedule is not None
            return self._schedule


class _Trainer:
    def __init__(self, pipe: "Connection[bytes, bytes]", assignment: Assignment) -> None:
        self._pipe, self._inbox = pipe, _Inbox(pipe)
        self._workload, self._role = assignment.workload, assignment.client_role
        self._loader = _loader(assignment)
        self._tally, self._last_sent = ClientCounters(), 0.0
        self._epochs = 0

    def run(self) -> None:
        with self._loader:
            next(iter(self._loader))  # an untimed first batch, to leave startup out
            _messages.send(self._pipe, Ready())
            span = self._inbox.wait(lambda _: True).span
            self._read_epoch(span)  # always at least one, so that even a short run is checked
            while self._may_begin(span):
                self._read_epoch(span)
            _messages.send(self._pipe, self._tally)
            _messages.send(self._pipe, Stopped(self._epochs))
            # An epoch can be checked only if all ranks read it, so those behind catch up.
            for _ in range(self._epochs, self._inbox.wait(lambda schedule: schedule.final).limit):
                self._read_epoch(span)

    def _may_begin(self, span: TimedPeriod) -> bool:
        """Waits until the next epoch is allowed. Returns False if the time is up first."""
        left = span.end - time.monotonic()
        schedule = self._inbox.wait(lambda schedule: self._epochs < schedule.limit, max(0.0, left))
        return self._epochs < schedule.limit and time.monotonic() < span.end

    def _read_epoch(self, span: TimedPeriod) -> None:
        workload, rows = self._workload, 0
        tracker = EpochTracker(self._epochs, workload.records, workload.record_bytes)
        self._loader.set_epoch(self._epochs)
        asked = time.monotonic()
        for batch in self._loader:
            got, ids = time.monotonic(), batch["id"]
            self._count(span, asked, got, len(ids), first=not rows)
            tracker.add_batch(ids, batch["payload"])
            if (rows := rows + len(ids)) > 2 * workload.records:
                raise sl.Error(f"an epoch of {workload.records:,} records goes on after {rows:,}")
            self._step(span, got)
            asked = time.monotonic()
        _messages.send(self._pipe, tracker.report())
        self._epochs += 1

    def _count(self, span: TimedPeriod, asked: float, got: float, rows: int, first: bool) -> None:
        """Records one batch's wait and rows, and sends the totals about once a second."""
        if asked < span.end:
            self._tally.waits.add(got - asked)
            if first:
                self._tally.first_waits.add(got - asked)
        if (tenth := span.tenth(got)) < TENTHS:
            self._tally.rows[tenth] += rows
        if got - self._last_sent > _TALLY_SECONDS:
            _messages.send(self._pipe, self._tally)
            self._last_sent = got

    def _step(self, span: TimedPeriod, began: float) -> None:
        """Sleeps for the rest of a simulated training step or stall, unless the time is up.

        A client that stalls takes no batches during the STALL tenths of the timed period.
        """
        end = min(began + self._workload.step_time, span.end)
        if self._role.stalls and span.tenth(end) in STALL:
            end = span.start_of(STALL.stop)
        if (left := end - time.monotonic()) > 0:
            time.sleep(left)


def _loader(assignment: Assignment) -> sl.Loader:
    workload, client_role, access = assignment.workload, assignment.client_role, assignment.access
    return sl.Loader(
        _records.dataset(os.fsdecode(assignment.prefix), workload),
        workload.batch_size,
        shuffle=workload.shuffle,
        seed=workload.seed + client_role.job,
        address=access.address,
        auth_key=Path(os.fsdecode(access.key_file)) if access.key_file else access.key,
        rank=client_role.rank,
        world_size=client_role.world_size,
        even=workload.batch_size > 1,  # batches of one row can't be split to equalize step counts
        options=sl.Options(
            timeout=workload.timeout, connect_timeout=workload.timeout, progress=False
        ),
    )


def main(descriptor: str) -> None:
    """Runs a client on the pipe with this file descriptor.

    Shardline's errors are sent to the main process. Any other is a bug, and keeps its traceback.
    """
    pipe: Connection[bytes, bytes] = Connection(int(descriptor))
    if isinstance(assignment := _messages.receive(pipe), Assignment):
        with suppress(BrokenPipeError, ConnectionResetError):  # the load test is gone
            try:
                _Trainer(pipe, assignment).run()
            except sl.Error as error:
                _messages.send(pipe, Failed(f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
