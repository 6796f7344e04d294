"""The broker's decisions, with no sockets and no clock: events in, messages out.

All that it knows, its peers keep telling it. So a lost message or a restart heals by itself, and a
task that runs twice does no harm: only the client's receipt completes it.
"""

import logging
import signal
from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ..errors import printable
from ..protocol import (
    Crashed,
    Echo,
    Forget,
    Heartbeat,
    Lease,
    Leave,
    Message,
    OtherProtocol,
    Probe,
    Ready,
    Status,
    TaskRequest,
    WorkerExit,
)
from .assignment import Assignments
from .state import DEPTH, PATIENCE, BrokerJob, BrokerTask, Count, Host, Worker

ROLL_SECONDS = 0.5
WORKER_TIMEOUT = 5.0
PROBE_SECONDS = 5.0  # a silent job stays for as long as its client is connected
_ACTIVE_SECONDS = 60.0
_LEAST_COST = 1e-4
_TASKS_WORTH_WAITING = 10

# How many workers a task may take with it. A kill mostly comes from outside; but it is also how a
# task that exhausts the memory ends.
_CRASHES, _KILLS_AT_ONE_RECORD, _KILLS = 2, 6, 16
_KILL_CODES = {-signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP, -signal.SIGINT}

_log = logging.getLogger("shardline")


@dataclass(frozen=True)
class Gone:
    """The event that a message could not be sent, as that peer is not connected."""


Event: TypeAlias = Message | OtherProtocol | Gone | None
Outbox: TypeAlias = list[tuple[bytes, Message]]


class Scheduler:
    """Its public attributes are for reading."""

    def __init__(self, first_number: int = 0) -> None:
        """A restarted broker takes another `first_number`, so that old numbers mean nothing."""
        self.jobs: dict[str, BrokerJob] = {}
        self.hosts: dict[str, Host] = {}
        self.workers: dict[bytes, Worker] = {}
        self.finished = Count()
        self.repeated = self.lost = 0
        self._crews = Assignments(self._on_new_crew)
        self._number = first_number
        self._now = 0.0
        self._out: Outbox = []
        self._stirred: dict[BrokerJob, None] = {}  # the jobs that may have a task to lease

    def handle(self, now: float, sender: bytes, event: Event) -> Outbox:
        """Take an event or, with None, the passing of time."""
        self._now, self._out = now, []
        match event:
            case Ready():
                self._on_ready(sender, event)
            case TaskRequest():
                self._on_want(sender, event)
            case Heartbeat():
                self._on_roll(sender, event)
            case Leave(name) if name in self.jobs and self.jobs[name].client == sender:
                self._drop_job(self.jobs[name], "has ended")
            case Probe() | OtherProtocol():
                self._out.append((sender, Echo()))
            case Gone():
                self._on_gone(sender)
            case None:
                self._watch_workers()
                self._watch_jobs()
                self._crews.balance(now - _ACTIVE_SECONDS)
        for job in self._stirred:
            self._serve_job(job)
        self._stirred.clear()
        return self._out

    def _on_want(self, client: bytes, want: TaskRequest) -> None:
        job = self.jobs.get(want.job)
        if job is None and want.job_spec is not None:
            job = self.jobs[want.job] = BrokerJob(
                want.job, client, want.job_spec, want.workers, self._now
            )
            self._crews.add_job(job)
        if job is None:
            self._out.append((client, Status(want.job, True, want.tasks, -1, 0, [], self._now)))
            return
        known = job.pulse
        job.heard, job.pulse = self._now, want.pulse or known
        if job.pulse and not known:
            _log.info("%s has begun", _named(job))
        lacking = self._update_tasks(job, want)
        if want.waiting:
            self._recover(job, min(self._now, want.as_of))
        if lacking or want.waiting or want.roster != job.roster:
            senders = {*job.crew, *(task.worker for task in job.tasks.values())}
            endpoints = sorted(worker.endpoint for worker in senders if worker and worker.endpoint)
            status = Status(
                job.name, False, lacking, job.roster, len(job.crew), endpoints, self._now
            )
            self._out.append((client, status))

    def _update_tasks(self, job: BrokerJob, want: TaskRequest) -> list[int]:
        """Returns the tasks that are wanted, but whose orders it lacks."""
        for order in want.orders:
            if order.task not in job.tasks:
                job.tasks[order.task] = BrokerTask(job, order)
                self._enqueue(job.tasks[order.task])
        lacking = []
        for number in job.tasks.keys() ^ want.tasks:
            if (unwanted := job.tasks.pop(number, None)) is None:
                lacking.append(number)
            elif unwanted.worker is None and not unwanted.given_up:
                job.queue.remove(number)
        return sorted(lacking)

    def _recover(self, job: BrokerJob, as_of: float) -> None:
        """Send again what the waiting client should have had by then."""
        for number, task in job.tasks.items():
            if task.given_up:
                self._out.append((job.client, Crashed(job.name, number, task.deaths[-1])))
            elif task.sent_at is not None and task.overdue(as_of - task.sent_at):
                self._enqueue(task)

    def _on_ready(self, name: bytes, ready: Ready) -> None:
        worker = self.workers.get(name) or self._add_worker(name, ready)
        worker.heard, worker.job_specs = self._now, set(ready.jobs)
        finished = ready.finished if ready.finished in worker.leases else None
        for lease, (task, since) in list(worker.leases.items()):
            if lease == finished and task.job.name in worker.job_specs:
                self._finish(worker, lease)
            elif lease <= (finished or 0) or (
                ready.finished is None and task.overdue(self._now - since)
            ):
                # Leases run in order, so this one was lost or came without its recipe.
                self._enqueue(self._release(worker, lease))
        if ready.finished is not None:
            worker.began = self._now
        worker.hogged &= ready.finished is None and bool(worker.leases)
        if stale := [job for job in ready.jobs if self.jobs.get(job) not in worker.due]:
            worker.job_specs.difference_update(stale)
            self._out.append((name, Forget(stale)))
        self._serve_worker(worker)

    def _finish(self, worker: Worker, lease: int) -> None:
        task = self._release(worker, lease)
        task.sent_at, job = self._now, task.job
        job.cost += 0.3 * (max(self._now - worker.began, _LEAST_COST) - job.cost)
        for count in (self.finished, job.finished, worker.host.finished):
            count.total += 1

    def _on_roll(self, sender: bytes, roll: Heartbeat) -> None:
        host = self._host(roll.host)
        if not host.label and roll.label:
            _log.info("%s has joined", printable(roll.label))
        host.heard, host.label = self._now, roll.label
        for death in roll.deaths:
            worker = host.workers.get(death.worker)
            if worker is not None and death.lease in worker.leases:
                self._blame(worker.leases[death.lease][0], death)
        if roll.draining and not host.draining:
            _log.info("%s is draining", printable(host.label))
            host.draining = True
            for worker in host.workers.values():
                self._crews.remove_worker(worker)
        running = set(roll.running)
        for worker in list(host.workers.values()):
            if worker.name in running:
                worker.heard = self._now
            else:
                self._drop_worker(worker, "has died or is stopped")
        # A worker's last chunk needs time to leave it.
        busy = any(w.leases or self._now - w.began < PATIENCE for w in host.workers.values())
        self._out.append((sender, Echo(drained=host.draining and not busy)))

    def _blame(self, task: BrokerTask, death: WorkerExit) -> None:
        task.deaths += (death,)
        if _fatal(task.deaths):
            task.given_up = True
            self._out.append((task.job.client, Crashed(task.job.name, task.order.task, death)))
            _log.warning("%s has a task that keeps killing workers", _named(task.job))

    def _on_gone(self, peer: bytes) -> None:
        if worker := self.workers.get(peer):
            self._drop_worker(worker, "is disconnected")
        elif host := self.hosts.get(peer.decode(errors="replace")):
            self._drop_host(host, "is disconnected")
        for job in [job for job in self.jobs.values() if job.client == peer]:
            self._drop_job(job, "is abandoned")

    def _watch_workers(self) -> None:
        for worker in list(self.workers.values()):
            worker.book(self._now)
            if self._now - worker.heard > WORKER_TIMEOUT:
                self._drop_worker(worker, "is silent")
            elif worker.leases and self._now - worker.began > PATIENCE:
                self._relieve(worker)
        for host in list(self.hosts.values()):
            silent = self._now - host.heard
            if silent > WORKER_TIMEOUT and not host.workers:
                self._drop_host(host, "is silent")
            elif host.label and 1.5 * ROLL_SECONDS < silent < WORKER_TIMEOUT:
                self._out.append((host.name.encode(), Probe()))  # a killed one shows as Gone

    def _relieve(self, worker: Worker) -> None:
        """It is in a long task, so other jobs' work goes elsewhere, if that wastes little."""
        worker.hogged, waited = True, self._now - worker.began
        (long, _), *_ = worker.leases.values()
        others = [
            job
            for job in worker.due
            if job is not long.job
            and waited > _TASKS_WORTH_WAITING * job.cost
            and not all(mate.hogged for mate in job.crew)
        ]
        stuck = waited > WORKER_TIMEOUT  # streams are costly to move
        for lease, (task, since) in list(worker.leases.items()):
            if task.worker and task.job in others and (stuck or task.order.stream is None):
                # The worker will run it all the same, so it keeps its place there.
                worker.leases[lease] = BrokerTask(task.job, task.order), since
                self._enqueue(task)
        for job in others if stuck else ():
            job.evict(worker)
            self._stirred[job] = None

    def _watch_jobs(self) -> None:
        for job in self.jobs.values():
            if self._now - max(job.heard, job.probed) > PROBE_SECONDS:
                job.probed = self._now
                self._out.append((job.client, Probe()))

    def _host(self, name: str) -> Host:
        return self.hosts.get(name) or self.hosts.setdefault(name, Host(name, self._now))

    def _add_worker(self, name: bytes, ready: Ready) -> Worker:
        host = self._host(ready.host)
        worker = Worker(name, host, ready.endpoint, self._now)
        self.workers[name] = host.workers[name] = worker
        if not host.draining:
            self._crews.add_worker(worker)
        return worker

    def _drop_worker(self, worker: Worker, why: str) -> None:
        del self.workers[worker.name], worker.host.workers[worker.name]
        self._crews.remove_worker(worker)
        if not worker.host.draining:
            self.lost += 1
            _log.info("a worker of %s %s", printable(worker.host.label or worker.host.name), why)
        # What it had sent may have died with it, in its outgoing queue. A drain waits for that.
        for job in self.jobs.values():
            for task in job.tasks.values():
                if task.worker is worker and (task.sent_at is None or not worker.host.draining):
                    self._enqueue(task)

    def _drop_host(self, host: Host, why: str) -> None:
        del self.hosts[host.name]
        for worker in list(host.workers.values()):
            self._drop_worker(worker, why)
        if host.label:
            _log.info("%s %s", printable(host.label), "has left" if host.draining else why)

    def _drop_job(self, job: BrokerJob, why: str) -> None:
        del self.jobs[job.name]
        self._crews.remove_job(job)
        job.tasks.clear()
        job.queue.clear()
        if job.pulse:
            _log.info("%s %s", _named(job), why)

    def _on_new_crew(self, job: BrokerJob) -> None:
        job.roster = self._number = self._number + 1
        self._stirred[job] = None

    def _enqueue(self, task: BrokerTask) -> None:
        job, number, again = task.job, task.order.task, task.worker is not None
        task.worker = task.sent_at = None
        if job.tasks.get(number) is task and not task.given_up:
            insort(job.queue, number)
            self._stirred[job] = None
            self.repeated += again

    def _release(self, worker: Worker, lease: int) -> BrokerTask:
        worker.book(self._now)
        return worker.leases.pop(lease)[0]

    def _serve_job(self, job: BrokerJob) -> None:
        """Idle workers first. One that has room has no other job waiting for it."""
        for load in range(DEPTH):
            for worker in job.crew:
                if not job.queue:
                    return
                if len(worker.leases) == load:
                    self._lease(job, worker)

    def _serve_worker(self, worker: Worker) -> None:
        """Jobs get equal shares of its time, however long their tasks are."""
        while len(worker.leases) < DEPTH:
            waiting = sorted((job for job in worker.due if job.queue), key=worker.due.__getitem__)
            if not any(self._lease(job, worker) for job in waiting):
                return

    def _lease(self, job: BrokerJob, worker: Worker) -> bool:
        if not worker.has_room_for(job) or (task := job.next_for(worker)) is None:
            return False
        worker.book(self._now)
        if not worker.leases:
            worker.began = self._now
        worker.charge(job)
        job.queue.remove(task.order.task)
        self._number += 1
        task.worker, worker.leases[self._number] = worker, (task, self._now)
        job_spec = None if job.name in worker.job_specs else job.job_spec
        worker.job_specs.add(job.name)
        lease = Lease(
            self._number, job.client, job.name, task.order.task, task.order.body, job_spec
        )
        self._out.append((worker.name, lease))
        return True


def _fatal(deaths: Sequence[WorkerExit]) -> bool:
    last, kills = deaths[-1], [death for death in deaths if death.code in _KILL_CODES]
    alike = sum((kill.shard, kill.record) == (last.shard, last.record) for kill in kills)
    return (
        len(deaths) - len(kills) >= _CRASHES
        or (last.record >= 0 and alike >= _KILLS_AT_ONE_RECORD)
        or len(kills) >= _KILLS
    )


def _named(job: BrokerJob) -> str:
    whose = f" ({job.pulse.files}, for {job.pulse.label})" if job.pulse else ""
    return printable(f"job {job.name}{whose}")
