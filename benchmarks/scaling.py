"""The command `python -m benchmarks.scaling`: speed and CPU shares for each number of workers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

import click

from benchmarks.compare import START_AND_STOP_DEADLINE_S, WARM_UP_S
from benchmarks.machine import describe_machine
from benchmarks.options import POSITIVE_SECONDS, ListCommand, runs_option
from benchmarks.output import markdown_table, progress
from benchmarks.releases import OTHER, THIS, Release, against_option, find_releases, in_turn
from benchmarks.report import ENOUGH_SECONDS
from benchmarks.work_folder import open_work_folder, warm_page_cache, work_option
from benchmarks.workloads import WORKLOADS
from shardline._cpus import usable_cpus

_WORKLOADS = ("mnist", "cifar", "tabular", "tokens", "jpeg-normalized")
_SHARES = {"busiest_thread": "Busiest thread", "trainer": "Trainer", "broker": "Broker"}

# What `time_scaling` returns.
Run = Mapping[str, float]
# One workload's runs, by number of workers and then by release.
Runs = Mapping[int, Mapping[str, Sequence[Run]]]


@click.command(cls=ListCommand)
@click.option(
    "--workload",
    "names",
    type=click.Choice(list(WORKLOADS)),
    multiple=True,
    default=_WORKLOADS,
    show_default=True,
    help="One or more workloads to time.",
)
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    multiple=True,
    help="One or more numbers of workers.  [default: 1, 2, 4 and so on, up to all cores]",
)
@click.option("--read", is_flag=True, help="The trainer reads every value of each batch.")
@click.option("--tcp", is_flag=True, help="Use a broker and workers on loopback, over TCP.")
@against_option
@runs_option
@click.option(
    "--seconds",
    type=POSITIVE_SECONDS,
    default=ENOUGH_SECONDS,
    show_default=True,
    help="Timed length of a run, after its warm-up.",
)
@work_option
def main(
    names: tuple[str, ...],
    workers: tuple[int, ...],
    read: bool,
    tcp: bool,
    against: Path | None,
    runs: int,
    seconds: float,
    work: Path,
) -> None:
    """Time Shardline with each number of workers, and print a Markdown table.

    The table also gives the shares of the loader's CPU time that the trainer's busiest thread, the
    trainer's process and the broker take. More workers can't relieve those three, so a part with a
    share of 5% fills its core when the loader uses 20.
    """
    counts = sorted(set(workers)) or worker_counts(usable_cpus())
    releases = find_releases(against)
    results: dict[str, Runs] = {}
    with open_work_folder(work) as folder:
        sets = {name: WORKLOADS[name].data for name in names}
        shards = {name: data.paths(folder.shards(data)) for name, data in sets.items()}
        for name, paths in shards.items():
            results[name] = _measure(name, paths, counts, releases, runs, seconds, read, tcp)
            folder.save("scaling.json", results)
    click.echo(as_markdown(results))
    click.echo(
        f"\nMedians of {runs} runs of {seconds:g} s, with "
        f"{'workers over TCP' if tcp else 'local workers'} and a trainer that reads "
        f"{'every value' if read else 'no value'}.\n"
        "Shares are of the CPU time of the trainer and all of Shardline's processes.\n"
        f"{describe_machine()}."
    )
    progress(f"Raw figures: {work / 'scaling.json'}")


def worker_counts(cores: int) -> list[int]:
    """The powers of two below `cores`, and `cores` itself."""
    return [*(2**power for power in range((cores - 1).bit_length())), cores]


def _measure(
    name: str,
    paths: list[Path],
    counts: Sequence[int],
    releases: Sequence[Release],
    rounds: int,
    seconds: float,
    read: bool,
    tcp: bool,
) -> Runs:
    """Every round runs each case once, so that drift in machine speed affects all alike."""
    keywords = {
        "name": name,
        "paths": list(map(str, paths)),
        "warm_up_s": WARM_UP_S,
        "seconds": seconds,
        "read": read,
        "tcp": tcp,
    }
    deadline_s = WARM_UP_S + seconds + START_AND_STOP_DEADLINE_S
    runs: dict[int, dict[str, list[Run]]] = {
        count: {release.name: [] for release in releases} for count in counts
    }
    for number in range(1, rounds + 1):
        for count in counts:
            for release in in_turn(releases, number):
                warm_page_cache(paths)
                run = release.run("time_scaling", keywords | {"workers": count}, deadline_s)
                runs[count][release.name].append(run)
                progress(
                    f"{name}, run {number} of {rounds}, workers={count}, {release.name} release: "
                    f"{run['records_per_s']:,.0f} records/s"
                )
    return runs


def as_markdown(results: Mapping[str, Runs]) -> str:
    """One table for this release, and one for the other if it was timed."""
    tables = [_table(results, THIS)]
    if any(OTHER in timed for runs in results.values() for timed in runs.values()):
        tables += ["The other release:", _table(results, OTHER)]
    return "\n\n".join(tables)


def _table(results: Mapping[str, Runs], release: str) -> str:
    rows = [
        {"Workload": name, "Workers": str(count), **_cells(runs, count, release)}
        for name, runs in results.items()
        for count in runs
    ]
    return markdown_table(list(rows[0]), [list(row.values()) for row in rows], labels=1)


def _cells(runs: Runs, count: int, release: str) -> dict[str, str]:
    own = runs[count][release]
    cells = {"Records/s": f"{_rate(own):,.0f}"}
    if 1 in runs:
        cells["Of one worker"] = f"{_rate(own) / _rate(runs[1][release]):.2f}x"
    if release == THIS and (other := runs[count].get(OTHER)):
        ratios = [_rate([ours]) / _rate([theirs]) for ours, theirs in zip(own, other, strict=True)]
        cells["Of other release (range)"] = (
            f"{_rate(own) / _rate(other):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        )
    for part, title in _SHARES.items():
        cells[title] = f"{median(run[part] for run in own):.1%}"
    return cells


def _rate(runs: Sequence[Run]) -> float:
    return median(run["records_per_s"] for run in runs)


if __name__ == "__main__":
    main()
