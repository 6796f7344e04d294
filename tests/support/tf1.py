"""Running a queue-runner pipeline in a test."""

from contextlib import contextmanager

import pytest

from shardline import tf1


@pytest.fixture(autouse=True)
def no_runner_left():
    """Runners wait in one list for the whole process, where other tests must not meet them."""
    tf1.start_queue_runners(start=False)
    yield
    tf1.start_queue_runners(start=False)


@contextmanager
def running():
    coord = tf1.Coordinator()
    threads = tf1.start_queue_runners(coord=coord)
    try:
        yield coord
    finally:
        coord.request_stop()
        coord.join(threads, stop_grace_period_secs=30)


def drain(function):
    found = []
    with pytest.raises(tf1.OutOfRangeError):
        while True:
            found.append(function())
    return found
