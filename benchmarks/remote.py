"""The command `python -m benchmarks.remote`: the jpeg workload from a slow, failing S3 server."""

import os
import random
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, TypeAlias

import click

from benchmarks.compare import START_AND_STOP_DEADLINE_S, WARM_UP_S
from benchmarks.errors import BenchmarkError
from benchmarks.launch import run_command, run_program
from benchmarks.machine import describe_machine
from benchmarks.output import markdown_table, progress
from benchmarks.s3_server import Fault, S3Server, serving
from benchmarks.work_folder import open_work_folder, warm_page_cache, work_option
from benchmarks.workloads import WORKLOADS

WORKLOAD = WORKLOADS["jpeg"]
DELAY_S, FAILING, TARGET = 0.05, 0.02, 0.7
FAULTS: tuple[Fault, ...] = (500, 503, "reset", "cut")
LOCAL = "local"

Runs: TypeAlias = Mapping[str, Sequence[Mapping[str, Any]]]


@click.command()
@click.option("--runs", type=click.IntRange(min=1), default=3, show_default=True)
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, min_open=True),
    default=10,
    show_default=True,
    help="Timed length of a run, after its warm-up.",
)
@work_option
def main(runs: int, seconds: float, work: Path) -> None:
    """Time the jpeg workload on local files and over S3 on loopback, by turns.

    The server adds 50 ms to every request, fails one in fifty, and shares the machine's CPUs.
    Exits with 1 if either remote rate is under 70% of the local one.
    """
    with open_work_folder(work) as folder:
        figures = measure(WORKLOAD.data.paths(folder.shards(WORKLOAD.data)), runs, seconds)
    click.echo(as_markdown(figures))
    if missed := [name for name in figures if _share(figures, name) < TARGET]:
        raise BenchmarkError(f"Under {TARGET:.0%} of the local rate: {'; '.join(missed)}.")


def measure(shards: list[Path], rounds: int, seconds: float) -> Runs:
    with tempfile.TemporaryDirectory() as root, serving(Path(root)) as server:
        sources = {
            LOCAL: list(map(str, shards)),
            "S3, unindexed": _bucket(server, "unindexed", shards),
            "S3, indexed": _bucket(server, "indexed", shards),
        }
        command = [sys.executable, "-m", "shardline", "index", str(server.root / "indexed")]
        run_command(command, what="shardline index", deadline_s=START_AND_STOP_DEADLINE_S)
        _make_unreliable(server)
        runs: dict[str, list[dict[str, Any]]] = {name: [] for name in sources}
        for number in range(1, rounds + 1):
            for name, paths in sources.items():
                warm_page_cache(shards)
                runs[name].append(run := _run(paths, seconds))
                rate = f"{run['records_per_s']:,.0f} records/s"
                progress(f"run {number} of {rounds}, {name}: {rate}")
    return runs


def _bucket(server: S3Server, name: str, shards: list[Path]) -> list[str]:
    (server.root / name).mkdir()
    for shard in shards:
        (server.root / name / shard.name).symlink_to(shard)
    return [f"s3://{name}/{shard.name}" for shard in shards]


def _make_unreliable(server: S3Server) -> None:
    """Sets the environment so that child processes use no other S3 account or endpoint."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(server.environment())
    draws = random.Random(0)
    server.delay_s = DELAY_S
    server.fault = lambda _: draws.choice(FAULTS) if draws.random() < FAILING else None


def _run(paths: list[str], seconds: float) -> dict[str, Any]:
    keywords = {"name": WORKLOAD.name, "paths": paths, "warm_up_s": WARM_UP_S, "seconds": seconds}
    deadline_s = WARM_UP_S + seconds + START_AND_STOP_DEADLINE_S
    return run_program("time_storage", keywords, peer_python=None, deadline_s=deadline_s)


def _median(runs: Runs, name: str, figure: str) -> float:
    return float(median(run[figure] for run in runs[name]))


def _share(runs: Runs, name: str) -> float:
    return _median(runs, name, "records_per_s") / _median(runs, LOCAL, "records_per_s")


def as_markdown(runs: Runs) -> str:
    rows = [
        [
            name,
            f"{_median(runs, name, 'records_per_s'):,.0f}",
            f"{_share(runs, name):.0%}",
            f"{_median(runs, name, 'first_batch_s'):.1f}",
            f"{_median(runs, name, 'idle'):.0%}",
        ]
        for name in runs
    ]
    header = ["Storage", "Records/s", "Of local", "First batch, s", "CPUs idle"]
    table = markdown_table(header, rows, labels=1)
    return f"{table}\n\nMedians of {len(runs[LOCAL])} runs on {describe_machine()}."


if __name__ == "__main__":
    main()
