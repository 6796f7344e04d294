"""The command `python -m benchmarks.memory`: whether each Shardline process's RSS stays flat."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from benchmarks.launch import run_program
from benchmarks.machine import describe_machine
from benchmarks.output import markdown_table, megabytes, progress
from benchmarks.process_tree import ProcessMemory
from benchmarks.roles import role_of
from benchmarks.work_folder import WorkFolder, open_work_folder, work_option
from benchmarks.workloads import MNIST, MNIST_TENTH, ShardSet

EPOCH_DEADLINE_S = 120

_HEADER = ("Scenario", "Process", "Early MB", "Final MB", "Peak MB")

# The process tree at two moments, "early" and "final", as `watch_memory` returns it.
Snapshots = Mapping[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class Scenario:
    title: str
    data: ShardSet
    epochs: int
    stall_s: float = 0


@click.command()
@click.option(
    "--epochs",
    type=click.IntRange(min=1),
    default=50,
    show_default=True,
    help="Length of the long run.",
)
@click.option(
    "--stall",
    type=click.FloatRange(min=0),
    default=8.0,
    show_default=True,
    help="Seconds for which the stalled consumer takes no batch.",
)
@work_option
def main(epochs: int, stall: float, work: Path) -> None:
    """Measure each process's RSS over many epochs, in a stall, and with ten times the data."""
    scenarios = [
        Scenario(f"{epochs} epochs", MNIST, epochs),
        Scenario(f"stalled for {stall:g} s", MNIST, epochs=1, stall_s=stall),
        # These two deliver equally many records, so they differ only in the size of the data.
        Scenario(f"{MNIST_TENTH.count:,} records", MNIST_TENTH, epochs=20),
        Scenario(f"{MNIST.count:,} records", MNIST, epochs=2),
    ]
    with open_work_folder(work) as folder:
        results = {scenario.title: _measure(folder, scenario) for scenario in scenarios}
        saved = folder.save("memory.json", {"machine": describe_machine(), "scenarios": results})
    rows = [row for title, snapshots in results.items() for row in _rows(title, snapshots)]
    click.echo(markdown_table(_HEADER, rows, labels=2))
    click.echo("\nRSS on the mnist workload. Early is a few windows in, before any stall.")
    click.echo(f"{describe_machine()}.")
    progress(f"Raw figures: {saved}")


def _measure(work: WorkFolder, scenario: Scenario) -> Snapshots:
    keywords = {
        "name": scenario.data.name,
        "folder": str(work.shards(scenario.data)),
        "epochs": scenario.epochs,
        "stall_s": scenario.stall_s,
    }
    progress(f"Measuring: {scenario.title}")
    deadline_s = scenario.epochs * EPOCH_DEADLINE_S + scenario.stall_s
    return run_program("watch_memory", keywords, peer_python=None, deadline_s=deadline_s)


def _rows(title: str, snapshots: Snapshots) -> Iterator[list[str]]:
    """A row per process. One that ended or began between the snapshots has a blank cell."""
    early, final = (
        {fields["pid"]: ProcessMemory(**fields) for fields in snapshots[moment]}
        for moment in ("early", "final")
    )
    trainer, *descendants = (early | final).values()
    roles = sorted(((_role(process), process) for process in descendants), key=lambda pair: pair[0])
    for role, process in [("trainer", trainer), *roles]:
        sizes = [
            megabytes(snapshot[process.pid].rss_bytes) if process.pid in snapshot else ""
            for snapshot in (early, final)
        ]
        yield [title, role, *sizes, megabytes(process.peak_rss_bytes)]
    shared = [megabytes(snapshot[trainer.pid].shared_bytes) for snapshot in (early, final)]
    yield [title, "shared memory", *shared, ""]


def _role(process: ProcessMemory) -> str:
    return role_of(process.command) or f"other (pid {process.pid})"


if __name__ == "__main__":
    main()
