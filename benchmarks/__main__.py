"""The command `python -m benchmarks`: compares Shardline's speed with other loaders' (peers)."""

from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks import report
from benchmarks.compare import compare, prepare
from benchmarks.contenders import PEERS, SHARDLINE, Contender, default_peers
from benchmarks.errors import BenchmarkError
from benchmarks.options import seconds_option
from benchmarks.output import progress
from benchmarks.publish import PAGE, publish, surroundings
from benchmarks.work_folder import WorkFolder, open_work_folder, work_option
from benchmarks.workloads import WORKLOADS, Workload

NO_PEER = "none"
SAVED = "speed.json"


@click.command()
@click.option(
    "--workload",
    "workload_names",
    type=click.Choice(list(WORKLOADS)),
    multiple=True,
    default=list(WORKLOADS),
    help="A workload to time; may be repeated.  [default: all]",
)
@click.option(
    "--peer",
    "peer_names",
    type=click.Choice([*PEERS, NO_PEER]),
    multiple=True,
    help="A loader to time beside Shardline; may be repeated.  "
    "[default: all, but only tf.data on a workload that varies another]",
)
@click.option(
    "--runs",
    type=click.IntRange(min=1),
    default=report.ENOUGH_RUNS,
    show_default=True,
    help="Runs of each loader on each workload.",
)
@seconds_option
@click.option(
    "--publish",
    "publishing",
    is_flag=True,
    help="Write all saved figures to docs/performance.md and docs/speed.svg.",
)
@click.option("--saved", is_flag=True, help="Time nothing, and use the figures that are saved.")
@work_option
def main(
    workload_names: tuple[str, ...],
    peer_names: tuple[str, ...],
    runs: int,
    seconds: float,
    publishing: bool,
    saved: bool,
    work: Path,
) -> None:
    """Time Shardline beside its peers, and print Markdown tables.

    Figures are saved in the work folder. New ones replace those of the same workload and loader,
    the others stay, and the tables show them all.

    The first use installs the peers and writes the shards, about 13 GB in all, and more where pip's
    torch is a CUDA build. CPU time is the whole machine's, so leave the machine otherwise idle.
    """
    if publishing:
        surroundings(PAGE)  # a page without its markers is refused before the runs
    with open_work_folder(work) as folder:
        if not saved:
            workloads = [WORKLOADS[name] for name in WORKLOADS if name in workload_names]
            named = [PEERS[name] for name in PEERS if name in peer_names]
            cases = [(each, named if peer_names else default_peers(each)) for each in workloads]
            _time(folder, cases, runs, seconds)
        results = report.in_order(folder.load(SAVED))
    if not results:
        raise BenchmarkError(f"{work} has no saved figures. Run without --saved first.")
    click.echo(report.as_markdown(results))
    progress(f"Raw figures: {work / SAVED}")
    if publishing:
        publish(results, PAGE)


def _time(
    folder: WorkFolder,
    cases: Sequence[tuple[Workload, Sequence[Contender]]],
    runs: int,
    seconds: float,
) -> None:
    results = folder.load(SAVED)
    for workload, peers in cases:
        prepare(folder, workload, [SHARDLINE, *peers])
    for workload, peers in cases:
        timed = compare(folder, workload, peers, runs, seconds)
        results.setdefault(workload.name, {}).update(timed)
        # Saved as it grows, so that a later failure loses nothing.
        folder.save(SAVED, results)


if __name__ == "__main__":
    main()
