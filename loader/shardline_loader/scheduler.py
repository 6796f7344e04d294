"""The broker's decisions, with no sockets and no clock: events in, messages out.

All that it knows, its peers keep telling it. So a lost message or a restart heals by itself, and a
task that runs twice does no harm: only the client's receipt completes it.
"""

import signal
from bisect import insort
from collections import Counter
from dataclasses import dataclass, field
from typing import TypeAlias

from .messages import Crashed, Death, Lease, Leave, Message, Order, Ready, Roll, Status, Want

DEPTH = 2  # leases per worker: the second hides the round trip to the broker
WORKER_TIMEOUT = 10.0
JOB_TIMEOUT = 60.0
PATIENCE = 1.0  # how long a message may be under way before it counts as lost

# A task is given up when its workers' deaths weigh this much. A kill weighs little, since it
# mostly comes from outside; but it is also how a task that exhausts the memory ends.
_FATAL_WEIGHT, _CRASH_WEIGHT, _KILL_WEIGHT = 6, 3, 1
_KILLS = {signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT}
_STREAMS_REMEMBERED = 1024

Outbox: TypeAlias = list[tuple[bytes, Message]]


@dataclass(eq=False)
class _Task:
    """It is queued, or else leased to `worker`, or else sent by `worker`, or else given up."""

    job: "_Job"
    order: Order
    worker: "_Worker | None" = None
    sent_at: float | None = None
    patience: float = PATIENCE
    blame: int = 0
    death: Death | None = None

    def overdue(self, waited: float) -> bool:
        """Each yes doubles the patience: it may be a slow link, which more copies would choke."""
        if overdue := waited > self.patience:
            self.patience *= 2
        return overdue


@dataclass(eq=False)
class _Job:
    name: str
    client: bytes
    recipe: bytes
    heard: float
    tasks: dict[int, _Task] = field(default_factory=dict)
    queue: list[int] = field(default_factory=list)
    homes: dict[int, "_Worker"] = field(default_factory=dict)  # by stream, least recent first

    def wanted_streams(self) -> set[int | None]:
        return {task.order.stream for task in self.tasks.values()}

    def share_out(self, streams: list[int], newcomer: "_Worker") -> None:
        """Take from those with the most, sparingly: a moved stream is read again from its start."""
        held: dict[_Worker, list[int]] = {}
        for stream in streams:
            held.setdefault(self.homes[stream], []).append(stream)
        taken = 0
        while len(most := max(held.values(), key=len, default=[])) > taken + 1:
            self.homes[most.pop()] = newcomer
            taken += 1


@dataclass(eq=False)
class _Worker:
    name: bytes
    host: str
    endpoint: str
    heard: float
    jobs: set[str] = field(default_factory=set)
    leases: dict[int, tuple[_Task, float]] = field(default_factory=dict)


class Scheduler:
    def __init__(self, first_number: int = 0) -> None:
        """A restarted broker takes another `first_number`, so that old numbers mean nothing."""
        self._jobs: dict[str, _Job] = {}
        self._turns: dict[str, _Job] = {}  # the jobs with queued tasks, next to be served first
        self._workers: dict[bytes, _Worker] = {}
        self._hosts: dict[str, set[bytes]] = {}
        self._by_load: list[dict[bytes, _Worker]] = [{} for _ in range(DEPTH)]
        self._roster = self._lease = first_number

    def handle(self, now: float, sender: bytes, message: Message | None) -> Outbox:
        """Take a message or, with None, the passing of time."""
        out: Outbox = []
        match message:
            case Want():
                self._on_want(now, sender, message, out)
            case Ready():
                self._on_ready(now, sender, message)
            case Roll():
                self._on_roll(now, message, out)
            case Leave(name) if name in self._jobs and self._jobs[name].client == sender:
                self._drop_job(self._jobs[name])
            case None:
                self._expire(now)
        self._lease_all(now, out)
        return out

    def _on_want(self, now: float, client: bytes, want: Want, out: Outbox) -> None:
        job = self._jobs.get(want.job)
        if job is None and want.recipe is not None:
            job = self._jobs[want.job] = _Job(want.job, client, want.recipe, now)
        lacking = want.tasks
        if job is not None:
            job.heard = now
            self._update_tasks(job, want)
            lacking = [number for number in want.tasks if number not in job.tasks]
            if want.waiting:
                self._recover(now, job, out)
        if job is None or lacking or want.waiting or want.roster != self._roster:
            endpoints = [worker.endpoint for worker in self._workers.values()]
            out.append((client, Status(want.job, job is None, lacking, self._roster, endpoints)))

    def _update_tasks(self, job: _Job, want: Want) -> None:
        for order in want.orders:
            if order.task not in job.tasks:
                job.tasks[order.task] = _Task(job, order)
                self._enqueue(job.tasks[order.task])
        if unwanted := job.tasks.keys() - want.tasks:
            for number in unwanted:
                del job.tasks[number]
            job.queue = [number for number in job.queue if number not in unwanted]

    def _recover(self, now: float, job: _Job, out: Outbox) -> None:
        """Send again what the waiting client should have had by now."""
        for number, task in job.tasks.items():
            if task.death is not None:
                out.append((job.client, Crashed(job.name, number, task.death)))
            elif task.sent_at is not None and task.overdue(now - task.sent_at):
                self._enqueue(task)

    def _on_ready(self, now: float, name: bytes, ready: Ready) -> None:
        worker = self._workers.get(name) or self._add_worker(now, name, ready)
        worker.heard = now
        worker.jobs = set(ready.jobs)
        finished = ready.finished if ready.finished in worker.leases else None
        for lease, (task, since) in list(worker.leases.items()):
            if lease == finished and task.job.name in ready.jobs:
                self._release(worker, lease).sent_at = now
            elif lease <= (finished or 0) or (ready.finished is None and task.overdue(now - since)):
                # Leases run in order, so this one was lost or came without its recipe.
                self._enqueue(self._release(worker, lease))

    def _on_roll(self, now: float, roll: Roll, out: Outbox) -> None:
        for death in roll.deaths:
            worker = self._workers.get(death.worker)
            if worker is not None and death.lease in worker.leases:
                self._blame(worker.leases[death.lease][0], death, out)
        running = set(roll.running)
        for name in list(self._hosts.get(roll.host, ())):
            if name in running:
                self._workers[name].heard = now
            else:
                self._drop_worker(self._workers[name])

    def _blame(self, task: _Task, death: Death, out: Outbox) -> None:
        task.blame += _KILL_WEIGHT if -death.code in _KILLS else _CRASH_WEIGHT
        if task.blame >= _FATAL_WEIGHT:
            task.death = death
            out.append((task.job.client, Crashed(task.job.name, task.order.task, death)))

    def _expire(self, now: float) -> None:
        for worker in [w for w in self._workers.values() if now - w.heard > WORKER_TIMEOUT]:
            self._drop_worker(worker)
        for job in [job for job in self._jobs.values() if now - job.heard > JOB_TIMEOUT]:
            self._drop_job(job)

    def _add_worker(self, now: float, name: bytes, ready: Ready) -> _Worker:
        worker = self._workers[name] = _Worker(name, ready.host, ready.endpoint, now)
        self._hosts.setdefault(ready.host, set()).add(name)
        self._by_load[0][name] = worker
        self._roster += 1
        for job in self._jobs.values():
            wanted = job.wanted_streams()
            job.share_out([stream for stream in job.homes if stream in wanted], worker)
            job.share_out([stream for stream in job.homes if stream not in wanted], worker)
        return worker

    def _drop_worker(self, worker: _Worker) -> None:
        del self._workers[worker.name]
        self._hosts[worker.host].remove(worker.name)
        if not self._hosts[worker.host]:
            del self._hosts[worker.host]
        self._file(worker, None)
        self._roster += 1
        for job in self._jobs.values():
            job.homes = {stream: home for stream, home in job.homes.items() if home is not worker}
            # What it had sent may have died with it, in its outgoing queue.
            for task in job.tasks.values():
                if task.worker is worker:
                    self._enqueue(task)

    def _drop_job(self, job: _Job) -> None:
        del self._jobs[job.name]
        self._turns.pop(job.name, None)
        job.tasks.clear()

    def _enqueue(self, task: _Task) -> None:
        job, number = task.job, task.order.task
        task.worker = task.sent_at = None
        if job.tasks.get(number) is task and task.death is None:
            insort(job.queue, number)
            self._turns.setdefault(job.name, job)

    def _release(self, worker: _Worker, lease: int) -> _Task:
        task, _ = worker.leases.pop(lease)
        self._file(worker, len(worker.leases))
        return task

    def _file(self, worker: _Worker, load: int | None) -> None:
        for level, workers in enumerate(self._by_load):
            if level == load:
                workers[worker.name] = worker
            else:
                workers.pop(worker.name, None)

    def _lease_all(self, now: float, out: Outbox) -> None:
        leased = True
        while leased:
            leased = False
            for job in list(self._turns.values()):
                if not any(self._by_load):
                    return
                if self._lease_one(now, job, out):
                    leased = True
                    self._turns[job.name] = self._turns.pop(job.name)
                if not job.queue:
                    del self._turns[job.name]

    def _lease_one(self, now: float, job: _Job, out: Outbox) -> bool:
        for number in job.queue:
            task = job.tasks[number]
            worker = self._choose(job, task.order.stream)
            if len(worker.leases) < DEPTH:
                break
        else:
            return False
        job.queue.remove(number)
        self._lease += 1
        task.worker = worker
        worker.leases[self._lease] = task, now
        self._file(worker, len(worker.leases))
        recipe = None if job.name in worker.jobs else job.recipe
        worker.jobs.add(job.name)
        lease = Lease(self._lease, job.client, job.name, number, task.order.body, recipe)
        out.append((worker.name, lease))
        return True

    def _choose(self, job: _Job, stream: int | None) -> _Worker:
        if stream is None:
            return next(worker for workers in self._by_load for worker in workers.values())
        home = job.homes.pop(stream, None)
        if home is None:
            # All its streams count: one that is between two tasks is still open.
            busy = Counter(job.homes.values())
            home = min(self._workers.values(), key=lambda w: (busy[w], len(w.leases)))
            if len(job.homes) >= _STREAMS_REMEMBERED:
                del job.homes[next(iter(job.homes))]
        job.homes[stream] = home
        return home
