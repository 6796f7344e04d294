"""The scheduler with its invariants checked after every event, and peers to drive it."""

from collections import defaultdict

from shardline_loader.broker.scheduler import Scheduler
from shardline_loader.broker.state import MAX_LEASES
from shardline_loader.protocol.messages import Heartbeat, Lease, Ready, TaskRequest, TaskSpec


class CheckedScheduler(Scheduler):
    def handle(self, now, sender, event):
        out = super().handle(now, sender, event)
        workers = list(self.workers.values())
        assert {name for host in self.hosts.values() for name in host.workers} == set(self.workers)
        assert all(len(worker.leases) <= MAX_LEASES for worker in workers)
        assert all(self.jobs[job.name] is job for worker in workers for job in worker.next_turn)
        pool = [worker for worker in workers if not worker.host.draining]
        holding = defaultdict(list)
        for worker in workers:
            for task, _ in worker.leases.values():
                holding[task].append(worker)
        for job in self.jobs.values():
            queued = set(job.queue)
            assert job.queue == sorted(queued & set(job.tasks))
            assert len(job.assigned) == len(set(job.assigned)) == min(job.max_workers, len(pool))
            assert (
                set(job.assigned)
                == {worker for worker in workers if job in worker.next_turn}
                <= set(pool)
            )
            assert set(job.affinity.values()) <= set(job.assigned)
            for number, task in job.tasks.items():
                holders, sent = holding.get(task, ()), task.sent_at is not None
                assert (number in queued) + len(holders) + sent + task.given_up == 1
                drained = sent and task.worker.host.draining
                assert drained or task.worker in (workers if sent else holders or [None])
            # No worker that could take a queued task has room.
            for stream in {job.tasks[number].spec.stream for number in queued}:
                able = [job.affinity[stream]] if stream in job.affinity else job.assigned
                assert not any(worker.has_room_for(job) for worker in able)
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
        self, tasks, job="job", waiting=False, stream=lambda task: None, workers=32, late=0
    ):
        specs = [TaskSpec(task, b"body", stream(task)) for task in tasks]
        request = TaskRequest(
            job, list(tasks), specs, b"job spec", -1, waiting, workers, self.now - late
        )
        return self.say(job.encode(), request)

    def idle(self, worker, jobs=(), host="host"):
        return self.say(worker, Ready(host, worker.decode(), list(jobs), None))

    def finish(self, worker, nth=0, jobs=("job", "other")):
        lease = self.held[worker].pop(nth)
        return self.say(worker, Ready("host", worker.decode(), list(jobs), lease.lease))

    def heartbeat(self, running, exits=(), draining=False, host="host"):
        return self.say(
            host.encode(), Heartbeat(host, list(running), list(exits), "label", draining)
        )

    def tick(self, seconds):
        self.now += seconds
        return self.say(b"", None)

    def assigned(self, job):
        return {worker.name for worker in self.scheduler.jobs[job].assigned}
