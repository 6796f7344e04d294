"""The readiness checks and Prometheus metrics that `--http` serves for a broker or a host.

The endpoint needs no key, so it exposes no path or message. Jobs and hosts come and go under new
names, so they are summed. Only a host with a problem appears in a label.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from shardline_loader import VERSION
from shardline_loader.errors import ServiceError, printable
from shardline_loader.net import EVERYWHERE, LOOPBACK, Address, Key, probe
from shardline_loader.protocol import STUCK_SECONDS, Report
from shardline_workers.supervisor import Supervisor

from ._http import Unready
from ._overview import overview_of

_ANSWER_SECONDS = 2.0
_FRESH_SECONDS = 0.5
_STUCK = f"Workers that have been at one record for over {STUCK_SECONDS:g} s."
_OWN_HOSTS = {EVERYWHERE: LOOPBACK, "::": "::1"}


class BrokerHealth:
    """A broker's readiness and metrics.

    Queries the broker over its socket like any peer, at most twice a second however many HTTP
    requests arrive.
    """

    def __init__(self, listening: Address, key: Key) -> None:
        self._address = Address(_OWN_HOSTS.get(listening.host, listening.host), listening.port)
        self._key = key
        self._lock = threading.Lock()
        self._metrics: bytes | None = None
        self._answered = float("-inf")

    def require_ready(self) -> None:
        self.metrics()

    def metrics(self) -> bytes:
        with self._lock:
            if time.monotonic() - self._answered > _FRESH_SECONDS:
                self._metrics = None
                with suppress(ServiceError):
                    report = probe.fetch_report(self._address, self._key, _ANSWER_SECONDS)
                    self._metrics = broker_metrics(report)
                self._answered = time.monotonic()
            if self._metrics is None:
                raise Unready("the broker does not answer")
            return self._metrics


@dataclass
class WorkerHealth:
    """The readiness and metrics of one `shardline worker` command."""

    processes: int
    supervisor: Supervisor | None = None  # there is none until the broker has first answered

    def require_ready(self) -> None:
        supervisor = self.supervisor
        if supervisor and supervisor.draining:
            raise Unready("draining")
        if not (supervisor and supervisor.connected):
            raise Unready("not connected to the broker")
        if not supervisor.running:
            raise Unready("no worker process is running")
        if _stuck(supervisor) >= supervisor.running:
            raise Unready("its workers are stuck in their tasks")

    def metrics(self) -> bytes:
        own = self.supervisor
        connected, draining, running = (
            (own.connected, own.draining, own.running) if own else (False, False, 0)
        )
        return _exposed(
            _gauge("host_connected", "1 while the broker answers.", connected),
            _gauge("host_draining", "1 once it takes no more tasks.", draining),
            _gauge("host_workers_running", "Worker processes alive and not stopped.", running),
            _gauge("host_workers_wanted", "Worker processes asked for.", self.processes),
            _gauge("host_workers_spare", "Further processes.", own.spares if own else 0),
            _gauge("host_workers_stuck", _STUCK, _stuck(own) if own else 0),
        )


def _stuck(supervisor: Supervisor) -> int:
    return sum(task.stuck for task in supervisor.long_tasks)


def broker_metrics(report: Report) -> bytes:
    """Formats a broker's report in Prometheus' text format."""
    overview = overview_of(report)
    broker, totals = overview.broker, overview.totals
    problems = GaugeMetricFamily(
        "shardline_host_problem",
        "1 for a host that could not serve a job.",
        labels=["host", "cause"],
    )
    for labels in sorted(
        {(printable(h.label or h.name), each.cause) for h in overview.hosts for each in h.problems}
    ):
        problems.add_metric(labels, 1)
    longest = max((host.longest_task_seconds for host in overview.hosts), default=0.0)
    return _exposed(
        _gauge("hosts", "Running `shardline worker` commands.", totals.hosts),
        _gauge("workers", "Worker processes, draining or not.", totals.workers),
        _gauge("draining_workers", "Workers that take no more tasks.", totals.draining_workers),
        _gauge("busy_workers", "Workers with a task, as a recent mean.", totals.busy_workers),
        _gauge("spare_workers", "Further workers, beside long tasks.", totals.spare_workers),
        _gauge("stuck_workers", _STUCK, totals.stuck_workers),
        _gauge("longest_task_seconds", "The age of the oldest running task.", longest),
        problems,
        _gauge("loaders", "Connected loaders.", totals.loaders),
        _gauge("jobs", "Datasets that the loaders read.", totals.jobs),
        _gauge("jobs_held_back", "Jobs that have crashed workers.", totals.jobs_held_back),
        _gauge("tasks_queued", "Tasks that wait for a worker.", totals.tasks_queued),
        _gauge("tasks_leased", "Tasks that are with a worker.", totals.tasks_leased),
        _gauge("rows_per_second", "Rows that the trainers take.", totals.rows_per_second),
        _gauge("trainer_wait_ratio", "Mean share of time spent waiting.", totals.wait_share),
        _counter("tasks", "Tasks finished.", broker.tasks),
        _counter("tasks_repeated", "Tasks given out again.", broker.tasks_repeated),
        _counter("workers_lost", "Workers that left without draining.", broker.workers_lost),
        _counter("workers_replaced", "Workers killed in a useless task.", broker.workers_replaced),
        _counter("relayed_bytes", "Bytes relayed to trainers.", broker.relayed_bytes),
    )


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"shardline_{name}", meaning, value)


def _counter(name: str, meaning: str, value: float) -> Metric:
    return CounterMetricFamily(f"shardline_{name}", meaning, value)


@dataclass
class _Scrape(Collector):
    own: tuple[Metric, ...]

    def collect(self) -> Iterator[Metric]:
        yield InfoMetricFamily("shardline_build", "This process's release.", {"version": VERSION})
        yield from self.own
        yield from ProcessCollector(registry=None).collect()


def _exposed(*metrics: Metric) -> bytes:
    return generate_latest(_Scrape(metrics))
