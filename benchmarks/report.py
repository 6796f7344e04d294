"""Turns timed runs into the Markdown table and the JSON that backs it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import median

from benchmarks.compare import WARM_UP_S
from benchmarks.contenders import SHARDLINE
from benchmarks.figures import Figures, Runs
from benchmarks.machine import describe_machine
from benchmarks.output import markdown_table, megabytes

# With fewer, one disturbed run moves the median.
ENOUGH_RUNS = 3

_HEADER = (
    "Workload",
    "Loader",
    "Records/s",
    "Shardline's lead (range)",
    "CPU µs/record",
    "Trainer's share",
    "Peak MB",
    "First batch, s",
)


def as_markdown(results: Mapping[str, Runs], runs: int, seconds: float) -> str:
    rows = [
        _row(workload, name, by_contender)
        for workload, by_contender in results.items()
        for name in by_contender
    ]
    versions = {
        f"{name} {figures[0].version}": None
        for by_contender in results.values()
        for name, figures in by_contender.items()
    }
    lines = [
        markdown_table(_HEADER, rows, labels=2),
        "",
        f"Medians. Runs per loader: {runs}, each {seconds:g} s after {WARM_UP_S:g} s of warm-up.",
        "The lead is the median ratio of back-to-back runs. CPU is the whole machine's.",
        f"{', '.join(versions)}; {describe_machine()}.",
    ]
    if runs < ENOUGH_RUNS:
        lines.append(f"Only a rough guide: figures to quote need {ENOUGH_RUNS} runs or more.")
    return "\n".join(lines)


def as_json(results: Mapping[str, Runs], seconds: float) -> dict[str, object]:
    return {
        "machine": describe_machine(),
        "warm_up_s": WARM_UP_S,
        "seconds": seconds,
        "workloads": {
            workload: {name: list(map(_run_as_json, runs)) for name, runs in by_contender.items()}
            for workload, by_contender in results.items()
        },
    }


def _run_as_json(run: Figures) -> dict[str, object]:
    return {
        "records_per_s": run.records_per_s,
        "cpu_us_per_record": run.cpu_us_per_record,
        "trainer_share": run.trainer_share,
        **asdict(run),
    }


def _row(workload: str, name: str, by_contender: Runs) -> list[str]:
    runs = by_contender[name]
    return [
        workload,
        name,
        f"{median(run.records_per_s for run in runs):,.0f}",
        "" if name == SHARDLINE.name else _lead(by_contender[SHARDLINE.name], runs),
        f"{median(run.cpu_us_per_record for run in runs):.2f}",
        f"{median(run.trainer_share for run in runs):.0%}",
        megabytes(median(run.peak_rss_bytes for run in runs)),
        f"{median(run.first_batch_s for run in runs):.2f}",
    ]


def _lead(ours: Sequence[Figures], theirs: Sequence[Figures]) -> str:
    pairs = zip(ours, theirs, strict=True)
    ratios = [our.records_per_s / their.records_per_s for our, their in pairs]
    return f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
