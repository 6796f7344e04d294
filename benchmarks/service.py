"""The command `python -m benchmarks.service`: Shardline over TCP, beside the tf.data service."""

from pathlib import Path

import click

from benchmarks import report
from benchmarks.compare import compare
from benchmarks.contenders import PEERS, Contender
from benchmarks.machine import describe_machine
from benchmarks.options import seconds_option
from benchmarks.output import markdown_table
from benchmarks.work_folder import open_work_folder, work_option
from benchmarks.workloads import WORKLOADS

_OURS = Contender("Shardline over TCP", "with_shardline_service")
_PEER = PEERS["tf.data-service"]
_WORKLOADS = ("mnist", "tabular", "tokens")


@click.command()
@click.option("--runs", type=click.IntRange(min=1), default=report.ENOUGH_RUNS, show_default=True)
@seconds_option
@work_option
def main(runs: int, seconds: float, work: Path) -> None:
    """Time both services in turns, on loopback, and print a Markdown table of records a second."""
    rows = []
    with open_work_folder(work) as folder:
        for name in _WORKLOADS:
            timed = compare(folder, WORKLOADS[name], [_PEER], runs, seconds, _OURS)
            rates = [f"{timed[contender.name].records_per_s:,.0f}" for contender in (_OURS, _PEER)]
            rows.append([name, *rates, report.lead_and_range(timed[_PEER.name])])
    click.echo(markdown_table(("Workload", _OURS.name, _PEER.name, "Lead (range)"), rows, labels=1))
    click.echo(f"\nMedians of {runs} paired runs of {seconds:g} s. {describe_machine()}.")


if __name__ == "__main__":
    main()
