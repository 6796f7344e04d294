"""The options of `python -m benchmarks.soak`, and its tables."""

import shutil
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path

import click

from benchmarks.errors import BenchmarkError
from benchmarks.machine import describe_machine
from benchmarks.output import markdown_table, progress
from benchmarks.soak import faults
from benchmarks.soak.pipelines import PIPELINES
from benchmarks.soak.processes import LOG
from benchmarks.soak.rounds import Result, run_round

_SERVICES = ("local", "tcp")
_LOG_TAIL_LINES = 20


@click.command()
@click.option("--faults", "count", type=click.IntRange(min=1), default=1000, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--service", "services", type=click.Choice(_SERVICES), multiple=True)
@click.option("--pipeline", "pipelines", type=click.Choice(PIPELINES), multiple=True)
def main(count: int, seed: int, services: tuple[str, ...], pipelines: tuple[str, ...]) -> None:
    """Kill, pause and restart workers, supervisors, brokers and a trainer, and check every batch.

    The faults are divided among the services and pipelines, by default all of them. Exits with 1
    if a batch differs from an undisturbed run's, the trainer fails or stalls, or a process is left.
    """
    rounds, start = list(product(services or _SERVICES, pipelines or PIPELINES)), time.monotonic()
    rows, struck, compared = [], Counter[tuple[str, str]](), 0
    for number, (service, pipeline) in enumerate(rounds):
        share = len(range(number, count, len(rounds)))
        drawn = faults.draw(share, f"{seed} {service} {pipeline}")
        progress(f"round {number + 1} of {len(rounds)}: {service}, {pipeline}, {share} faults")
        result = _run(service, pipeline, seed, drawn)
        struck.update((fault.role, fault.signal) for fault in drawn)
        compared += result.batches
        counts = (f"{n:,}" for n in (share, result.batches, result.batches - result.steps))
        rows.append([service, pipeline, *counts, f"{result.longest_wait_s:.1f}"])
    header = "Service", "Pipeline", "Faults", "Batches", "Again after a resume", "Longest wait, s"
    click.echo(markdown_table(header, rows, labels=2) + "\n")
    rows = [[role, *(str(struck[role, name]) for name in faults.SIGNALS)] for role in faults.ROLES]
    click.echo(markdown_table(("Process", *faults.SIGNALS), rows, labels=1))
    click.echo(
        f"\nAfter {count:,} faults with seed {seed}, all {compared:,} batches are those of an "
        f"undisturbed run. It took {(time.monotonic() - start) / 60:.1f} min. {describe_machine()}."
    )


def _run(service: str, pipeline: str, seed: int, drawn: list[faults.Fault]) -> Result:
    """Runs a round in a new folder, which is kept only if the round fails."""
    folder, keep = Path(tempfile.mkdtemp(prefix="shardline-soak-")), False
    try:
        return run_round(folder, pipeline, service == "tcp", seed, drawn)
    except BenchmarkError as error:
        keep = True
        tail = (folder / LOG).read_text(errors="replace").splitlines()[-_LOG_TAIL_LINES:]
        where = f"The shards and logs are in {folder}. {LOG} ends:"
        raise BenchmarkError("\n".join([error.message, where, *tail])) from None
    finally:
        if not keep:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
