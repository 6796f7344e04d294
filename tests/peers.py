"""The scheduler with its invariants checked after every event, and peers to drive it."""

from shardline_loader.messages import Lease, Order, Ready, Roll, Want
from shardline_loader.pool import DEPTH
from shardline_loader.scheduler import Scheduler


class CheckedScheduler(Scheduler):
    def handle(self, now, sender, event):
        out = super().handle(now, sender, event)
        workers = list(self.workers.values())
        assert {name for host in self.hosts.values() for name in host.workers} == set(self.workers)
        assert all(len(worker.leases) <= DEPTH for worker in workers)
        assert all(self.jobs[job.name] is job for worker in workers for job in worker.due)
        pool = [worker for worker in workers if not worker.host.draining]
        for job in self.jobs.values():
            assert job.queue == sorted(set(job.queue) & set(job.tasks))
            assert len(job.crew) == len(set(job.crew)) == min(job.seats, len(pool))
            assert set(job.crew) == {worker for worker in workers if job in worker.due} <= set(pool)
            assert set(job.homes.values()) <= set(job.crew)
            for number, task in job.tasks.items():
                holders = [w for w in workers for held, _ in w.leases.values() if held is task]
                sent = task.sent_at is not None
                assert (number in job.queue) + len(holders) + sent + task.given_up == 1
                assert task.worker in (workers if sent else holders or [None])
                if number in job.queue:  # then no worker that could take it has room
                    stream = task.order.stream
                    able = [job.homes[stream]] if stream in job.homes else job.crew
                    assert not any(worker.has_room_for(job) for worker in able)
        return out


class Peers:
    """Speaks for clients and workers, and keeps what the scheduler last said."""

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

    def want(self, tasks, job="job", waiting=False, stream=lambda task: None, workers=32):
        orders = [Order(task, b"body", stream(task)) for task in tasks]
        want = Want(job, list(tasks), orders, b"recipe", -1, waiting, workers)
        return self.say(job.encode(), want)

    def idle(self, worker, jobs=(), host="host"):
        return self.say(worker, Ready(host, worker.decode(), list(jobs), None))

    def finish(self, worker, nth=0, jobs=("job", "other")):
        lease = self.held[worker].pop(nth)
        return self.say(worker, Ready("host", worker.decode(), list(jobs), lease.lease))

    def roll(self, running, deaths=(), draining=False, host="host"):
        return self.say(host.encode(), Roll(host, list(running), list(deaths), "label", draining))

    def tick(self, seconds):
        self.now += seconds
        return self.say(b"", None)

    def crew(self, job):
        return {worker.name for worker in self.scheduler.jobs[job].crew}
