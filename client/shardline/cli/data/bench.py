"""`shardline bench`: times the user's files at several worker counts, and names the bottleneck."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from time import perf_counter
from typing import Any

import click

import shardline as sl
from shardline._cpus import usable_cpus
from shardline_loader.errors import printable

from .. import _options
from .._terminal import echo_json, progress
from ._shards import find_dataset

# The warm-up's length, as a fraction of the timed part. It keeps the first batches out of the
# measurement, since their rows were already read during startup.
_WARM_UP = 1 / 3
_HEADER = "workers    records/s    MB/s  speed-up  first batch"


@dataclass(frozen=True)
class _Run:
    """The result for one worker count. The field names are keys of the JSON output."""

    workers: int
    records: int
    seconds: float
    records_per_second: float
    bytes_per_second: float
    first_batch_seconds: float
    stage_seconds: dict[str, float]
    bottleneck: str


@click.command(short_help="Time your own files by number of workers.")
@_options.files
@_options.split
@_options.partial
@_options.batch_size
@_options.number(
    "--shuffle",
    least=0,
    metavar="ROWS",
    help="Rows in the shuffle buffer; 0 keeps the files' order.  [default: as shuffle=True picks]",
)
@_options.number(
    "--workers",
    "counts",
    least=0,
    most=_options.MOST_WORKERS,
    multiple=True,
    help="A number of workers to time; 0 does all in this process. Repeatable.  "
    "[default: 0, 1, 2, 4 and so on, up to one per CPU]",
)
@_options.seconds(
    "--duration", least=0, default=3, help="Each run's timed part, after a warm-up a third as long."
)
@_options.json()
def bench(
    files: tuple[str, ...],
    split: str | None,
    partial: bool,
    batch_size: int,
    shuffle: int | None,
    counts: tuple[int, ...],
    duration: float,
    as_json: bool,
) -> None:
    """Time FILES with each number of workers, and name the bottleneck of the fastest run.

    FILES are paths, folders or patterns of TFRecord shards. Their features are inferred, no
    transform is applied, and batches are taken as fast as they come. Files that end early are read
    again, so those that fit in memory are timed from the page cache.

    For a pipeline with your own features and transforms, see Loader.stats().

    \b
    Examples:
      shardline bench 'data/train-*'
      shardline bench data --split train --workers 4 --workers 8 --json
    """
    dataset = find_dataset(files, split, partial)
    buffer = True if shuffle is None else shuffle
    runs: list[_Run] = []
    for workers in sorted(set(counts or _default_worker_counts(usable_cpus()))):
        runs.append(_time_loader(dataset, batch_size, buffer, workers, duration))
        if not as_json:
            if len(runs) == 1:
                click.echo(_HEADER)
            click.echo(_table_row(runs[-1], runs[0]))
    fastest = max(runs, key=lambda run: run.records_per_second)
    if as_json:
        report = {
            "batch_size": batch_size,
            "shuffle": buffer,
            "runs": list(map(asdict, runs)),
            "fastest_workers": fastest.workers,
            "bottleneck": fastest.bottleneck,
        }
        echo_json(report)
    else:
        click.echo(f"\nFastest: workers={fastest.workers}, with a trainer that does no work.")
        click.echo(printable(fastest.bottleneck))


def _default_worker_counts(cpus: int) -> list[int]:
    return [0, *(2**power for power in range(cpus.bit_length())), cpus]


def _time_loader(
    dataset: sl.Dataset, batch_size: int, shuffle: bool | int, workers: int, seconds: float
) -> _Run:
    # Read all files locally, even if the environment sets a rank or a service address.
    loader = sl.Loader(
        dataset,
        batch_size,
        shuffle=shuffle,
        workers=workers,
        address="",
        repeat=True,
        rank=0,
        world_size=1,
    )
    with loader:
        batches = iter(loader)
        next(batches)
        _drain(batches, batch_size, seconds * _WARM_UP, f"Warming up, workers={workers}")
        before = loader.stats()
        elapsed = _drain(batches, batch_size, seconds, f"Timing, workers={workers}")
        after = loader.stats()
    records = after["rows"] - before["rows"]
    return _Run(
        workers=workers,
        records=records,
        seconds=elapsed,
        records_per_second=records / elapsed,
        bytes_per_second=(after["bytes_read"] - before["bytes_read"]) / elapsed,
        first_batch_seconds=after["first_batch_seconds"],
        stage_seconds=after["stage_seconds"],
        bottleneck=after["bottleneck"],
    )


def _drain(batches: Iterator[Any], batch_size: int, seconds: float, label: str) -> float:
    """Takes batches, at least one, until `seconds` have passed. Returns the time taken."""
    with progress(label) as bar:
        began = perf_counter()
        while True:
            next(batches)
            bar.update(batch_size)
            if (elapsed := perf_counter() - began) >= seconds:
                return elapsed


def _table_row(run: _Run, first: _Run) -> str:
    speed_up = run.records_per_second / first.records_per_second
    return (
        f"{run.workers:7}  {run.records_per_second:11,.0f}  {run.bytes_per_second / 1e6:6,.0f}  "
        f"{speed_up:7.2f}x  {run.first_batch_seconds:9.2f} s"
    )
