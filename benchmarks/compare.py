"""Times the contenders on one workload, by turns, so that a drifting machine affects all alike."""

from collections.abc import Mapping, Sequence

from benchmarks.contenders import Contender
from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Runs
from benchmarks.launch import run_program
from benchmarks.output import progress
from benchmarks.work_folder import WorkFolder, warm_page_cache
from benchmarks.workloads import Workload

WARM_UP_S = 2.0
START_AND_STOP_DEADLINE_S = 120


def compare(
    work: WorkFolder, workload: Workload, contenders: Sequence[Contender], runs: int, seconds: float
) -> Runs:
    # An untimed run fills what a loader keeps between jobs: its index, and its code in page cache.
    rehearsals = {one.name: _run(work, workload, one, warm_up_s=0, seconds=0) for one in contenders}
    _require_same_columns(workload, rehearsals)

    results: Runs = {contender.name: [] for contender in contenders}
    for turn in range(1, runs + 1):
        for contender in contenders:
            figures = _run(work, workload, contender, warm_up_s=WARM_UP_S, seconds=seconds)
            results[contender.name].append(figures)
            progress(
                f"{workload.name}, run {turn} of {runs}, {contender.name}: "
                f"{figures.records_per_s:,.0f} records/s"
            )
    return results


def _run(
    work: WorkFolder, workload: Workload, contender: Contender, *, warm_up_s: float, seconds: float
) -> Figures:
    python = work.python(contender.environment) if contender.environment else None
    folder = work.shards(workload.data)
    warm_page_cache(workload.data.paths(folder))
    keywords = {
        "pipeline": contender.pipeline,
        "name": workload.name,
        "folder": str(folder),
        "warm_up_s": warm_up_s,
        "seconds": seconds,
    }
    deadline_s = warm_up_s + seconds + START_AND_STOP_DEADLINE_S
    result = run_program("time_loader", keywords, peer_python=python, deadline_s=deadline_s)
    return Figures(**result)


def _require_same_columns(workload: Workload, results: Mapping[str, Figures]) -> None:
    """Rates are comparable only if nobody leaves a column out or hands over a narrower one."""
    (first, expected), *others = results.items()
    for other, figures in others:
        for column in sorted(expected.columns | figures.columns):
            ours, theirs = (one.columns.get(column, "absent") for one in (expected, figures))
            if ours != theirs:
                raise BenchmarkError(
                    f"{workload.name}: column {column!r} is {ours} from {first} but {theirs} "
                    f"from {other}. Make their modules in benchmarks/pipelines agree."
                )
