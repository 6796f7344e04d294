"""The command `python -m benchmarks.latency`: the wait for the first batch of each epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import click

from benchmarks.compare import START_AND_STOP_DEADLINE_S, WARM_UP_S
from benchmarks.machine import describe_machine
from benchmarks.options import POSITIVE_SECONDS, runs_option
from benchmarks.output import markdown_table, progress
from benchmarks.releases import OTHER, THIS, Release, against_option, find_releases, in_turn
from benchmarks.work_folder import WorkFolder, open_work_folder, warm_page_cache, work_option
from benchmarks.workloads import WORKERS, WORKLOADS, Workload

SHUFFLE = 10_000
# Whether the workers have started and the shards are indexed before the clock starts.
_STARTS = {"Making the Loader": False, "Workers started, shards indexed": True}

_EPOCH_WORKLOADS = ("jpeg", "tabular")
# An epoch of these shards has at least twice the rows of either workload's shuffle buffer.
_EPOCH_SHARDS = 4
_STEP_OVER_BATCH_TIME, _SHORTEST_STEP_S = 3, 0.05

# Seconds to the first batch: by start, then by release, one for each run.
FirstBatches = Mapping[str, Mapping[str, Sequence[float]]]


@dataclass(frozen=True)
class EpochWaits:
    """One workload's runs with a trainer that sleeps for `step_s` after each batch."""

    step_s: float
    # By release, then run, then epoch, then batch.
    waits_s: Mapping[str, Sequence[Sequence[Sequence[float]]]]


@click.command()
@click.option("--workers", type=click.IntRange(min=1), default=WORKERS, show_default=True)
@click.option(
    "--step",
    type=POSITIVE_SECONDS,
    help=f"Seconds of a training step.  [default: {_STEP_OVER_BATCH_TIME} times the loader's time "
    f"per batch, and at least {_SHORTEST_STEP_S}]",
)
@click.option("--only", type=click.Choice(["start", "epochs"]), help="Measure just one of the two.")
@against_option
@runs_option
@work_option
def main(
    workers: int, step: float | None, only: str | None, against: Path | None, runs: int, work: Path
) -> None:
    """Time a loader's first batch, and a slow trainer's wait when a later epoch starts."""
    releases = find_releases(against)
    with open_work_folder(work) as folder:
        if only != "epochs":
            first_batches = _time_first_batches(folder, releases, workers, runs)
            click.echo(f"The first jpeg batch, with shuffle={SHUFFLE:_}:\n")
            click.echo(first_batch_table(first_batches) + "\n")
        if only != "start":
            waits = {
                name: _time_epochs(folder, WORKLOADS[name], releases, workers, runs, step)
                for name in _EPOCH_WORKLOADS
            }
            click.echo("The wait for a later epoch's first batch, as a share of a step:\n")
            click.echo(epoch_table(waits) + "\n")
    click.echo(f"Medians of {runs} runs with workers={workers}. {describe_machine()}.")


def _time_first_batches(
    folder: WorkFolder, releases: Sequence[Release], workers: int, rounds: int
) -> FirstBatches:
    workload = WORKLOADS["jpeg"]
    paths = workload.data.paths(folder.shards(workload.data))
    keywords = _keywords(workload, paths, workers) | {"shuffle": SHUFFLE}
    seconds: dict[str, dict[str, list[float]]] = {
        start: {release.name: [] for release in releases} for start in _STARTS
    }
    for number in range(1, rounds + 1):
        for start, started in _STARTS.items():
            for release in in_turn(releases, number):
                warm_page_cache(paths)
                run = release.run(
                    "time_first_batch", keywords | {"started": started}, START_AND_STOP_DEADLINE_S
                )
                seconds[start][release.name].append(run["seconds"])
                progress(
                    f"{start}, run {number} of {rounds}, {release.name} release: "
                    f"{run['seconds']:.2f} s"
                )
    return seconds


def _time_epochs(
    folder: WorkFolder,
    workload: Workload,
    releases: Sequence[Release],
    workers: int,
    rounds: int,
    step_s: float | None,
) -> EpochWaits:
    paths = workload.data.paths(folder.shards(workload.data))[:_EPOCH_SHARDS]
    keywords = _keywords(workload, paths, workers)
    warm_page_cache(paths)
    step_s = step_s or step_for(workload, [_rate(release, keywords) for release in releases])
    steps = 2 * workload.data.count * len(paths) / workload.data.shards / workload.batch_size
    deadline_s = steps * step_s + START_AND_STOP_DEADLINE_S
    waits: dict[str, list[list[list[float]]]] = {release.name: [] for release in releases}
    for number in range(1, rounds + 1):
        for release in in_turn(releases, number):
            run = release.run("time_epochs", keywords | {"step_s": step_s}, deadline_s)
            waits[release.name].append(run["waits_s"])
            firsts = " and ".join(f"{1e3 * epoch[0]:,.1f}" for epoch in run["waits_s"][1:])
            progress(
                f"{workload.name}, run {number} of {rounds}, {release.name} release: {firsts} ms"
            )
    return EpochWaits(step_s, waits)


def _keywords(workload: Workload, paths: Sequence[Path], workers: int) -> dict[str, object]:
    return {"name": workload.name, "paths": list(map(str, paths)), "workers": workers}


def _rate(release: Release, keywords: dict[str, object]) -> float:
    """Records a second for a trainer that never sleeps."""
    lengths = {"warm_up_s": WARM_UP_S, "seconds": WARM_UP_S}
    run = release.run("time_scaling", keywords | lengths, START_AND_STOP_DEADLINE_S)
    return float(run["records_per_s"])


def step_for(workload: Workload, records_per_s: Sequence[float]) -> float:
    """A step that is clearly longer than the slower release takes to make a batch."""
    return max(_STEP_OVER_BATCH_TIME * workload.batch_size / min(records_per_s), _SHORTEST_STEP_S)


def first_batch_table(first_batches: FirstBatches) -> str:
    rows = []
    for start, seconds in first_batches.items():
        ours = median(seconds[THIS])
        row = {"Timed from": start, "Seconds": f"{ours:.2f}"}
        if OTHER in seconds:
            theirs = median(seconds[OTHER])
            row |= {"Other release": f"{theirs:.2f}", "Sooner by": f"{theirs / ours:.1f}x"}
        rows.append(row)
    return markdown_table(list(rows[0]), [list(row.values()) for row in rows], labels=1)


def epoch_table(results: Mapping[str, EpochWaits]) -> str:
    """The last column, of epoch 2's other batches, shows a wait that was only put off."""
    rows = []
    for name, timed in results.items():
        for release, runs in timed.waits_s.items():
            second, third = ([run[epoch][0] for run in runs] for epoch in (1, 2))
            others = [wait for run in runs for wait in run[1][1:]]
            waits = median(second), median(third), max(second + third), max(others)
            shares = [f"{wait / timed.step_s:.1%}" for wait in waits]
            rows.append([name, release, f"{1e3 * timed.step_s:,.0f}", *shares])
    header = "Workload", "Release", "Step, ms", "Epoch 2", "Epoch 3", "Worst", "Worst in mid-epoch"
    return markdown_table(header, rows, labels=2)


if __name__ == "__main__":
    main()
