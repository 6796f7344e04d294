"""Times the loaders on one workload in turn, so that drift in machine speed affects all alike."""

from collections.abc import Sequence

from benchmarks.contenders import SHARDLINE, Contender
from benchmarks.figures import Figures, Series
from benchmarks.launch import run_program
from benchmarks.machine import describe_machine
from benchmarks.output import progress
from benchmarks.work_folder import WorkFolder, warm_page_cache
from benchmarks.workloads import Workload

WARM_UP_S = 2.0
START_AND_STOP_DEADLINE_S = 120


def compare(
    work: WorkFolder,
    workload: Workload,
    peers: Sequence[Contender],
    rounds: int,
    seconds: float,
    ours: Contender = SHARDLINE,
) -> dict[str, Series]:
    """Shardline runs once a round, in the middle, and that run is paired with every peer's."""
    peers = [peer for peer in peers if workload.name not in peer.left_out]
    before, after = peers[: len(peers) // 2], peers[len(peers) // 2 :]
    # The first and the last peer listed, the two main baselines, run right beside Shardline.
    order = [*reversed(before), ours, *reversed(after)]

    runs: dict[str, list[Figures]] = {contender.name: [] for contender in order}
    for number in range(1, rounds + 1):
        for contender in order:
            figures = _run(work, workload, contender, seconds)
            runs[contender.name].append(figures)
            progress(
                f"{workload.name}, run {number} of {rounds}, {contender.name}: "
                f"{figures.records_per_s:,.0f} records/s"
            )
    return {
        name: Series(own, runs[ours.name], WARM_UP_S, seconds, describe_machine())
        for name, own in runs.items()
    }


def _run(work: WorkFolder, workload: Workload, contender: Contender, seconds: float) -> Figures:
    python = work.python(contender.environment) if contender.environment else None
    folder = work.shards(workload.data)
    warm_page_cache(workload.data.paths(folder))
    keywords = {
        "pipeline": contender.pipeline,
        "name": workload.name,
        "folder": str(folder),
        "warm_up_s": WARM_UP_S,
        "seconds": seconds,
    }
    deadline_s = WARM_UP_S + seconds + START_AND_STOP_DEADLINE_S
    result = run_program("time_loader", keywords, peer_python=python, deadline_s=deadline_s)
    return Figures(**result)
