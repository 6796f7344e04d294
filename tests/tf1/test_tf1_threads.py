"""Coordinators and runners in shardline.tf1: errors reach someone, and nothing hangs."""

import itertools
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shardline as sl
from shardline import tf1
from shardline.tf1 import _store, _waiting
from support.processes import wait_until
from support.tf1 import drain, no_runner_left, running  # noqa: F401


def failing_after(count):
    numbers = itertools.count()
    return lambda: n if (n := next(numbers)) < count else {}["broken"]


def test_an_error_stops_all_and_join_raises_it():
    bystander = tf1.string_input_producer(["a"])
    next_batch = tf1.batch(failing_after(5), 2)
    coord = tf1.Coordinator()
    threads = tf1.start_queue_runners(coord=coord)
    assert [next_batch().tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(tf1.OutOfRangeError, match=r"coord\.join\(\) raises") as ended:
        next_batch()
    assert coord.should_stop() and bystander.is_closed()
    with pytest.raises(KeyError, match="broken") as joined:
        coord.join(threads)
    assert ended.value.__cause__ is joined.value
    assert not any(thread.is_alive() for thread in threads)


def test_without_a_coordinator_the_reader_gets_the_error(caplog):
    bystander = tf1.string_input_producer(["a"])
    next_batch = tf1.batch(tf1.batch(failing_after(3), 1), 2)
    threads = tf1.start_queue_runners()
    with pytest.raises(KeyError, match="broken"):
        while True:
            next_batch()
    wait_until(lambda: not any(thread.is_alive() for thread in threads))
    assert bystander.is_closed() and "broken" in caplog.text


def test_without_a_coordinator_closing_by_hand_is_an_ordinary_end():
    queue = tf1.string_input_producer(["a"], capacity=1)
    next_batch = tf1.batch(queue.dequeue, 1, capacity=1)
    tf1.start_queue_runners()
    assert next_batch().tolist() == [b"a"]
    queue.close(cancel_pending_enqueues=True)
    assert len(drain(next_batch)) <= 3


def test_only_the_first_stop_counts():
    coord = tf1.Coordinator()
    with coord.stop_on_exception():
        raise tf1.OutOfRangeError
    coord.request_stop(KeyError())
    coord.join()
    with pytest.raises(KeyError):  # no join is left to raise it
        coord.request_stop(KeyError())
    coord.clear_stop()
    assert not (coord.should_stop() or coord.joined or coord.wait_for_stop(0))
    with coord.stop_on_exception():
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        coord.join()


def test_join_gives_up_on_a_thread_that_ignores_the_stop():
    release, coord = threading.Event(), tf1.Coordinator()
    (thread := threading.Thread(target=release.wait, name="deaf")).start()
    coord.request_stop()
    with pytest.raises(RuntimeError, match=r"deaf.*should_stop"):
        coord.join([thread], stop_grace_period_secs=0)
    release.set()
    coord.join([thread])


def test_a_stop_wakes_a_runner_at_a_queue_that_has_no_runner():
    unfed, entered = tf1.FIFOQueue(1), threading.Event()
    next_batch = tf1.batch(lambda: entered.set() or unfed.dequeue(), 1)
    with running():
        assert entered.wait(30)
    assert drain(next_batch) == [] and not unfed.is_closed()


def test_join_needs_no_stop_once_the_data_has_ended():
    row, coord = tf1.slice_input_producer([[1, 2]], 1, False), tf1.Coordinator()
    coord.join(tf1.start_queue_runners(coord=coord))
    assert drain(row) == [[1], [2]]


def test_a_thread_that_ends_just_as_join_looks_for_a_deadlock_is_none(monkeypatch):
    release = threading.Event()
    (thread := threading.Thread(target=release.wait)).start()

    def nobody_is_left():
        release.set()
        thread.join()
        return True

    monkeypatch.setattr(_waiting, "others_are_stuck", nobody_is_left)
    (coord := tf1.Coordinator()).join([thread])
    assert coord.joined


def test_a_runner_makes_its_threads_once_and_calls_its_own_ops():
    queue, calls, coord = tf1.FIFOQueue(-1), [], tf1.Coordinator()
    runner = tf1.QueueRunner(
        queue,
        [{}.popitem] * 2,
        close_op=lambda: calls.append("close"),
        cancel_op=lambda: calls.append("cancel"),
        queue_closed_exception_types=(KeyError,),
    )
    threads = runner.create_threads(coord=coord)
    assert len(threads) == 2 and runner.create_threads(coord=coord) == []
    for thread in threads:
        thread.start()
    coord.join()
    coord.request_stop()
    assert calls == ["close", "cancel"]


def test_reading_before_the_start_raises_and_loses_nothing(monkeypatch):
    queue = tf1.string_input_producer(["a"], 1)
    queue.enqueue("first")
    next_batch = tf1.batch(lambda: 1, 2)
    for read in (lambda: queue.dequeue_many(2), next_batch):
        with pytest.raises(sl.Error, match=r"Call tf1\.start_queue_runners\(coord=coord\)"):
            read()
    monkeypatch.setattr(_store, "START_SECONDS", 0)
    with ThreadPoolExecutor(1) as pool:
        assert "start_queue_runners" in str(pool.submit(next_batch).exception())
    with running():
        assert drain(queue.dequeue) == [b"first", b"a"]


def test_another_thread_may_come_just_before_the_start(monkeypatch):
    monkeypatch.setattr(_store, "START_SECONDS", 20 * _store.START_SECONDS)  # for a busy machine
    queue = tf1.string_input_producer(["a"], 1)
    queue.enqueue("first")
    with ThreadPoolExecutor(1) as pool:
        early = pool.submit(queue.dequeue_many, 2)
        wait_until(lambda: queue.size() == 0)
        with running():
            assert early.result().tolist() == [b"first", b"a"]


def test_pipelines_run_after_and_beside_each_other():
    def pipeline():
        return tf1.batch(tf1.slice_input_producer([np.arange(90)], 1, False), 45)

    first = pipeline()
    with running():
        first()
        for _ in range(2):
            second = pipeline()
            with running():
                assert len(drain(second)) == 2
        assert first().tolist() == list(range(45, 90))


def test_a_cell_that_runs_twice_leaves_no_runner_to_take_records():
    row = tf1.slice_input_producer([np.arange(9)], 1, False)
    next_batch = tf1.batch(row, 9)
    with pytest.raises(sl.Error) as kept:  # as a notebook keeps its last traceback
        next_batch()
    next_batch = tf1.batch(row, 9)
    assert len(tf1.start_queue_runners()) == 2 and kept.tb
    assert next_batch().tolist() == list(range(9))


def test_the_main_thread_does_not_wait_past_its_deadline(monkeypatch):
    monkeypatch.setattr(_waiting, "TIMEOUT_SECONDS", 0)
    release = threading.Event()
    next_batch = tf1.batch(release.wait, 1)
    with running():
        with pytest.raises(sl.ServiceError, match="queue 'batch' has stood still"):
            next_batch()
        release.set()


def test_a_buffer_that_fills_slowly_does_not_stand_still(monkeypatch):
    queue, added = tf1.RandomShuffleQueue(9, 4), itertools.count()

    def wait(_seconds):
        """In each poll one element comes, and with that two thirds of the deadline pass."""
        clock.append(clock[-1] + 400)
        queue.enqueue(next(added))
        return False

    clock = [0]
    monkeypatch.setattr(_waiting, "monotonic", lambda: clock[-1])
    monkeypatch.setattr(_waiting, "_must_break_deadlock", lambda _: False)
    monkeypatch.setattr(queue._store._monitor._changed, "wait", wait)
    assert queue.dequeue() in range(5) and clock[-1] == 2_000


def test_a_full_batch_or_queue_wakes_the_taker_with_no_poll(monkeypatch):
    monkeypatch.setattr(_waiting, "POLL_SECONDS", 1_000)
    for queue in (tf1.FIFOQueue(-1), tf1.FIFOQueue(2), tf1.RandomShuffleQueue(9, 3)):
        with ThreadPoolExecutor(1) as pool:
            taken = pool.submit(queue.dequeue_many, 5)
            wait_until(lambda: queue._store._taking)  # noqa: B023
            try:
                queue.enqueue_many([np.arange(5 + queue._store._min_after_dequeue)])
                assert len(taken.result(30)) == 5
            finally:
                queue.close(cancel_pending_enqueues=True)


def test_starting_a_pipeline_again_warns(caplog):
    row = tf1.slice_input_producer([[1]], 1)
    with running():
        assert drain(row) == [[1]] and not caplog.text
    with running():
        assert drain(row) == [] and "A pipeline runs once" in caplog.text


# It needs a process of its own: with any other thread alive, no deadlock is certain.
SCRIPT = """
import os, signal, sys, threading
import shardline as sl

assert "shardline.tf1" not in sys.modules
import shardline.tf1
from shardline import tf1

def attempt(call):
    try:
        call()
    except (sl.Error, RuntimeError) as error:
        print(error, flush=True)

full, unfed, coord = tf1.FIFOQueue(1, name="full"), tf1.FIFOQueue(1), tf1.Coordinator()
attempt(lambda: full.enqueue_many([[1, 2]]))
names, starved = tf1.string_input_producer(["a"]), tf1.batch(unfed.dequeue, 1)
tf1.start_queue_runners(coord=coord, daemon=False)
attempt(starved)
attempt(coord.join)

own, lone = tf1.Coordinator(), tf1.FIFOQueue(1, name="lone")
blocked = threading.Thread(target=lone.enqueue_many, args=[[[1, 2]]], name="own")
blocked.start()
own.request_stop()
attempt(lambda: own.join([blocked], stop_grace_period_secs=1_000))
attempt(lone.close)
lone.dequeue()
own.join([blocked])

if not os.fork():
    attempt(lambda: names.dequeue_many(99))
    os._exit(0)
os.wait()

def interrupt():
    last.enqueue_many([[1, 2]])  # it ends only once the main thread is at the queue
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    attempt(lambda: full.enqueue(3))

signal.signal(signal.SIGINT, signal.default_int_handler)
last = tf1.FIFOQueue(1)
threading.Thread(target=interrupt).start()
last.dequeue_many(3)
"""


def test_deadlocks_raise_and_neither_ctrl_c_nor_the_exit_hangs():
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == -signal.SIGINT, result.stderr
    assert result.stderr.endswith("KeyboardInterrupt\n")
    lines = result.stdout.splitlines()
    joined, closed = lines.pop(3), lines.pop(3)
    assert "['own'] have not ended" in joined and "cancel_pending_enqueues=True" in closed
    stuck = [line.partition(" would wait for ever")[0] for line in lines]
    queues = "queue 'full'", "queue 'batch'", "queue 'input_producer'"
    assert stuck == [*queues[:2], "coord.join()", queues[2], queues[0]]
