"""The scheduler with its invariants checked after every event, and peers to drive it."""

from collections import defaultdict

from shardline_loader.broker.scheduler import Scheduler
from shardline_loader.broker.state import MAX_LEASES
from shardline_loader.protocol import Problem
from shardline_loader.protocol.messages import Heartbeat, Lease, Ready, TaskRequest, TaskSpec

SPEC = [memoryview(b"job spec")]
PROBLEM = Problem("files", "no such file")


class CheckedScheduler(Scheduler):
    def handle(self, now, sender, event):
        out = super().handle(now, sender, event)
        workers = list(self.workers.values())
        assert {name for host in self.hosts.values() for name in host.workers} == set(self.workers)
        assert all(len(worker.leases) <= MAX_LEASES for worker in workers)
        assert all(self.jobs[job.name] is job for worker in workers for job in worker.next_turn)
        pool = [worker for worker in workers if not (worker.host.draining or worker.spare)]
        holding = defaultdict(list)
        for worker in workers:
            for task, _ in worker.leases.values():
                holding[task].append(worker)
        for job in self.jobs.values():
            queued = set(job.queue)
            assert job.queue == sorted(queued & set(job.tasks))
            own = set(job.assigned) - set(job.borrowed)
            fit = {worker for worker in pool if worker.host.name not in job.unfit}
            assert len(job.assigned) == len(set(job.assigned)) == len(own) + len(job.borrowed)
            assert own <= fit
            assert len(own) == min(job.max_workers, len(fit - set(job.borrowed)))
            assert set(job.assigned) == {worker for worker in workers if job in worker.next_turn}
            assert set(job.affinity.values()) <= set(job.assigned)
            for number, task in job.tasks.items():
                holders, sent = holding.get(task, ()), task.sent_at is not None
                assert (number in queued) + len(holders) + sent + task.given_up == 1
                drained = sent and task.worker.host.draining
                assert drained or task.worker in (workers if sent else holders or [None])
            # No worker that could take a queued task is idle.
            for task in map(job.tasks.get, queued):
                owner = job.affinity.get(task.spec.stream)
                able = [owner] if owner else job.assigned
                for worker in able:
                    held = job.hold or (not job.tried and task.spec.transforms) or worker.spare
                    assert worker.leases or held or not task.accepts(worker.host)
        return out


class Peers:
    """Plays the clients, workers and supervisors, and keeps the scheduler's latest output."""

    def __init__(self):
        self.scheduler, self.now, self.out = CheckedScheduler(), 0.0, []
        self.held = {}  # each worker's leases, oldest first

    def say(self, sender, message):
        """Returns the new leases, as workers and tasks."""
        self.out = self.scheduler.handle(self.now, sender, message)
        for worker, lease in self.said(Lease):
            self.held.setdefault(worker, []).append(lease)
        return [(worker, lease.task) for worker, lease in self.said(Lease)]

    def said(self, kind):
        return [(peer, message) for peer, message in self.out if isinstance(message, kind)]

    def request(
        self,
        tasks,
        job="job",
        waiting=False,
        stream=lambda task: None,
        workers=32,
        late=0,
        avoid=(),
        unfit=None,
        transforms=False,
    ):
        specs = [
            TaskSpec(task, b"body", stream(task), None, list(avoid), transforms) for task in tasks
        ]
        request = TaskRequest(
            job, list(tasks), specs, SPEC, -1, waiting, workers, self.now - late, None, unfit or {}
        )
        return self.say(job.encode(), request)

    def idle(self, worker, jobs=(), host="host", spare=False):
        return self.say(worker, Ready(host, worker.decode(), list(jobs), None, spare))

    def finish(self, worker, nth=0, jobs=("job", "other")):
        lease = self.held[worker].pop(nth)
        return self.say(worker, Ready("host", worker.decode(), list(jobs), lease.lease))

    def heartbeat(self, running, exits=(), draining=False, host="host", long_tasks=()):
        heartbeat = Heartbeat(host, list(running), list(exits), "label", draining, list(long_tasks))
        return self.say(host.encode(), heartbeat)

    def tick(self, seconds):
        self.now += seconds
        return self.say(b"", None)

    def assigned(self, job):
        return {worker.name for worker in self.scheduler.jobs[job].assigned}
