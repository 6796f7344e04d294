"""Formats a load test's results as text."""

from collections.abc import Iterator

from .._terminal import counted
from ._faults import KILL, PAUSE, RESTART
from ._memory import Memory
from ._run import Outcome
from ._settings import FIRST_BATCH_GOAL, SLOW_ROW_SECONDS, ServiceConfig, Workload
from ._summary import Summary, WaitSummary

_FAULTS = {KILL: "kill", PAUSE: "pause", RESTART: "broker restart"}
_SIDE_JOBS = {"hung": "Hung job:", "crashing": "Crashing:", "new": "New jobs:"}
_MEMORY_HEADER = "Memory, MiB      peak     early      late    change"


def describe(workload: Workload, pool: ServiceConfig | None, outcome: Outcome) -> str:
    """Returns the report: the main figures, then a table of memory by role."""
    lines = [f"{label:11}{text}" for label, text in _figures(workload, pool, outcome)]
    lines += ["", _MEMORY_HEADER, *(_memory(*each) for each in outcome.memory.items())]
    return "\n".join(lines)


def failures(summary: Summary) -> str:
    """Returns the error message of a failed load test."""
    lines = [
        f"job {number}: {job.lost:,} lost, {job.repeated:,} repeated and {job.corrupt:,} corrupt, "
        f"from epoch {job.first_bad_epoch} on"
        for number, job in enumerate(summary.jobs)
        if job.first_bad_epoch is not None
    ]
    return "\n".join(["the load test has failed.", *lines, *summary.errors])


def _figures(
    workload: Workload, pool: ServiceConfig | None, outcome: Outcome
) -> Iterator[tuple[str, str]]:
    summary = outcome.summary
    who = f"{counted(workload.clients, 'client')} of {counted(workload.jobs, 'job')}"
    yield "Load:", f"{who} on {counted(outcome.workers, 'worker')}, for {summary.seconds:.4g} s"
    rate = f"{summary.records_per_second:,.0f} records/s"
    if workload.step_time:
        rate += (
            f" (with no waits, {workload.clients * workload.batch_size / workload.step_time:,.0f})"
        )
    yield "Rate:", f"{rate}, {summary.batches_per_second:,.1f} batches/s"
    yield "Wait:", f"{_wait(summary.wait)}; {summary.wait_share:.1%} of the clients' time"
    yield "", f"{_wait(summary.first_batch_wait)} for an epoch's first batch"
    jobs, clients = _index(summary.fairness.jobs), _index(summary.fairness.clients)
    yield "Fairness:", f"{jobs} between jobs, {clients} between clients (Jain's index)"
    if stall := summary.stall:
        rates = f"{stall.before:,.0f} records/s before, {stall.during:,.0f} during"
        change = _change(stall.before, stall.during)
        yield "Stall:", f"the others took {rates} ({change}), {stall.after:,.0f} after"
    # Shown even if all counts are 0, so that a run too short for any fault is seen to be so.
    if pool and pool.has_faults and (faults := outcome.faults):
        done = (counted(count, _FAULTS[kind]) for kind, count in faults.items())
        yield "Faults:", ", ".join(done)
    yield from _side_jobs(outcome)
    if broker := outcome.broker:
        tasks = f"{counted(broker['tasks'], 'task')}, {broker['tasks_repeated']:,} leased again"
        lost, relayed = counted(broker["workers_lost"], "worker"), broker["relayed_bytes"] / 2**20
        yield "Broker:", f"{tasks}, {lost} lost, {relayed:,.1f} MiB relayed"
    wrong = f"{summary.lost:,} lost, {summary.repeated:,} repeated, {summary.corrupt:,} corrupt"
    yield "Records:", f"{summary.checked:,} checked in {counted(summary.epochs, 'epoch')}: {wrong}"


def _side_jobs(outcome: Outcome) -> Iterator[tuple[str, str]]:
    for kind, tries in outcome.side_jobs.items():
        if tries.error:
            ended = f"{counted(tries.count, 'loader')} raised within {tries.max_seconds:.1f} s"
            yield _SIDE_JOBS[kind], f"{ended}, the last with {tries.error}"
        elif kind == "new" and tries.count:
            verdict = "met" if tries.max_seconds <= FIRST_BATCH_GOAL else "missed"
            yield (
                _SIDE_JOBS[kind],
                f"{tries.count:,} beside one of {1000 * SLOW_ROW_SECONDS:g} ms a row; first batch: "
                f"mean {tries.mean_seconds:.2f} s, max {tries.max_seconds:.2f} s "
                f"(the goal of {FIRST_BATCH_GOAL:g} s is {verdict})",
            )
        if tries.other_errors:
            others = counted(tries.other_errors, "other error")
            yield "" if tries.error else _SIDE_JOBS[kind], f"{others}: {tries.other_error}"
    if (problems := outcome.bad_host_problems) is not None:
        yield "Bad host:", f"left out for: {problems[0]}" if problems else "never reported"


def _wait(wait: WaitSummary) -> str:
    figures = {"p50": wait.p50_seconds, "p99": wait.p99_seconds, "max": wait.max_seconds}
    return ", ".join(
        f"{name} -" if seconds is None else f"{name} {1000 * seconds:,.2f} ms"
        for name, seconds in figures.items()
    )


def _index(index: float | None) -> str:
    return "-" if index is None else f"{index:.3f}"


def _change(before: float | None, after: float | None) -> str:
    return f"{after / before - 1:+.1%}" if before and after is not None else "-"


def _memory(role: str, memory: Memory) -> str:
    sizes = (memory.peak_bytes, memory.early_bytes, memory.late_bytes)
    cells = ["-" if size is None else f"{size / 2**20:,.1f}" for size in sizes]
    cells.append(_change(memory.early_bytes, memory.late_bytes))
    return f"{role:11}" + "".join(f"{cell:>10}" for cell in cells)
