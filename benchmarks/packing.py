"""The command `python -m benchmarks.packing`: the speed, fill and memory of `sl.Pack`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import click

from benchmarks.contenders import GRAIN
from benchmarks.document_shards import SHARDS, paths_in, write_documents, write_short_documents
from benchmarks.documents import ROW_TOKENS, documents, tally
from benchmarks.launch import run_program
from benchmarks.machine import describe_machine
from benchmarks.options import POSITIVE_SECONDS, ListCommand, runs_option
from benchmarks.output import markdown_table, megabytes, progress
from benchmarks.pipelines.packed_documents import BATCH_SIZE, SHUFFLE
from benchmarks.report import ENOUGH_SECONDS
from benchmarks.work_folder import WorkFolder, open_work_folder, warm_page_cache, work_option
from benchmarks.workloads import WORKERS

DEADLINE_S = 1800

WHOLE, SPLIT = "Shardline, whole documents", "Shardline, split documents"
_FILL_TARGETS = {WHOLE: 0.99, SPLIT: 0.995}
_RATIO_TARGET = 10
_PADDING_TARGET = 0.05

# What one of the programs returns.
Run = Mapping[str, Any]
# Each packer's runs, in the order of the rounds. A packer that is not Shardline's is Grain's.
Runs = Mapping[str, Sequence[Run]]


@click.command(cls=ListCommand)
@click.option(
    "--documents",
    "count",
    type=click.IntRange(min=SHARDS),
    default=50_000,
    show_default=True,
    help="Documents for the speed, the fill and the padding.",
)
@click.option(
    "--memory-documents",
    "memory_counts",
    type=click.IntRange(min=SHARDS),
    multiple=True,
    default=(1_000_000, 10_000_000),
    show_default=True,
    help="One or more numbers of short documents to count. Each takes about 100 bytes on disk.",
)
@click.option(
    "--bins",
    type=click.IntRange(min=1),
    multiple=True,
    default=(8, 32, 128, 1024),
    show_default=True,
    help="One or more numbers of bins for Grain. The ratios are to the fastest.",
)
@click.option("--no-grain", is_flag=True, help="Measure only Shardline, and install nothing.")
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    default=WORKERS,
    show_default=True,
    help="Shardline's worker processes.",
)
@runs_option
@click.option(
    "--seconds",
    type=POSITIVE_SECONDS,
    default=ENOUGH_SECONDS,
    show_default=True,
    help="Least timed length of Shardline's epochs in a run, and of its counting passes.",
)
@work_option
def main(
    count: int,
    memory_counts: tuple[int, ...],
    bins: tuple[int, ...],
    no_grain: bool,
    workers: int,
    runs: int,
    seconds: float,
    work: Path,
) -> None:
    """Measure `sl.Pack` against Grain's first-fit packer, and print Markdown tables.

    They give tokens per CPU-second and the fill of the rows, the padding with `bucket_by`, and the
    peak memory while `len(loader)` counts the packed rows.
    """
    expected = tally(documents(count))._asdict()
    with open_work_folder(work) as folder:
        paths = _shards(folder, "documents", write_documents, count)
        ours = {"paths": list(map(str, paths)), "workers": workers, **expected}
        grain = [] if no_grain else sorted(set(bins))
        speeds = _time_packers(
            folder, ours | {"seconds": seconds}, {"count": count, **expected}, grain, runs
        )
        progress("Measuring the padding")
        padding = run_program("measure_padding", ours, deadline_s=DEADLINE_S)
        memory = [_watch_counting(folder, each, workers) for each in sorted(set(memory_counts))]
        figures = {"speeds": speeds, "padding": padding, "memory": memory}
        saved = folder.save("packing.json", {"machine": describe_machine(), **figures})
    click.echo(speed_table(speeds))
    click.echo(
        f"\nMedians of {runs} runs on {count:,} documents of {expected['tokens']:,} tokens in all, "
        f"in rows of {ROW_TOKENS:,}.\nShardline reads TFRecord files and shuffles, with "
        f"workers={workers}. Its CPU time is that of all its processes.\n"
        "Counting is the one pass before the first epoch, without the workers' start."
    )
    if grain:
        click.echo(f"Grain packs documents in memory. The target ratio is {_RATIO_TARGET}.")
    click.echo(
        f"\nPadding in batches of {BATCH_SIZE} with shuffle={SHUFFLE}: "
        f"{padding['bucketed']:.1%} with bucket_by (target: under {_PADDING_TARGET:.0%}), "
        f"{padding['plain']:.1%} without.\n"
    )
    click.echo(_memory_table(memory))
    click.echo("\nPeak RSS during len(loader), with an empty index cache.")
    click.echo(f"{describe_machine()}.")
    progress(f"Raw figures: {saved}")


def _shards(
    folder: WorkFolder, kind: str, write: Callable[[Path, int], None], count: int
) -> list[Path]:
    return paths_in(folder.written(f"{kind}-{count}", lambda path: write(path, count)))


def _time_packers(
    folder: WorkFolder,
    ours: dict[str, Any],
    theirs: dict[str, Any],
    bins: Sequence[int],
    rounds: int,
) -> Runs:
    """Every round runs each packer once, so that drift in machine speed affects all alike."""
    python = folder.python(GRAIN) if bins else None
    runs: dict[str, list[Run]] = {}

    def note(name: str, run: Run) -> None:
        runs.setdefault(name, []).append(run)
        progress(
            f"{name}, run {len(runs[name])} of {rounds}: "
            f"{run['tokens_per_cpu_s']:,.0f} tokens per CPU-second"
        )

    for number in range(rounds):
        for name in (WHOLE, SPLIT):
            warm_page_cache(map(Path, ours["paths"]))
            keywords = ours | {"split": name == SPLIT}
            deadline_s = DEADLINE_S + 3 * ours["seconds"]
            note(name, run_program("time_packing", keywords, deadline_s=deadline_s))
        for each in bins:
            keywords = theirs | {"bins": each, "check": number == 0}
            run = run_program(
                "time_grain_packing", keywords, peer_python=python, deadline_s=DEADLINE_S
            )
            note(f"Grain {run['version']}, first fit, {each:,} bins", run)
    return runs


def _watch_counting(folder: WorkFolder, count: int, workers: int) -> Run:
    paths = _shards(folder, "short-documents", write_short_documents, count)
    progress(f"Counting {count:,} documents")
    keywords = {"paths": list(map(str, paths)), "workers": workers}
    run = run_program("watch_counting", keywords, deadline_s=DEADLINE_S)
    return run | {"file_bytes": sum(path.stat().st_size for path in paths)}


def speed_table(speeds: Runs) -> str:
    """A row for each packer. Shardline's have their ratio to Grain's fastest setting, if timed."""
    grain = [runs for name, runs in speeds.items() if name not in _FILL_TARGETS]
    fastest = max(grain, key=_median, default=None)
    rows = []
    for name, runs in speeds.items():
        ratio = counting = target = ""
        if name in _FILL_TARGETS:
            ratio = _ratio(runs, fastest) if fastest else ""
            counting = f"{_median(runs, 'counted_tokens_per_cpu_s') / 1e6:,.1f}"
            target = f"{_FILL_TARGETS[name]:g}"
        rate, fill = f"{_median(runs) / 1e6:,.1f}", f"{runs[0]['fill']:.4f}"
        rows.append([name, rate, ratio, counting, fill, target])
    header = ("Packer", "M tokens/CPU-s", "Of Grain (range)", "Counting, M/CPU-s", "Fill", "Target")
    return markdown_table(header, rows, labels=1)


def _ratio(ours: Sequence[Run], theirs: Sequence[Run]) -> str:
    ratios = [_median([own]) / _median([other]) for own, other in zip(ours, theirs, strict=True)]
    return f"{_median(ours) / _median(theirs):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"


def _median(runs: Sequence[Run], figure: str = "tokens_per_cpu_s") -> float:
    return median(float(run[figure]) for run in runs)


def _memory_table(runs: Sequence[Run]) -> str:
    header = ("Documents", "Ranges", "Files MB", "Trainer MB", "Largest worker MB", "Shared MB")
    sizes = ("file_bytes", "trainer_bytes", "worker_bytes", "shared_bytes")
    rows = [
        [f"{run['documents']:,}", f"{run['ranges']:,}", *(megabytes(run[size]) for size in sizes)]
        for run in runs
    ]
    return markdown_table(header, rows, labels=0)


if __name__ == "__main__":
    main()
