"""The command `python -m benchmarks.recovery`: how long a failure keeps a trainer waiting."""

import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from statistics import median
from typing import Any

import click
import psutil

import shardline as sl
from benchmarks.errors import BenchmarkError
from benchmarks.machine import describe_machine
from benchmarks.output import markdown_table, progress
from benchmarks.tcp_service import HOSTS, PROCESSES, TcpService

RECORDS, BATCH_SIZE, ROW_S = 40_000, 20, 0.002
# More batches than can be in flight at a failure, so that every lost task is among them.
WATCHED_BATCHES = 100
TARGET_S, DEADLINE_S = 2.0, 60

NOTHING, WORKER, HOST = "nothing", "SIGKILL of a worker process", "SIGKILL of a host"


class Service(TcpService):
    """Each failure is a context manager, which repairs it on exit."""

    def _worker(self) -> psutil.Process:
        return psutil.Process(self.hosts[0].process.pid).children()[0]

    @contextmanager
    def killed_worker(self) -> Iterator[None]:
        self._worker().kill()
        yield

    @contextmanager
    def killed_host(self) -> Iterator[None]:
        self.hosts.pop(0).process.send_signal(signal.SIGKILL)
        yield
        self.start_host()

    @contextmanager
    def restarted_broker(self) -> Iterator[None]:
        self.restart_broker()
        yield

    @contextmanager
    def paused_worker(self) -> Iterator[None]:
        (worker := self._worker()).suspend()
        yield
        worker.resume()


@click.command()
@click.option("--runs", type=click.IntRange(min=1), default=4, show_default=True)
@click.option("--compression", type=click.Choice(["gzip"]), help="Of the shards.  [default: none]")
def main(runs: int, compression: str | None) -> None:
    """Make a service on loopback fail, by turns, under a trainer that is always waiting for it.

    A failure's delay is the longest wait for one batch after it, less that with no failure.
    Exits with 1 if a killed worker or host ever costs 2 s.
    """
    with tempfile.TemporaryDirectory() as root, Service(Path(root)) as service:
        service.start()
        with sl.Writer(Path(root, "part"), shards=8, compression=compression) as writer:
            for number in range(RECORDS):
                writer.write({"id": number})
        waits = measure(service, runs)
    usual = median(waits.pop(NOTHING))
    rows = [
        [name, *(f"{max(0.0, pick(each) - usual):.2f}" for pick in (median, max))]
        for name, each in waits.items()
    ]
    click.echo(markdown_table(["Failure", "Median delay, s", "Worst delay, s"], rows, labels=1))
    click.echo(
        f"\n{runs} of each, with {HOSTS} hosts of {PROCESSES} workers. With no failure, the "
        f"longest wait is {usual:.2f} s. {describe_machine()}."
    )
    if missed := [name for name in (WORKER, HOST) if max(waits[name]) - usual >= TARGET_S]:
        raise BenchmarkError(f"A delay of {TARGET_S:g} s or more: {'; '.join(missed)}.")


def measure(service: Service, runs: int) -> dict[str, list[float]]:
    failures: dict[str, Callable[[], AbstractContextManager[None]]] = {
        NOTHING: nullcontext,
        WORKER: service.killed_worker,
        HOST: service.killed_host,
        "SIGKILL and restart of the broker": service.restarted_broker,
        "SIGSTOP of a worker process": service.paused_worker,
    }
    waits: dict[str, list[float]] = {name: [] for name in failures}

    def slowly(row: dict[str, Any]) -> dict[str, Any]:
        """Sleeps, so that the figures don't depend on how many CPUs the workers share."""
        time.sleep(ROW_S)
        return row

    dataset = sl.Dataset("part", {"id": sl.Fixed("int64")}, transform=slowly)
    with sl.Loader(
        dataset,
        BATCH_SIZE,
        shuffle=100,
        repeat=True,
        address=service.address,
        auth_key=service.key,
        options=sl.Options(connect_timeout=DEADLINE_S),
    ) as loader:
        batches = iter(loader)
        _longest_wait(batches, nullcontext())  # the tasks grow to their size
        for number in range(1, runs + 1):
            for name, failure in failures.items():
                _train_until_healthy(service, batches)
                waits[name].append(wait := _longest_wait(batches, failure()))
                progress(f"run {number} of {runs}, {name}: the longest wait is {wait:.2f} s")
    return waits


def _train_until_healthy(service: Service, batches: Iterator[Any]) -> None:
    """Reads until all workers are back, and a little longer, so that the newest has tasks."""
    deadline, healthy = time.monotonic() + DEADLINE_S, False
    while not healthy:
        if time.monotonic() > deadline:
            raise BenchmarkError(f"The workers were not all back after {DEADLINE_S} s.")
        healthy = service.healthy()
        for _ in range(WATCHED_BATCHES // 5):
            next(batches)


def _longest_wait(batches: Iterator[Any], failure: AbstractContextManager[None]) -> float:
    longest, before = 0.0, time.perf_counter()
    with failure:
        for _ in range(WATCHED_BATCHES):
            next(batches)
            now = time.perf_counter()
            longest, before = max(longest, now - before), now
    return longest


if __name__ == "__main__":
    main()
