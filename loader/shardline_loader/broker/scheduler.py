"""The broker's scheduling logic, as a state machine with no I/O: events in, messages out.

Each job (one dataset of one loader) has a queue of tasks. The scheduler leases them, earliest
first, to the job's assigned workers, and queues a task again if its worker or its result is lost.

The broker holds only soft state: peers resend theirs periodically, so a lost message or a broker
restart heals by itself. A task is complete only when its client stops requesting it, and running
one twice is harmless.
"""

import logging
from bisect import insort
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
from . import answers, borrowing, crashes
from .assignment import Assignments
from .state import (
    LONG_SECONDS,
    MAX_LEASES,
    WORKER_TIMEOUT,
    BrokerJob,
    BrokerTask,
    Host,
    RateCounter,
    Worker,
)

HEARTBEAT_SECONDS = 0.5
PROBE_SECONDS = 5.0  # between probes of a silent client, whose job stays while it is connected
_ACTIVE_SECONDS = 60.0
_LEAST_COST = 1e-4
_LOST_LEASES = 16
_JOB_SPEC_BYTES_PER_SECOND = 5e6  # slow, since all of a job's workers share the link
_PROBLEM_SECONDS, _MOST_PROBLEMS = 600.0, 3  # how long a host's problems are shown, and how many

_log = logging.getLogger("shardline")


@dataclass(frozen=True)
class Disconnected:
    """The event that a send failed because the peer is not connected."""


Event: TypeAlias = Message | OtherProtocol | Disconnected | None
Outbox: TypeAlias = list[tuple[bytes, Message]]


class Scheduler:
    """Tracks jobs, hosts and workers. Only `handle` changes them; others may read them."""

    def __init__(self, first_number: int = 0) -> None:
        """Numbers leases and assignment versions from `first_number`.

        A restarted broker must pass a different one, so that numbers from before match nothing.
        """
        self.jobs: dict[str, BrokerJob] = {}
        self.hosts: dict[str, Host] = {}
        self.workers: dict[bytes, Worker] = {}
        self.finished = RateCounter()
        self.repeated = self.lost = self.replaced = 0
        self._assignments = Assignments(self._on_assignment_change)
        self._number = first_number
        self._now = 0.0
        self._out: Outbox = []
        self._jobs_to_serve: dict[BrokerJob, None] = {}  # the jobs that may have a task to lease

    def handle(self, now: float, sender: bytes, event: Event) -> Outbox:
        """Applies one event, and returns the messages to send. None is a clock tick."""
        self._now, self._out = now, []
        match event:
            case Ready():
                self._on_ready(sender, event)
            case TaskRequest():
                self._on_task_request(sender, event)
            case Heartbeat():
                self._on_heartbeat(sender, event)
            case Leave(name) if name in self.jobs and self.jobs[name].client == sender:
                self._drop_job(self.jobs[name], "has ended")
            case Probe() | OtherProtocol():
                self._out.append((sender, Echo()))
            case Disconnected():
                self._on_disconnected(sender)
            case None:
                self._watch_workers()
                self._watch_jobs()
                self._assignments.balance(now - _ACTIVE_SECONDS)
        while self._jobs_to_serve:
            self._serve_job(job := next(iter(self._jobs_to_serve)))
            del self._jobs_to_serve[job]
        return self._out

    def _on_task_request(self, client: bytes, request: TaskRequest) -> None:
        job = self.jobs.get(request.job)
        if job is None and request.job_spec is not None:
            job = self.jobs[request.job] = BrokerJob(
                request.job, client, request.job_spec, request.max_workers, self._now
            )
            self._assignments.add_job(job)
        if job is None:
            self._out.append(
                (client, Status(request.job, True, request.tasks, -1, 0, [], self._now))
            )
            return
        known = job.stats
        job.last_seen, job.stats = self._now, request.stats or known
        if job.stats and not known:
            _log.info("%s has begun", _describe(job))
        if request.unfit or job.unfit or job.crashes:
            self._note_unfit(job, request)
        lacking = self._update_tasks(job, request)
        if request.waiting:
            self._retry_lost(job, min(self._now, request.as_of))
        unserved = answers.unserved_tasks(job, self.hosts.values(), self._now)
        outdated = request.assignment_version != job.assignment_version
        if lacking or unserved or outdated or request.waiting:
            self._out.append((client, answers.status(job, lacking, unserved, self._now)))

    def _note_unfit(self, job: BrokerJob, request: TaskRequest) -> None:
        crashing = (
            name for name, times in job.crashes.items() if crashes.is_hosts_fault(times, self._now)
        )
        unfit = dict.fromkeys(crashing, crashes.HOST_PROBLEM) | request.unfit
        for name, problem in unfit.items():
            if host := self.hosts.get(name):
                if name not in job.unfit:
                    where, why = printable(host.label), printable(problem.message)
                    _log.warning("%s can't serve %s: %s", where, _describe(job), why)
                host.problems.pop(problem, None)
                host.problems[problem] = self._now
        changed, job.unfit = job.unfit.keys() != unfit.keys(), unfit
        if changed:
            self._assignments.avoid_unfit(job)

    def _update_tasks(self, job: BrokerJob, request: TaskRequest) -> list[int]:
        """Syncs the job's tasks with the request. Returns the tasks whose specs are missing."""
        for spec in request.specs:
            if (known := job.tasks.get(spec.task)) and len(spec.avoid) > len(known.spec.avoid):
                self._remove(known)
            if spec.task not in job.tasks:
                job.tasks[spec.task] = BrokerTask(job, spec)
                self._enqueue(job.tasks[spec.task])
        lacking = []
        for number in job.tasks.keys() ^ request.tasks:
            if number in job.tasks:
                self._remove(job.tasks[number])
            else:
                lacking.append(number)
        return sorted(lacking)

    def _remove(self, task: BrokerTask) -> None:
        del task.job.tasks[task.spec.task]
        if task.worker is None and not task.given_up:
            task.job.queue.remove(task.spec.task)

    def _retry_lost(self, job: BrokerJob, as_of: float) -> None:
        """Repeats the results and crash reports that the client should have had by `as_of`."""
        for number, task in job.tasks.items():
            if task.given_up:
                self._out.append((job.client, Crashed(job.name, number, task.exits[-1])))
            elif task.sent_at is not None and task.overdue(as_of - task.sent_at):
                self._enqueue(task)

    def _on_ready(self, name: bytes, ready: Ready) -> None:
        worker = self.workers.get(name) or self._add_worker(name, ready)
        worker.last_seen, worker.job_specs = self._now, set(ready.jobs)
        finished = ready.finished if ready.finished in worker.leases else None
        for lease, (task, since) in list(worker.leases.items()):
            if lease == finished and task.job.name in worker.job_specs:
                self._finish(worker, lease)
            elif lease <= (finished or 0) or (
                ready.finished is None and task.overdue(self._now - max(since, worker.job_spec_due))
            ):
                # Leases run in sequence, so this one was lost or came without its job spec.
                self._enqueue(self._release(worker, lease))
                recent = list(worker.lost_leases.items())[1 - _LOST_LEASES :]
                worker.lost_leases = dict([*recent, (lease, task)])
        if ready.finished is not None:
            worker.began = self._now
            worker.job_spec_due = worker.job_spec_due if worker.leases else self._now
        elif self._now < worker.job_spec_due:
            worker.job_specs.update(task.job.name for task, _ in worker.leases.values())
        if stale := [job for job in ready.jobs if self.jobs.get(job) not in worker.next_turn]:
            worker.job_specs.difference_update(stale)
            self._out.append((name, Forget(stale)))
        self._serve_worker(worker)

    def _finish(self, worker: Worker, lease: int) -> None:
        task = self._release(worker, lease)
        task.sent_at, job = self._now, task.job
        seconds = max(self._now - worker.began, _LEAST_COST)
        job.cost += 0.3 * (seconds - job.cost)
        job.longest, job.worked = 0.0, job.worked + seconds
        if task.crashed_on and task.crashed_on is not worker.host:
            name = task.crashed_on.name
            job.crashes[name] = [*job.crashes.get(name, [])[-1:], self._now]
        for count in (self.finished, job.finished, worker.host.finished):
            count.total += 1
        if task.spec.transforms and not job.tried:
            job.tried = True
            self._jobs_to_serve[job] = None
        if job.hold:
            job.hold.tasks += 1
            job.hold = job.hold if job.hold.tasks < MAX_LEASES * len(job.assigned) else None
            self._jobs_to_serve[job] = None

    def _on_heartbeat(self, sender: bytes, heartbeat: Heartbeat) -> None:
        host = self._host(heartbeat.host)
        if not host.label and heartbeat.label:
            _log.info("%s has joined", printable(heartbeat.label))
        host.last_seen, host.label = self._now, heartbeat.label
        host.long_tasks = {each.lease: each for each in heartbeat.long_tasks}
        for worker_exit in heartbeat.exits:
            self._on_exit(host, worker_exit)
        if heartbeat.draining and not host.draining:
            _log.info("%s is draining", printable(host.label))
            host.draining = True
            for worker in host.workers.values():
                self._assignments.remove_worker(worker)
        running = set(heartbeat.running)
        for worker in list(host.workers.values()):
            if worker.name in running:
                worker.last_seen = self._now
            else:
                self._drop_worker(worker, "has died or is stopped")
        self._send_echo(host)

    def _send_echo(self, host: Host) -> None:
        self._out.append((host.name.encode(), answers.echo(host, self.jobs, self._now)))

    def _on_exit(self, host: Host, worker_exit: WorkerExit) -> None:
        worker = host.workers.get(worker_exit.worker)
        if worker_exit.stopped:
            self.replaced += worker_exit.lease >= 0
            if worker:
                self._drop_worker(worker, None)
        elif worker and worker_exit.lease in worker.leases:
            task, leased_at = worker.leases[worker_exit.lease]
            if task.wanted:
                self._record_crash(task, leased_at, host, worker_exit)

    def _record_crash(
        self, task: BrokerTask, leased_at: float, host: Host, worker_exit: WorkerExit
    ) -> None:
        job = task.job
        task.exits += (worker_exit,)
        if crashes.is_tasks_fault(task.exits):
            task.crashed_on = host
            if job.hold:
                job.hold.note_crash(leased_at, self._now)
            else:
                job.hold = crashes.Hold(self._now)
        if crashes.should_give_up(task.exits):
            task.given_up = True
            self._out.append((job.client, Crashed(job.name, task.spec.task, worker_exit)))
            _log.warning("%s has a task that keeps killing workers", _describe(job))

    def _on_disconnected(self, peer: bytes) -> None:
        if worker := self.workers.get(peer):
            self._drop_worker(worker, "is disconnected")
        elif host := self.hosts.get(peer.decode(errors="replace")):
            self._drop_host(host, "is disconnected")
        for job in [job for job in self.jobs.values() if job.client == peer]:
            self._drop_job(job, "is abandoned")

    def _watch_workers(self) -> None:
        for worker in list(self.workers.values()):
            worker.count_busy_time(self._now)
            if self._now - worker.last_seen > WORKER_TIMEOUT:
                self._drop_worker(worker, "is silent")
            else:
                self._move_blocked_work(worker)
        for host in list(self.hosts.values()):
            host.last_staffed = self._now if host.workers else host.last_staffed
            recent = list(host.problems.items())[-_MOST_PROBLEMS:]
            host.problems = {each: at for each, at in recent if self._now - at < _PROBLEM_SECONDS}
            silent = self._now - host.last_seen
            if silent > WORKER_TIMEOUT and not host.workers:
                self._drop_host(host, "is silent")
            elif host.label and 1.5 * HEARTBEAT_SECONDS < silent < WORKER_TIMEOUT:
                self._out.append((host.name.encode(), Probe()))  # the send fails if it was killed

    def _move_blocked_work(self, worker: Worker) -> None:
        """Moves leases and streams that were placed before the worker's task proved to be long."""
        now, leases = self._now, list(worker.leases.items())
        for _, (task, _) in leases[:1]:
            task.job.longest = max(task.job.longest, now - worker.began)
        for lease, (task, since) in leases[1:]:
            worth = LONG_SECONDS if task.spec.stream is None else _stream_worth(task.job)
            if task.worker and worker.blocks(task.job, now, worth):
                # The worker will still run this lease, so a placeholder keeps its slot taken.
                worker.leases[lease] = BrokerTask(task.job, task.spec), since
                self._enqueue(task)
        for job in worker.next_turn:
            if (
                job.affinity
                and worker.blocks(job, now, _stream_worth(job))
                and not all(other.blocks(job, now, LONG_SECONDS) for other in job.assigned)
            ):
                job.take_streams_from(worker)

    def _watch_jobs(self) -> None:
        for job in self.jobs.values():
            borrowing.give_back(job, self._assignments, self._now)
            self._jobs_to_serve[job] = None  # time alone can block its workers, or end its pause
            if self._now - max(job.last_seen, job.last_probed) > PROBE_SECONDS:
                job.last_probed = self._now
                self._out.append((job.client, Probe()))

    def _host(self, name: str) -> Host:
        return self.hosts.get(name) or self.hosts.setdefault(name, Host(name, self._now, self._now))

    def _add_worker(self, name: bytes, ready: Ready) -> Worker:
        host = self._host(ready.host)
        worker = Worker(name, host, ready.endpoint, self._now, ready.spare)
        worker.reserved = ready.spare and borrowing.is_full(host)
        self.workers[name] = host.workers[name] = worker
        if ready.spare:
            worker.began, host.spare_wanted_at = self._now, float("-inf")
        elif not host.draining:
            self._assignments.add_worker(worker)
        self._jobs_to_serve |= {job: None for job in self.jobs.values() if job.queue}
        return worker

    def _drop_worker(self, worker: Worker, why: str | None) -> None:
        """`why` is None if the broker has had it stopped."""
        del self.workers[worker.name], worker.host.workers[worker.name]
        self._assignments.remove_worker(worker)
        if why and not worker.host.draining:
            self.lost += 1
            _log.info("a worker of %s %s", printable(worker.host.label or worker.host.name), why)
        # Results that it reported as sent may have been lost in its outgoing queue, so they run
        # again, unless its host was draining (shutting down cleanly), which empties that queue.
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
        # At once, since the loader's next job often has the same large spec.
        for worker in job.assigned:
            if job.name in worker.job_specs:
                self._out.append((worker.name, Forget([job.name])))
        self._assignments.remove_job(job)
        job.tasks.clear()
        job.queue.clear()
        if job.stats:
            _log.info("%s %s", _describe(job), why)

    def _on_assignment_change(self, job: BrokerJob) -> None:
        job.assignment_version = self._number = self._number + 1
        self._jobs_to_serve[job] = None

    def _enqueue(self, task: BrokerTask) -> None:
        job, number, again = task.job, task.spec.task, task.worker is not None
        task.worker = task.sent_at = None
        if task.wanted and not task.given_up:
            insort(job.queue, number)
            self._jobs_to_serve[job] = None
            self.repeated += again

    def _release(self, worker: Worker, lease: int) -> BrokerTask:
        worker.count_busy_time(self._now)
        return worker.leases.pop(lease)[0]

    def _serve_job(self, job: BrokerJob) -> None:
        """Leases the job's queued tasks, to idle workers first.

        This is fair: if another job had a task for a free slot, it would already have taken it.
        """
        for place, number in enumerate(job.queue):
            task, hosts = job.tasks[number], self.hosts.values()
            if place and not (task.spec.avoid or task.crashed_on):
                continue  # the first task's worker will do
            if host := borrowing.provide(task, hosts, self._assignments, self._now):
                self._send_echo(host)
        for load in range(MAX_LEASES):
            for worker in job.assigned:
                if not job.queue:
                    return
                if len(worker.leases) == load:
                    self._lease(job, worker)

    def _serve_worker(self, worker: Worker) -> None:
        """Fills a worker's free lease slots. Jobs get equal time, however long their tasks are."""
        while len(worker.leases) < MAX_LEASES:
            waiting = sorted(
                (job for job in worker.next_turn if job.queue), key=worker.next_turn.__getitem__
            )
            if not any(self._lease(job, worker) for job in waiting):
                return

    def _lease(self, job: BrokerJob, worker: Worker) -> bool:
        if not (worker.has_room_for(job, self._now) and (task := job.next_for(worker, self._now))):
            return False
        worker.count_busy_time(self._now)
        if not worker.leases:
            worker.began = self._now
        worker.charge(job)
        job.queue.remove(task.spec.task)
        self._number += 1
        task.worker, worker.leases[self._number] = worker, (task, self._now)
        job_spec = None if job.name in worker.job_specs else job.job_spec
        worker.job_specs.add(job.name)
        if job_spec:
            sending = sum(map(len, job_spec)) / _JOB_SPEC_BYTES_PER_SECOND
            worker.job_spec_due = max(self._now, worker.job_spec_due) + sending
        spec = task.spec
        lease = Lease(self._number, job.client, job.name, spec.task, spec.body, job_spec, spec.into)
        self._out.append((worker.name, lease))
        return True


def _stream_worth(job: BrokerJob) -> float:
    """A stream (one sequential read of a shard) starts over if moved, so it may wait longer."""
    return min(max(job.worked, LONG_SECONDS), WORKER_TIMEOUT)


def _describe(job: BrokerJob) -> str:
    whose = f" ({job.stats.files}, for {job.stats.label})" if job.stats else ""
    return printable(f"job {job.name}{whose}")
