"""The program of a side job, which reads the load test's records beside the clients.

- The hung and the crashing job fail at their first record. Each starts again after its error, as a
  job under a scheduler does.
- The slow job reads on and on, unshuffled.
- The new job takes one batch with no transform, leaves, and comes again.
"""

import logging
import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import shardline as sl

from . import _messages, _programs, _records
from ._messages import Ready, SideAssignment, Try
from ._settings import SLOW_ROW_SECONDS, TimedPeriod

_HUNG_TIMEOUT = 3.0  # the hung job's Options(timeout=)
_HEAD_START = 3.0  # seconds for the slow job to occupy the workers, before the first new job
_AGAIN_SECONDS = 1.0
_CRASH_CODE = 70

Row = dict[str, Any]


def _run(pipe: "Connection[bytes, bytes]", job: SideAssignment) -> None:
    logging.getLogger("shardline").setLevel(logging.ERROR)  # each new loader would warn again
    inbox = _programs.Inbox(pipe)
    _messages.send(pipe, Ready())
    span = inbox.wait(lambda _: True).span
    if job.kind == "slow":
        _read_slowly(job)
    elif job.kind == "new":
        time.sleep(_HEAD_START)
        _repeat(pipe, span, lambda: _first_batch(job))
    elif job.kind == "hung":
        _repeat(pipe, span, lambda: _failing_try(job, _hang, sl.ServiceError, _HUNG_TIMEOUT))
    else:
        _repeat(pipe, span, lambda: _failing_try(job, _crash, sl.TransformError))
    inbox.wait(lambda _: False)  # an exit would look like a failure


def _repeat(
    pipe: "Connection[bytes, bytes]", span: TimedPeriod, attempt: Callable[[], Try]
) -> None:
    """Reports tries until the time is up, and one has ended as expected."""
    expected = False
    while not expected or time.monotonic() < span.end:
        _messages.send(pipe, tried := attempt())
        expected |= tried.expected
        time.sleep(_AGAIN_SECONDS)


def _first_batch(job: SideAssignment) -> Try:
    began = time.monotonic()
    with _loader(job, [], job.workload.batch_size, shuffle=job.workload.shuffle) as loader:
        batch = next(iter(loader))
        seconds = time.monotonic() - began
    _require_intact(job, batch)
    return Try(seconds)


def _require_intact(job: SideAssignment, batch: Row) -> None:
    if (batch["payload"] != _records.payloads(batch["id"], job.workload.record_bytes)).any():
        raise sl.Error("a batch has corrupt records")


def _read_slowly(job: SideAssignment) -> None:
    with _loader(job, [_sleep], 10, timeout=float("inf"), repeat=True) as loader:
        for batch in loader:
            _require_intact(job, batch)


def _failing_try(
    job: SideAssignment,
    transform: Callable[[Row], Row],
    expected: type[sl.Error],
    timeout: float | None = None,
) -> Try:
    """The error should name the record. It can't if the pool is too busy to reach that in time."""
    began = time.monotonic()
    with _loader(job, [transform], job.workload.batch_size, timeout=timeout) as loader:
        try:
            next(iter(loader))
        except sl.Error as error:
            named = isinstance(error, expected) and ": record " in str(error)
            headline = f"{type(error).__name__}: {error}".partition("\n")[0]
            return Try(time.monotonic() - began, headline, named)
    raise sl.Error("it got a batch, which its transform can't have made")


def _loader(
    job: SideAssignment,
    transforms: list[Callable[[Row], Row]],
    batch_size: int,
    timeout: float | None = None,
    **arguments: Any,
) -> sl.Loader:
    workload = job.workload
    return sl.Loader(
        sl.Dataset(os.fsdecode(job.prefix), _records.features(workload), transform=transforms),
        batch_size,
        address=job.access.address,
        auth_key=job.access.auth_key,
        rank=0,
        world_size=1,
        options=sl.Options(
            timeout=timeout or workload.timeout, connect_timeout=workload.timeout, progress=False
        ),
        **arguments,
    )


def _hang(row: Row) -> Row:
    while True:
        time.sleep(3600)


def _crash(row: Row) -> Row:
    os._exit(_CRASH_CODE)  # a signal would leave a core dump at each try


def _sleep(row: Row) -> Row:
    time.sleep(SLOW_ROW_SECONDS)
    return row


def main(descriptor: str) -> None:
    _programs.serve(descriptor, SideAssignment, _run)


if __name__ == "__main__":
    main(*sys.argv[1:])
