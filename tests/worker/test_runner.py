"""Which jobs a worker keeps, and which it refuses to load."""

import pickle

import pytest
from msgspec import msgpack

from shardline_loader import tasks
from shardline_loader.protocol.messages import Forget, Lease
from shardline_loader.tasks import VERSIONS
from shardline_workers.crash_marker import CrashMarker
from shardline_workers.worker.runner import Link, Runner


class Bench(Link):
    def __init__(self):
        self.readies, self.answers = [], []
        self.handle = Runner(self, "host", "endpoint", CrashMarker()).handle

    def now(self):
        return 0.0

    def to_broker(self, message, frames=()):
        self.readies.append(message)

    def to_client(self, client, reply, frames):
        self.answers.append(tasks.decode_header(frames[0]))
        return True


def test_a_job_stays_until_the_broker_says_to_forget_it():
    bench = Bench()
    for job in ("one", "two"):
        bench.handle(Lease(1, b"client", job, 0, b"", [memoryview(b"")]))
    bench.handle(None)
    bench.handle(Forget(["one", "unknown"]))
    bench.handle(None)
    assert [ready.jobs for ready in bench.readies[2:]] == [["one", "two"], ["two"]]


@pytest.mark.parametrize(
    ("field", "name"), [("python", "Python"), ("shardline", "Shardline")], ids=str
)
def test_a_job_spec_of_another_release_is_refused_before_it_is_unpickled(tmp_path, field, name):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    job_spec = {"python": VERSIONS.python, "shardline": VERSIONS.shardline, field: "9.9"}
    job_spec |= {"findings": b"", "settings": {}, "later": 1}
    bench, pieces = Bench(), [msgpack.encode(job_spec), pickle.dumps(Touch())]
    bench.handle(Lease(1, b"client", "job", 0, b"", list(map(memoryview, pieces))))
    (answer,) = bench.answers
    assert answer.fault.kind == "ServiceError"
    assert f"{name} {getattr(VERSIONS, field)}, and the trainer {name} 9.9" in answer.fault.message
    assert not (tmp_path / "unpickled").exists()
