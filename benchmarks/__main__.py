"""The command `python -m benchmarks`: Shardline's speed beside its peers'."""

from pathlib import Path

import click

from benchmarks import report
from benchmarks.compare import compare
from benchmarks.contenders import PEERS, SHARDLINE
from benchmarks.figures import Runs
from benchmarks.output import progress
from benchmarks.work_folder import open_work_folder, work_option
from benchmarks.workloads import WORKLOADS

NO_PEER = "none"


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
    default=list(PEERS),
    help="A loader to time beside Shardline; may be repeated.  [default: all]",
)
@click.option(
    "--runs",
    type=click.IntRange(min=1),
    default=report.ENOUGH_RUNS,
    show_default=True,
    help="Runs of each loader on each workload.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, min_open=True),
    default=6.0,
    show_default=True,
    help="Timed length of a run, after its warm-up.",
)
@work_option
def main(
    workload_names: tuple[str, ...],
    peer_names: tuple[str, ...],
    runs: int,
    seconds: float,
    work: Path,
) -> None:
    """Time Shardline beside its peers, and print a Markdown table.

    The first use installs the peers and writes the shards, about 4 GB in all. CPU time is the
    whole machine's, so leave the machine otherwise idle.
    """
    workloads = [workload for name, workload in WORKLOADS.items() if name in workload_names]
    contenders = [SHARDLINE, *(peer for name, peer in PEERS.items() if name in peer_names)]
    results: dict[str, Runs] = {}
    with open_work_folder(work) as folder:
        # All shards first, so that missing source data shows before any time is spent on runs.
        for workload in workloads:
            folder.shards(workload.data)
        for workload in workloads:
            results[workload.name] = compare(folder, workload, contenders, runs, seconds)
            # Saved as it grows, so that a later failure loses nothing.
            saved = folder.save("speed.json", report.as_json(results, seconds))
    click.echo(report.as_markdown(results, runs, seconds))
    progress(f"Raw figures: {saved}")


if __name__ == "__main__":
    main()
