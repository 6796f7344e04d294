"""Turns timed runs into Markdown: tables of rates and of costs, and how they were taken."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from benchmarks.contenders import CONTENDERS, SHARDLINE, Contender
from benchmarks.figures import Results, Series
from benchmarks.output import markdown_table, megabytes
from benchmarks.workloads import WORKLOADS

# With fewer, one disturbed run moves the median.
ENOUGH_RUNS = 3
ENOUGH_SECONDS = 5.0

_COSTS_HEADER = (
    "Workload",
    "Loader",
    "Records/s",
    "Shardline's lead (range)",
    "CPU µs/record",
    "Trainer's share",
    "Peak MB",
    "First batch, s",
)


def in_order(results: Results) -> Results:
    """Sorts results as the workloads and loaders are listed, whichever was run first."""
    return {
        workload: {name: timed[name] for name in CONTENDERS if name in timed}
        for workload in WORKLOADS
        if (timed := results.get(workload))
    }


def rate_and_lead(name: str, series: Series) -> str:
    rate = f"{series.records_per_s:,.0f}"
    return rate if name == SHARDLINE.name else f"{rate} ({median(series.leads):.2f}x)"


def lead_and_range(series: Series) -> str:
    return _ratio_and_range(series.leads)


def as_markdown(results: Results) -> str:
    rates = [
        [workload, *(_rate(workload, contender, timed) for contender in CONTENDERS.values())]
        for workload, timed in results.items()
    ]
    costs = [
        [workload, name, *_costs(name, series)]
        for workload, timed in results.items()
        for name, series in timed.items()
    ]
    return "\n\n".join(
        [
            "Records per second, with Shardline's lead over each peer in brackets:",
            markdown_table(("Workload", *CONTENDERS), rates, labels=1),
            *_reading_section(results),
            "What each loader costs:",
            markdown_table(_COSTS_HEADER, costs, labels=2),
            _method(results),
        ]
    )


def _rate(workload: str, contender: Contender, timed: Mapping[str, Series]) -> str:
    if contender.name in timed:
        return rate_and_lead(contender.name, timed[contender.name])
    return f"*{contender.left_out.get(workload, 'not run')}*"


def _ratio_and_range(ratios: Sequence[float]) -> str:
    return f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def _reading_section(results: Results) -> list[str]:
    rows = [
        [
            workload,
            name,
            *(f"{median(rates):,.0f}" for rates in zip(*series.reading_rates, strict=True)),
            _ratio_and_range([ours / theirs for ours, theirs in series.reading_rates]),
        ]
        for workload, timed in results.items()
        for name, series in timed.items()
        if name != SHARDLINE.name and series.reading_rates
    ]
    if not rows:
        return []
    return [
        "Records per second when the trainer also reads every value of its batches:",
        markdown_table(
            ("Workload", "Peer", "Shardline", "The peer", "Lead (range)"), rows, labels=2
        ),
    ]


def _costs(name: str, series: Series) -> list[str]:
    runs = series.runs
    return [
        f"{series.records_per_s:,.0f}",
        "" if name == SHARDLINE.name else lead_and_range(series),
        f"{median(run.cpu_us_per_record for run in runs):,.2f}",
        f"{median(run.trainer_share for run in runs):.0%}",
        megabytes(median(run.peak_rss_bytes for run in runs)),
        f"{median(run.first_batch_s for run in runs):.2f}",
    ]


def _method(results: Results) -> str:
    named = [pair for timed in results.values() for pair in timed.items()]
    every = [series for _, series in named]
    lengths = _distinct(
        " or ",
        (
            f"{len(one.runs)} of {one.seconds:g} s, after {one.warm_up_s:g} s of warm-up"
            for one in every
        ),
    )
    versions = _distinct(", ", (f"{name} {series.runs[0].version}" for name, series in named))
    lines = [
        f"Figures are medians. Runs per loader: {lengths}.",
        "A lead is the median ratio to Shardline's run in the same round.",
        "CPU is the whole machine's, and the trainer's share is the part in the calling process.",
        "Peak memory is the sum of every process's own peak RSS, with shared memory counted once.",
        f"{versions}; {_distinct(' or ', (series.machine for series in every))}.",
    ]
    if any(len(one.runs) < ENOUGH_RUNS or one.seconds < ENOUGH_SECONDS for one in every):
        lines.append(
            f"Only a rough guide: figures to quote need {ENOUGH_RUNS} runs of {ENOUGH_SECONDS:g} s."
        )
    return "\n".join(lines)


def _distinct(separator: str, texts: Iterable[str]) -> str:
    return separator.join(dict.fromkeys(texts))
