"""How long a worker keeps a job that sends it no tasks."""

import pytest

from shardline_loader.messages import Lease, Ready
from shardline_loader.scheduler import JOB_TIMEOUT
from shardline_workers.breadcrumb import Breadcrumb
from shardline_workers.runner import Link, Runner


class Bench(Link):
    def __init__(self, connected):
        self.time, self.connected, self.jobs = 0.0, connected, []
        self.runner = Runner(self, "host", "endpoint", Breadcrumb())
        self.runner.handle(Lease(1, b"client", "job", 0, b"", b""))

    def now(self):
        return self.time

    def to_broker(self, message, frames=()):
        if isinstance(message, Ready):
            self.jobs = message.jobs

    def to_client(self, client, reply, frames):
        return self.connected

    def after(self, seconds):
        self.time += seconds
        self.runner.handle(None)
        return self.jobs


def test_a_job_stays_as_long_as_its_client_is_connected():
    bench = Bench(connected=True)
    for seconds in (JOB_TIMEOUT + 1, 10**6):
        assert bench.after(seconds) == ["job"]
    bench.connected = False
    assert bench.after(JOB_TIMEOUT + 1) == []


@pytest.mark.parametrize(("seconds", "jobs"), [(3599, ["job"]), (3601, [])])
def test_a_job_whose_client_is_behind_the_broker_stays_an_hour(seconds, jobs):
    assert Bench(connected=False).after(seconds) == jobs
