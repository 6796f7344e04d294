"""The command `python -m benchmarks.robotics`: `sl.Windows` on robot episodes, beside tf.data."""

import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import click

from benchmarks.contenders import TENSORFLOW
from benchmarks.episode_shards import SHARDS, mean_frame_bytes, paths_in, write_episodes
from benchmarks.episodes import FRAME_SIDE, STEPS
from benchmarks.launch import run_program
from benchmarks.machine import describe_machine
from benchmarks.options import POSITIVE_SECONDS, runs_option
from benchmarks.output import markdown_table, megabytes, progress
from benchmarks.work_folder import open_work_folder, warm_page_cache, work_option
from benchmarks.workloads import WORKERS

DEADLINE_S = 1800
POSITIVE = click.IntRange(min=1)

_OURS, _THEIRS = "windows_with_shardline", "windows_with_tfdata"
_TRIAL_SHUFFLE, _TRIAL_S = 3_000, 4

# What `time_windows` returns.
Run = Mapping[str, Any]


@click.command(context_settings={"show_default": True})
@click.option(
    "--episodes",
    type=click.IntRange(min=SHARDS),
    default=2_000,
    help=f"Episodes of {STEPS} steps. Each takes about 3.4 MB on disk.",
)
@click.option("--shuffle", type=POSITIVE, default=100_000, help="Rows in the shuffle buffer.")
@click.option("--batch-size", type=POSITIVE, default=256, help="Rows in a batch.")
@click.option("--workers", type=POSITIVE, default=WORKERS, help="Cores that each loader is for.")
@click.option("--no-tfdata", is_flag=True, help="Measure only Shardline, and install nothing.")
@runs_option
@click.option("--seconds", type=POSITIVE_SECONDS, default=12, help="Least timed length of a run.")
@work_option
def main(
    episodes: int,
    shuffle: int,
    batch_size: int,
    workers: int,
    no_tfdata: bool,
    runs: int,
    seconds: float,
    work: Path,
) -> None:
    """Measure a robot policy's input in Shardline and in tf.data, and print a Markdown table.

    A row has two frames, which are decoded and cropped after the shuffle, and a chunk of actions.
    The targets in the table are for the default sizes.
    """
    with open_work_folder(work) as folder:
        python = None if no_tfdata else folder.python(TENSORFLOW)
        write = partial(write_episodes, count=episodes)
        paths = paths_in(folder.written(f"episodes-{episodes}", write))
        frame_bytes = mean_frame_bytes(paths[0])
        job = {"paths": list(map(str, paths)), "batch_size": batch_size, "shuffle": shuffle}
        lanes = _fastest_lanes(job, python, workers) if python else None
        ours: list[Run] = []
        theirs: list[Run] = []
        for number in range(1, runs + 1):
            warm_page_cache(paths)
            ours.append(_time_shardline(job | {"workers": workers}, seconds))
            progress(f"Shardline, run {number} of {runs}: {ours[-1]['rows_per_s']:,.0f} rows/s")
            if python:
                warm_page_cache(paths)
                theirs.append(_time(_THEIRS, job | {"lanes": lanes}, python, seconds=seconds))
                progress(f"tf.data, run {number} of {runs}: {theirs[-1]['rows_per_s']:,.0f} rows/s")
        figures = {"frame_bytes": frame_bytes, "lanes": lanes, "Shardline": ours, "tf.data": theirs}
        saved = folder.save("robotics.json", {"machine": describe_machine(), **figures})
    click.echo(table(ours, theirs, shuffle * frame_bytes))
    click.echo(
        f"\nMedians of {runs} runs on {episodes:,} episodes of {STEPS} JPEG frames, each "
        f"{FRAME_SIDE} by {FRAME_SIDE} and {frame_bytes / 1e3:.0f} KB,\nwith shuffle={shuffle:_}, "
        f"batches of {batch_size} and workers={workers}. The files are in the page cache.\n"
        "Memory is that of all processes, with shared memory counted once."
    )
    click.echo(f"{describe_machine()}.")
    progress(f"Raw figures: {saved}")


def _fastest_lanes(job: Mapping[str, Any], python: Path, workers: int) -> int:
    """Which form of the tf.data pipeline is fastest depends on the machine, so try each briefly."""
    trial = {**job, "shuffle": min(job["shuffle"], _TRIAL_SHUFFLE)}
    rates = {}
    for lanes in sorted({1, workers, workers + 1}):
        run = _time(_THEIRS, trial | {"lanes": lanes}, python, seconds=_TRIAL_S)
        rates[lanes] = run["rows_per_s"]
        progress(f"tf.data, trial with lanes={lanes}: {rates[lanes]:,.0f} rows/s")
    return max(rates, key=rates.__getitem__)


def _time_shardline(job: Mapping[str, Any], seconds: float) -> Run:
    """One start that counts the rows, and then a whole run that finds the counts in the cache."""
    with tempfile.TemporaryDirectory() as cache:
        arguments = {**job, "index_cache": cache}
        cold = _time(_OURS, arguments)
        # Shardline reads a buffer's worth at a time, so a shorter run could leave out the reading.
        warm = _time(_OURS, arguments, least_rows=job["shuffle"], seconds=seconds)
    return {**warm, "cold_first_batch_s": cold["first_batch_s"]}


def _time(
    pipeline: str, arguments: Mapping[str, object], python: Path | None = None, **lengths: float
) -> Run:
    keywords = {"pipeline": pipeline, "arguments": arguments, **lengths}
    deadline_s = DEADLINE_S + lengths.get("seconds", 0)
    return run_program("time_windows", keywords, peer_python=python, deadline_s=deadline_s)


def table(ours: Sequence[Run], theirs: Sequence[Run], encoded_bytes: float) -> str:
    """`encoded_bytes` is the size of one frame for each row of the shuffle buffer."""
    rate, seconds = "{:,.0f}".format, "{:.1f}".format
    rows = []
    for label, figure, shown, target in (
        ("Rows per second", "rows_per_s", rate, "ratio at least 1.5"),
        ("First batch, rows not yet counted, s", "cold_first_batch_s", seconds, "ratio under 1"),
        ("First batch, counts cached, s", "first_batch_s", seconds, "ratio under 1"),
        ("Peak memory, MB", "peak_bytes", megabytes, "ratio under 1"),
        ("Episodes in a batch", "episodes", rate, "at least 200"),
    ):
        own, peer = [run[figure] for run in ours], ["", ""]
        # tf.data counts nothing, so it has one kind of start.
        if other := [run[figure.removeprefix("cold_")] for run in theirs]:
            peer = [shown(median(other)), _ratio(own, other)]
        rows.append([label, shown(median(own)), *peer, target])
    multiple = median(run["buffer_bytes"] for run in ours) / encoded_bytes
    rows.append(["Buffer over its frames' encoded size", f"{multiple:.2f}", "", "", "at most 2.5"])
    peer_name = f"tf.data {theirs[0]['version']}" if theirs else "tf.data"
    return markdown_table(("", "Shardline", peer_name, "Ratio (range)", "Target"), rows, labels=1)


def _ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    ratios = [own / other for own, other in zip(ours, theirs, strict=True)]
    return f"{median(ours) / median(theirs):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


if __name__ == "__main__":
    main()
