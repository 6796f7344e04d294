"""Turns the scheduler's counters into rates, and builds the Report for `shardline status`."""

from .. import VERSION
from ..protocol import BrokerReport, HostReport, JobReport, Report
from .scheduler import Scheduler
from .state import BrokerJob, Host, RateCounter


class Metrics:
    """The broker's statistics. Call `tick` periodically to update the rates."""

    def __init__(self, scheduler: Scheduler, now: float, cpu_seconds: float) -> None:
        self._scheduler = scheduler
        self._began = self._ticked = now
        self._cpu, self._cpu_before = RateCounter(), cpu_seconds
        self.relayed = RateCounter()

    def tick(self, now: float, cpu_seconds: float) -> None:
        scheduler, self._cpu.total = self._scheduler, cpu_seconds - self._cpu_before
        counts = [self._cpu, self.relayed, scheduler.finished]
        counts += (job.finished for job in scheduler.jobs.values())
        counts += (each for host in scheduler.hosts.values() for each in (host.finished, host.busy))
        for count in counts:
            count.tick(now - self._ticked)
        self._ticked = now

    def report(self, now: float) -> Report:
        scheduler = self._scheduler
        broker = BrokerReport(
            version=VERSION,
            uptime_seconds=now - self._began,
            cpu_share=self._cpu.rate,
            tasks=int(scheduler.finished.total),
            tasks_per_second=scheduler.finished.rate,
            tasks_repeated=scheduler.repeated,
            workers_lost=scheduler.lost,
            relayed_bytes=int(self.relayed.total),
            relayed_bytes_per_second=self.relayed.rate,
            workers_replaced=scheduler.replaced,
        )
        jobs = [_job_report(job, now) for job in scheduler.jobs.values()]
        return Report(broker, list(map(_host_report, scheduler.hosts.values())), jobs)


def _host_report(host: Host) -> HostReport:
    spares, long_tasks = len(host.spares()), host.long_tasks.values()
    workers = len(host.workers) - spares
    return HostReport(
        name=host.name,
        label=host.label,
        workers=workers,
        draining=host.draining,
        busy_workers=min(host.busy.rate, workers),
        tasks=int(host.finished.total),
        tasks_per_second=host.finished.rate,
        spare_workers=spares,
        stuck_workers=sum(each.stuck for each in long_tasks),
        longest_task_seconds=max((each.seconds for each in long_tasks), default=0.0),
        problems=list(host.problems),
    )


def _job_report(job: BrokerJob, now: float) -> JobReport:
    return JobReport(
        name=job.name,
        loader=job.client.decode(errors="replace"),
        stats=job.stats,
        workers=len(job.assigned),
        tasks_queued=len(job.queue),
        tasks_leased=job.running(),
        tasks=int(job.finished.total),
        tasks_per_second=job.finished.rate,
        silent_seconds=now - job.last_seen,
        held_back=job.hold is not None,
    )
