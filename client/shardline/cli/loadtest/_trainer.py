"""The program of a load test's client process: one rank's simulated training loop.

It times each wait for a batch, checks the records, and reports to the main process (`_messages`).
"""

import os
import sys
import time
from multiprocessing.connection import Connection

import shardline as sl

from . import _messages, _programs, _records
from ._delivery_check import EpochTracker
from ._messages import Assignment, ClientCounters, Ready, Stopped
from ._settings import STALL, TENTHS, TimedPeriod

_TALLY_SECONDS = 1.0


class _Trainer:
    def __init__(self, pipe: "Connection[bytes, bytes]", assignment: Assignment) -> None:
        self._pipe, self._inbox = pipe, _programs.Inbox(pipe)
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
        auth_key=access.auth_key,
        rank=client_role.rank,
        world_size=client_role.world_size,
        even=workload.batch_size > 1,  # batches of one row can't be split to equalize step counts
        options=sl.Options(
            timeout=workload.timeout, connect_timeout=workload.timeout, progress=False
        ),
    )


def main(descriptor: str) -> None:
    _programs.serve(descriptor, Assignment, lambda pipe, given: _Trainer(pipe, given).run())


if __name__ == "__main__":
    main(*sys.argv[1:])
