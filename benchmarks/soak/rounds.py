"""Runs one round of the soak, and compares its batches with those of an undisturbed run."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import shardline as sl
from benchmarks.errors import BenchmarkError
from benchmarks.soak import pipelines
from benchmarks.soak.faults import Fault
from benchmarks.soak.processes import LOG, Processes
from benchmarks.soak.trainer import BATCHES, DEADLINE_S

_TICK_S = 0.02
# More batches than are in flight at a fault, so that all that the last one touched are checked.
_LAST_BATCHES = 200


class Result(NamedTuple):
    batches: int  # compared, including those that came again after a resume
    steps: int
    longest_wait_s: float  # for a batch after a fault, which includes pauses


def run_round(folder: Path, pipeline: str, tcp: bool, seed: int, faults: Sequence[Fault]) -> Result:
    """Raises `BenchmarkError` if a batch differs, the trainer fails or stalls, or a process stays.

    The shards and the logs are written in `folder`.
    """
    pipelines.write_shards(folder, pipeline, seed)
    (folder / BATCHES).touch()
    with Processes(folder, pipeline, seed, tcp) as processes:
        longest_wait_s = _disturb(processes, folder, faults)
    _wait("the end of every process", lambda: not processes.survivors())
    logged = [line.split() for line in (folder / BATCHES).read_text().splitlines()]
    steps = _compare(folder, pipeline, seed, [(int(step), found) for step, found in logged])
    return Result(len(logged), steps, longest_wait_s)


def _disturb(processes: Processes, folder: Path, faults: Sequence[Fault]) -> float:
    """Injects every fault, and returns the longest wait for a batch after one."""

    def until(what: str, done: Callable[[], bool]) -> float:
        def step() -> bool:
            processes.resume(time.monotonic())
            processes.require_running()
            return done()

        return _wait(what, step)

    def sleep(seconds: float) -> None:
        end = time.monotonic() + seconds
        until("the end of a gap", lambda: time.monotonic() >= end)

    with (folder / BATCHES).open("rb") as batches, (folder / LOG).open("a") as log:
        logged = 0

        def count() -> int:
            nonlocal logged
            return (logged := logged + batches.read().count(b"\n"))

        def await_batches(total: int) -> float:
            return until(f"batch {total:,}", lambda: count() >= total)

        await_batches(struck_at := 1)
        waits = []
        for number, fault in enumerate(faults, 1):
            if not fault.overlaps:
                waits.append(await_batches(struck_at + 1))
            sleep(fault.gap_s)
            print(f"soak: fault {number}, after line {count()} of {BATCHES}", file=log, flush=True)
            until(f"a {fault.role} for fault {number}", partial(processes.strike, fault))
            struck_at = count()
        waits.append(await_batches(struck_at + 1))
        until("the end of the pauses", lambda: processes.resume(time.monotonic()))
        await_batches(count() + _LAST_BATCHES)
    return max(waits)


def _wait(what: str, done: Callable[[], bool]) -> float:
    """Returns the seconds that it took."""
    start = time.monotonic()
    while not done():
        # Later than the loader's own timeouts, whose errors say more.
        if time.monotonic() - start > 1.5 * DEADLINE_S:
            raise BenchmarkError(f"Waited {1.5 * DEADLINE_S:g} s in vain for {what}.")
        time.sleep(_TICK_S)
    return time.monotonic() - start


def _compare(folder: Path, pipeline: str, seed: int, logged: list[tuple[int, str]]) -> int:
    """Checks every logged batch against a loader with no workers. Returns the number of steps."""
    steps = {step for step, _ in logged}
    if missing := set(range(max(steps))) - steps:
        raise BenchmarkError(f"Step {min(missing):,} has no batch.")
    options = sl.Options(index_cache=folder / "undisturbed-cache", progress=False)
    with pipelines.open_loader(folder, pipeline, seed, 0, workers=0, options=options) as loader:
        expected = list(islice(pipelines.fingerprints(loader), len(steps)))
    wrong = [line for line, (step, found) in enumerate(logged) if found != expected[step]]
    if wrong:
        raise BenchmarkError(
            f"{len(wrong):,} of {len(logged):,} batches differ from an undisturbed run's. The "
            f"first is step {logged[wrong[0]][0]:,}, on line {wrong[0] + 1:,} of {BATCHES}."
        )
    return len(steps)
