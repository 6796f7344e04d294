"""The command `python -m benchmarks.broker`: how many workers and tasks one broker sustains."""

import time
from dataclasses import astuple, dataclass
from statistics import median

import click
import psutil

from benchmarks.errors import BenchmarkError
from benchmarks.machine import describe_machine
from benchmarks.output import markdown_table, megabytes, progress
from benchmarks.simulated_pool import WORKERS_PER_HOST, Pool
from shardline._service import launch
from shardline_loader.net import auth, probe, transport
from shardline_loader.net.addresses import Address

_WARM_UP_SECONDS, _DEADLINE_SECONDS = 5, 60
_HEADER = ("Tasks/s", "Broker's CPU, cores", "µs/task", "RSS, MB", "Workers lost", "Tasks repeated")


@dataclass(frozen=True)
class _Run:
    tasks_per_second: float
    cores: float
    rss_bytes: float
    workers_lost: float
    tasks_repeated: float


@click.command(context_settings={"show_default": True})
@click.option("--workers", type=click.IntRange(min=WORKERS_PER_HOST), default=1000)
@click.option("--clients", type=click.IntRange(min=1), default=100)
@click.option("--task-seconds", type=click.FloatRange(min=0, min_open=True), default=0.1)
@click.option("--seconds", type=click.FloatRange(min=0, min_open=True), default=20.0)
@click.option("--runs", type=click.IntRange(min=1), default=3)
def main(workers: int, clients: int, task_seconds: float, seconds: float, runs: int) -> None:
    """Load a real broker with simulated workers and clients, over encrypted TCP on loopback.

    Only tasks that reach their clients count. The simulation shares the machine with the broker.
    """
    transport.allow_many_connections()
    done = []
    for number in range(1, runs + 1):
        done.append(_run(workers, clients, task_seconds, seconds))
        progress(f"Run {number} of {runs}: {done[-1]}")
    middle = _Run(*map(median, zip(*map(astuple, done), strict=True)))
    row = [
        f"{middle.tasks_per_second:,.0f}",
        f"{middle.cores:.2f}",
        f"{middle.cores / middle.tasks_per_second * 1e6:.0f}",
        megabytes(middle.rss_bytes),
        f"{max(run.workers_lost for run in done):,.0f}",
        f"{max(run.tasks_repeated for run in done):,.0f}",
    ]
    click.echo(markdown_table(_HEADER, [row], labels=0))
    click.echo(f"\nMedians of {runs} runs of {seconds:g} s, but the worst of the last two columns.")
    click.echo(f"{describe_machine()}.")


def _run(workers: int, clients: int, task_seconds: float, seconds: float) -> _Run:
    text = auth.new_key_text()
    key = auth.Key.of(text, "the benchmark")
    broker, address = launch.start_broker("127.0.0.1:0", text, "--log-level", "warning")
    try:
        with transport.Network(key) as network:
            pool = Pool(network, address, task_seconds)
            for number in range(hosts := workers // WORKERS_PER_HOST):
                pool.add_host(f"host-{number}")
            deadline, present = time.monotonic() + _DEADLINE_SECONDS, 0
            while present < hosts * WORKERS_PER_HOST:
                if time.monotonic() > deadline:
                    raise BenchmarkError(f"only {present:,} workers have joined.")
                pool.run(1)
                report = probe.fetch_report(Address.parse(address), key, _DEADLINE_SECONDS)
                present = sum(host.workers for host in report.hosts)
            for number in range(clients):
                pool.add_client(f"client-{number}")
            pool.run(_WARM_UP_SECONDS)
            process = psutil.Process(broker.process.pid)

            def reading() -> tuple[float, float]:
                delivered = sum(client.delivered for client in pool.clients.values())
                return delivered, sum(process.cpu_times()[:2])

            before = reading()
            pool.run(seconds)
            rate, cores = ((b - a) / seconds for a, b in zip(before, reading(), strict=True))
            counts = probe.fetch_report(Address.parse(address), key, _DEADLINE_SECONDS).broker
            memory = process.memory_info().rss
            return _Run(rate, cores, memory, counts.workers_lost, counts.tasks_repeated)
    finally:
        broker.stop()


if __name__ == "__main__":
    main()
