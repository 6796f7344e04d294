"""The command `python -m benchmarks.remote`: the jpeg workload from a slow, failing S3 server."""

import os
import random
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any, TypeAlias

import click

import shardline as sl
from benchmarks.compare import START_AND_STOP_DEADLINE_S, WARM_UP_S
from benchmarks.errors import BenchmarkError
from benchmarks.launch import run_command, run_program
from benchmarks.machine import describe_machine
from benchmarks.output import markdown_table, progress
from benchmarks.records import JPEG_LABEL_KEY
from benchmarks.s3_server import Fault, S3Server, serving
from benchmarks.work_folder import open_work_folder, warm_page_cache, work_option
from benchmarks.workloads import WORKLOADS

WORKLOAD = WORKLOADS["jpeg"]
DELAY_S, FAILING = 0.05, 0.02
TARGET, ALL_CACHED_TARGET = 0.85, 0.95  # of the local rate
HALF_CACHED_FETCHES = 0.55  # of the data, at most
FAULTS: tuple[Fault, ...] = (500, 503, "reset", "cut")
LOCAL = "local"
# The bound of the data cache, as a multiple of the data's size.
CACHES = {"none": 0.0, "half": 0.5, "all": 2.0}


@dataclass
class Row:
    """One way to read the shards, and its figures."""

    paths: list[str]
    cached: str = "none"
    options: dict[str, Any] = field(default_factory=dict)
    fetched: float = 0.0  # the share of the data that a later epoch downloads
    runs: list[dict[str, Any]] = field(default_factory=list)

    def median(self, figure: str) -> float:
        return float(median(run[figure] for run in self.runs))


Rows: TypeAlias = dict[str, Row]


@click.command()
@click.option("--runs", type=click.IntRange(min=1), default=3, show_default=True)
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, min_open=True),
    default=10,
    show_default=True,
    help="Timed length of a run, after its warm-up.",
)
@click.option(
    "--cached",
    type=click.Choice(list(CACHES)),
    multiple=True,
    default=list(CACHES),
    show_default=True,
    help="How much of the data the data cache holds. May be repeated.",
)
@work_option
def main(runs: int, seconds: float, cached: Sequence[str], work: Path) -> None:
    """Time the jpeg workload on local files and over S3 on loopback, by turns.

    The server adds 50 ms to every request, fails one in fifty, and shares the machine's CPUs.
    Exits with 1 if a remote rate is under 85% of the local one, or 95% with all the data cached,
    or if an epoch fetches over 55% of the data with half of it cached.
    """
    with open_work_folder(work) as folder:
        shards = WORKLOAD.data.paths(folder.shards(WORKLOAD.data))
        rows = measure(shards, runs, seconds, cached, work)
    click.echo(as_markdown(rows))
    if missed := misses(rows):
        raise BenchmarkError(" ".join(missed))


def measure(
    shards: list[Path], rounds: int, seconds: float, cached: Sequence[str], work: Path
) -> Rows:
    """The caches are made under `work`, so that they are on the same disk as the local shards."""
    size = sum(shard.stat().st_size for shard in shards)
    with tempfile.TemporaryDirectory(dir=work.resolve()) as root, serving(Path(root)) as server:
        _use_only(server)
        buckets = {name: _bucket(server, name, shards) for name in ("unindexed", "indexed")}
        command = [sys.executable, "-m", "shardline", "index", str(server.root / "indexed")]
        run_command(command, what="shardline index", deadline_s=START_AND_STOP_DEADLINE_S)
        rows = {LOCAL: Row(list(map(str, shards)))}
        for share, (bucket, paths) in product(cached, buckets.items()):
            name, row = f"S3, {bucket}", Row(paths, share)
            if bound := int(CACHES[share] * size):
                name += f", {share} cached"
                row.options = {"data_cache": f"{root}/{bucket}.{share}", "data_cache_bytes": bound}
                _fetched_bytes(server, row, seed=1)
            row.fetched, rows[name] = _fetched_bytes(server, row, seed=2) / size, row
        os.sync()  # or the kernel would write the caches out during the timings
        _make_unreliable(server)
        for number, (name, row) in product(range(1, rounds + 1), rows.items()):
            warm_page_cache(shards)
            row.runs.append(run := _run(row, seconds))
            progress(f"run {number} of {rounds}, {name}: {run['records_per_s']:,.0f} records/s")
    return rows


def _fetched_bytes(server: S3Server, row: Row, seed: int) -> int:
    """Read one shuffled epoch in this process, and count the bytes that the server is asked for."""
    server.requests.clear()
    labels = sl.Dataset(row.paths, {"label": sl.Fixed("int64", key=JPEG_LABEL_KEY)})
    options = sl.Options(**row.options)
    with sl.Loader(
        labels, WORKLOAD.batch_size, shuffle=WORKLOAD.shuffle, seed=seed, workers=0, options=options
    ) as loader:
        for _ in loader:
            pass
    return sum(len(request.span or ()) for request in server.requests)


def _bucket(server: S3Server, name: str, shards: list[Path]) -> list[str]:
    (server.root / name).mkdir()
    for shard in shards:
        (server.root / name / shard.name).symlink_to(shard)
    return [f"s3://{name}/{shard.name}" for shard in shards]


def _use_only(server: S3Server) -> None:
    """Sets the environment so that no process uses another S3 account or endpoint."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(server.environment())


def _make_unreliable(server: S3Server) -> None:
    draws = random.Random(0)
    server.delay_s = DELAY_S
    server.fault = lambda _: draws.choice(FAULTS) if draws.random() < FAILING else None


def _run(row: Row, seconds: float) -> dict[str, Any]:
    keywords = {"name": WORKLOAD.name, "paths": row.paths, "options": row.options}
    times = {"warm_up_s": WARM_UP_S, "seconds": seconds}
    deadline_s = WARM_UP_S + seconds + START_AND_STOP_DEADLINE_S
    return run_program("time_storage", keywords | times, peer_python=None, deadline_s=deadline_s)


def _share(rows: Rows, row: Row) -> float:
    return row.median("records_per_s") / rows[LOCAL].median("records_per_s")


def misses(rows: Rows) -> list[str]:
    """A sentence for each target that is missed."""
    found = []
    for name, row in rows.items():
        if _share(rows, row) < (target := ALL_CACHED_TARGET if row.cached == "all" else TARGET):
            found.append(f"{name}: under {target:.0%} of the local rate.")
        if row.cached == "half" and row.fetched > HALF_CACHED_FETCHES:
            found.append(f"{name}: over {HALF_CACHED_FETCHES:.0%} of the data is fetched.")
    return found


def as_markdown(rows: Rows) -> str:
    lines = [
        [
            name,
            f"{row.median('records_per_s'):,.0f}",
            f"{_share(rows, row):.0%}",
            f"{row.fetched:.1%}",
            f"{row.median('first_batch_s'):.1f}",
            f"{row.median('idle'):.0%}",
        ]
        for name, row in rows.items()
    ]
    header = [
        "Storage",
        "Records/s",
        "Of local",
        "Fetched in an epoch",
        "First batch, s",
        "CPUs idle",
    ]
    table = markdown_table(header, lines, labels=1)
    return f"{table}\n\nMedians of {len(rows[LOCAL].runs)} runs on {describe_machine()}."


if __name__ == "__main__":
    main()
