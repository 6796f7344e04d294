"""The command `python -m benchmarks.formats`: Shardline beside each format's usual loader."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

from benchmarks.compare import WARM_UP_S, compare, prepare
from benchmarks.contenders import FORMATS, PEERS, SHARDLINE, Contender
from benchmarks.errors import BenchmarkError
from benchmarks.figures import Series
from benchmarks.machine import describe_machine
from benchmarks.options import ListCommand, runs_option, seconds_option
from benchmarks.output import markdown_table, progress
from benchmarks.report import lead_and_range
from benchmarks.work_folder import open_work_folder, work_option
from benchmarks.workloads import JPEG_HALF, MNIST_TENTH, WORKERS, WORKLOADS, Workload

SAVED = "formats.json"


class Case(NamedTuple):
    """A row of the table. Both loaders read the workload's copy in the peer's format."""

    file_format: str
    peer: Contender
    workload: Workload

    @property
    def name(self) -> str:
        return f"{self.file_format} {self.workload.name}"

    @property
    def ours(self) -> Contender:
        return replace(SHARDLINE, copy_format=self.peer.copy_format)


_DATASETS = Contender("datasets", "with_datasets", FORMATS, copy_format="parquet")
_WEBDATASET = Contender("webdataset", "with_webdataset", FORMATS, copy_format="tar")
_MNIST = replace(WORKLOADS["mnist"], data=MNIST_TENTH)
# Pillow, which those two peers decode with, always antialiases.
_ANTIALIASED = replace(WORKLOADS["jpeg-antialiased"], data=JPEG_HALF)

CASES = (
    Case("Parquet", _DATASETS, WORKLOADS["tabular"]),
    Case("Parquet", _DATASETS, WORKLOADS["tokens"]),
    Case("Parquet", _DATASETS, _ANTIALIASED),
    Case("tar", _WEBDATASET, _MNIST),
    Case("tar", _WEBDATASET, _ANTIALIASED),
    Case("ArrayRecord", PEERS["Grain"], _MNIST),
    Case("ArrayRecord", PEERS["Grain"], replace(WORKLOADS["jpeg"], data=JPEG_HALF)),
)
_FILE_FORMATS = list(dict.fromkeys(case.file_format for case in CASES))

# Each case, with the runs of its two loaders by name.
Timed = list[tuple[Case, Mapping[str, Series]]]


@click.command(cls=ListCommand)
@click.option(
    "--format",
    "file_formats",
    type=click.Choice(_FILE_FORMATS, case_sensitive=False),
    multiple=True,
    default=_FILE_FORMATS,
    help="One or more formats to time.  [default: all]",
)
@runs_option
@seconds_option
@work_option
def main(file_formats: tuple[str, ...], runs: int, seconds: float, work: Path) -> None:
    """Time Shardline and each format's usual loader in turns, and print a Markdown table.

    Exits with 1 unless Shardline is the faster one in every row.
    """
    cases = [case for case in CASES if case.file_format in file_formats]
    with open_work_folder(work) as folder:
        for case in cases:
            prepare(folder, case.workload, [case.peer])
        timed: Timed = [
            (case, compare(folder, case.workload, [case.peer], runs, seconds, case.ours))
            for case in cases
        ]
        saved = folder.save(SAVED, {case.name: series for case, series in timed})
    click.echo(table(timed))
    click.echo(
        f"\nMedians of {runs} paired runs of {seconds:g} s, after {WARM_UP_S:g} s of warm-up, "
        f"with {WORKERS} workers.\n{describe_machine()}."
    )
    progress(f"Raw figures: {saved}")
    if missed := misses(timed):
        raise BenchmarkError(f"Shardline is not faster than the peer on: {', '.join(missed)}.")


def table(timed: Timed) -> str:
    rows = []
    for case, series in timed:
        ours, theirs = series[SHARDLINE.name], series[case.peer.name]
        peer = f"{case.peer.name} {theirs.runs[0].version}"
        rates = (f"{each.records_per_s:,.0f}" for each in (ours, theirs))
        rows.append([case.file_format, case.workload.name, peer, *rates, lead_and_range(theirs)])
    header = ("Format", "Workload", "Peer", "Shardline, records/s", "The peer", "Lead (range)")
    return markdown_table(header, rows, labels=3)


def misses(timed: Timed) -> list[str]:
    """The names of the cases whose median lead is not above 1."""
    return [case.name for case, series in timed if median(series[case.peer.name].leads) <= 1]


if __name__ == "__main__":
    main()
