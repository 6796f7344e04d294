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


def prepare(work: WorkFolder, workload: Workload, contenders: Sequence[Contender]) -> None:
    """Makes the environments and shards for a comparison, so that a failure costs no timed runs."""
    for contender in contenders:
        if workload.name not in contender.left_out:
            work.shards(contender.data(workload))
            if contender.environment:
                work.python(contender.environment)


def compare(
    work: WorkFolder,
    workload: Workload,
    peers: Sequence[Contender],
    rounds: int,
    seconds: float,
    ours: Contender = SHARDLINE,
) -> dict[str, Series]:
    """Shardline runs once a round, in the middle, and that run is paired with every peer's.

    Beside a peer with `reading_trainer`, both loaders are also timed with that trainer.
    """
    peers = [peer for peer in peers if workload.name not in peer.left_out]
    before, after = peers[: len(peers) // 2], peers[len(peers) // 2 :]
    # The first and the last peer listed, the two main baselines, run right beside Shardline.
    order = [*reversed(before), ours, *reversed(after)]
    reading = [peer for peer in peers if peer.reading_trainer]
    if reading:
        reading.append(ours)

    runs: dict[str, list[Figures]] = {contender.name: [] for contender in order}
    for number in range(1, rounds + 1):
        for contender in order:
            figures = _run(work, workload, contender, seconds, read=contender in reading)
            runs[contender.name].append(figures)
            progress(
                f"{workload.name}, run {number} of {rounds}, {contender.name}: "
                f"{figures.records_per_s:,.0f} records/s"
            )
    return {
        name: Series(own, runs[ours.name], WARM_UP_S, seconds, describe_machine())
        for name, own in runs.items()
    }


def _run(
    work: WorkFolder, workload: Workload, contender: Contender, seconds: float, *, read: bool
) -> Figures:
    python = work.python(contender.environment) if contender.environment else None
    data = contender.data(workload)
    folder = work.shards(data)
    warm_page_cache(data.paths(folder))
    keywords = {
        "pipeline": contender.pipeline,
        "name": workload.name,
        "shard_set": data.name,
        "folder": str(folder),
        "warm_up_s": WARM_UP_S,
        "seconds": seconds,
        "read": read,
    }
    deadline_s = WARM_UP_S + 2 * seconds + START_AND_STOP_DEADLINE_S
    result = run_program("time_loader", keywords, peer_python=python, deadline_s=deadline_s)
    return Figures(**result)
