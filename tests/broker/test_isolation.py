"""The scheduler keeps slow, hung and crashing jobs, and bad hosts, from harming the others."""

import signal

import pytest

from shardline_loader.broker.answers import ORPHAN_SECONDS
from shardline_loader.broker.borrowing import KEPT_SECONDS, MOST_SPARES
from shardline_loader.broker.metrics import Metrics
from shardline_loader.broker.state import LONG_SECONDS, WORKER_TIMEOUT
from shardline_loader.protocol import (
    STUCK_SECONDS,
    Echo,
    Leave,
    LongTask,
    Problem,
    Status,
    TaskRequest,
    TaskSpec,
    WorkerExit,
)
from support.peers import PROBLEM, Peers


@pytest.fixture
def peers():
    return Peers()


def echo(peers):
    ((_, found),) = peers.said(Echo)
    return found


def status(peers):
    ((_, found),) = peers.said(Status)
    return found


def report(peers):
    return Metrics(peers.scheduler, 0, 0).report(peers.now)


def wait(peers, seconds, running):
    for _ in range(int(seconds) + 1):
        peers.tick(1), peers.heartbeat(running)


def test_a_job_whose_workers_are_all_blocked_gets_a_spare_for_as_long_as_it_needs_one(peers):
    peers.idle(b"a"), peers.request(range(9), "slow"), peers.tick(1.1 * LONG_SECONDS)
    assert not peers.said(Echo)
    assert peers.request([0, 1]) == []
    assert echo(peers).spares == 1
    assert peers.idle(b"s", spare=True) == [(b"s", 0), (b"s", 1)]
    assert peers.finish(b"s") == peers.finish(b"s") == peers.request([]) == []
    peers.heartbeat([b"a", b"s"])
    assert echo(peers) == Echo(spares=1)
    assert (report(peers).hosts[0].workers, report(peers).hosts[0].spare_workers) == (1, 1)
    wait(peers, KEPT_SECONDS, [b"a", b"s"])
    assert echo(peers) == Echo(spares=0, stop={b"s": -1})
    peers.heartbeat([b"a"], [WorkerExit(b"s", -signal.SIGKILL, stopped=True)])
    assert (peers.scheduler.lost, peers.scheduler.replaced) == (0, 0)


def test_a_job_that_is_known_to_be_slow_blocks_at_once(peers):
    peers.idle(b"a"), peers.request(range(9), "other")
    wait(peers, 12, [b"a"]), peers.finish(b"a")
    peers.request([0])
    assert echo(peers).spares == 1


def test_a_loaders_own_long_tasks_start_no_spare(peers):
    peers.idle(b"a"), peers.request(range(9))
    wait(peers, 30, [b"a"])
    assert echo(peers).spares == 0


def test_a_free_worker_is_borrowed_before_a_spare_is_started(peers):
    peers.idle(b"a"), peers.request([0, 1], "slow", workers=1), peers.request([], workers=1)
    peers.now += 1.1 * LONG_SECONDS
    peers.idle(b"b")
    assert peers.assigned("job") == {b"a"}
    assert peers.request([0], workers=1) == [(b"b", 0)]
    assert not peers.said(Echo)


def test_many_hung_jobs_get_few_spares_and_leave_the_last_to_a_job_with_short_tasks(peers):
    running, started = [b"a"], []

    def supervise(seconds):
        for _ in range(4 * seconds):
            peers.tick(0.25), peers.heartbeat(running)
            asked = peers.said(Echo)[-1][1]
            for name, lease in asked.stop.items():
                running.remove(name)
                peers.heartbeat(running, [WorkerExit(name, -signal.SIGKILL, lease, stopped=True)])
            if asked.spares >= len(running):
                started.append(name := b"spare-%d" % len(started))
                running.append(name), peers.idle(name, spare=True)
            assert len(running) <= 1 + MOST_SPARES

    peers.idle(b"a")
    for rank in range(8):
        peers.request([0, 1], f"hung-{rank}")
    supervise(60)
    assert len(started) == 7  # each hung job has had one try
    peers.request([0]), supervise(1)
    assert [lease.job for lease in peers.held[started[-1]]] == ["job"]


@pytest.mark.parametrize(
    ("end", "seconds"),
    [
        (lambda peers: peers.say(b"job", Leave("job")), ORPHAN_SECONDS),
        (lambda peers: peers.request([]), STUCK_SECONDS),
    ],
    ids=["left", "cancelled"],
)
def test_a_worker_is_replaced_only_in_a_task_that_nobody_needs(peers, end, seconds):
    def stop_after(seconds):
        peers.heartbeat([b"a"], long_tasks=[LongTask(b"a", seconds, seconds, lease, 2, 50, 900)])
        return echo(peers).stop

    peers.idle(b"a"), peers.request([7])
    lease = peers.held[b"a"][0].lease
    assert stop_after(1000) == {}
    assert report(peers).hosts[0].stuck_workers == 1
    peers.request([7], waiting=True)
    assert status(peers).long_tasks[7].record == 50
    end(peers)
    assert stop_after(0.9 * seconds) == {}
    assert stop_after(1.1 * seconds) == {b"a": lease}
    peers.heartbeat([], [WorkerExit(b"a", -signal.SIGKILL, lease, stopped=True)])
    assert (peers.scheduler.lost, peers.scheduler.replaced) == (0, 1)


def test_a_restarted_broker_replaces_a_hung_worker_that_it_has_never_heard_from(peers):
    peers.heartbeat([b"a"], long_tasks=[LongTask(b"a", 99, 99, 5)])
    assert echo(peers).stop == {b"a": 5}


@pytest.mark.parametrize("ends", [True, False])
def test_in_a_shared_pool_a_new_job_tries_one_task_first_for_up_to_a_second(peers, ends):
    peers.idle(b"a"), peers.idle(b"b"), peers.request([], "other")
    assert peers.request(range(9), transforms=True) == [(b"a", 0)]
    assert peers.tick(0.9 * LONG_SECONDS) == []
    leased = peers.finish(b"a") if ends else peers.tick(0.2 * LONG_SECONDS)
    assert {worker for worker, _ in leased} == {b"a", b"b"}


def test_a_job_that_has_the_pool_to_itself_starts_on_all_workers(peers):
    peers.idle(b"a"), peers.idle(b"b")
    assert len(peers.request(range(9), transforms=True)) == 4


def test_a_slow_job_runs_one_task_at_most_on_spares(peers):
    peers.idle(b"a"), peers.request([0, 1], "hung"), wait(peers, 20, [b"a"])
    peers.request(range(9), transforms=True), peers.request([0], "other")
    assert peers.idle(b"s", spare=True) == [(b"s", 0), (b"s", 0)]
    wait(peers, 2, [b"a", b"s"])
    assert [lease.job for lease in peers.held[b"s"]].count("job") == 1
    assert peers.idle(b"t", spare=True) == [(b"t", 0)]
    assert peers.held[b"t"][0].job == "other"


def crash(peers, name, others=(), host="host", code=-signal.SIGSEGV):
    lease = peers.held.pop(name)[0].lease
    return peers.heartbeat(others, [WorkerExit(name, code, lease)], host=host)


def test_a_job_that_keeps_crashing_workers_gets_ever_fewer_and_others_get_them_all(peers):
    peers.request(range(1000))
    crashed_at = []
    for step in range(600):
        peers.idle(name := b"%d" % len(crashed_at)), peers.tick(0.1)
        if peers.held.get(name):
            assert len(peers.held[name]) == (1 if step else 2)
            crash(peers, name)
            crashed_at.append(peers.now)
    assert 5 < len(crashed_at) < 25 and crashed_at[-1] - crashed_at[-2] >= 4
    assert report(peers).jobs[0].held_back
    peers.idle(b"new")
    assert len(peers.request(range(9), "other")) >= 2


def test_one_crash_holds_a_job_back_only_until_some_tasks_have_finished(peers):
    peers.idle(b"a"), peers.idle(b"b"), peers.idle(b"c"), peers.request([0])
    assert crash(peers, b"a", [b"b", b"c"]) == [(b"b", 0)]
    assert peers.request(range(99)) == []
    for name in (b"b", b"b", b"c"):
        peers.finish(name)
    assert [len(peers.held[name]) for name in (b"b", b"c")] == [2, 2]
    assert not report(peers).jobs[0].held_back


def test_a_kill_from_outside_holds_no_job_back(peers):
    peers.idle(b"a"), peers.request(range(9)), crash(peers, b"a", code=-signal.SIGKILL)
    assert peers.idle(b"b") == [(b"b", 0), (b"b", 1)]


@pytest.mark.parametrize("workers", [2, 32])
def test_after_a_crash_another_host_tries_and_a_host_that_alone_crashes_is_unfit(peers, workers):
    running = [b"a", b"b", b"c", b"d"]
    for name in running:
        peers.idle(name)
    peers.idle(b"far", host="far")
    for task in (0, 1):
        assert not report(peers).hosts[0].problems
        ((name, _),) = peers.request([task], workers=workers)
        running.remove(name)
        assert crash(peers, name, running) + peers.tick(0.5) == [(b"far", task)]
        peers.finish(b"far"), peers.request([], workers=workers)
        peers.heartbeat(running), peers.heartbeat([b"far"], host="far")
    assert peers.assigned("job") == {b"far"}
    assert report(peers).hosts[0].problems[0].cause == "software"


def test_a_crashed_task_runs_on_the_same_host_if_there_is_no_other(peers):
    peers.idle(b"a"), peers.idle(b"b"), peers.request([0])
    assert crash(peers, b"a", [b"b"]) == [(b"b", 0)]


def test_a_large_job_spec_has_time_to_arrive_and_is_sent_once(peers):
    spec = [memoryview(bytes(2**20))] * 100
    peers.idle(b"a")
    peers.say(b"job", TaskRequest("job", [0], [TaskSpec(0, b"", None)], spec, -1, False, 1, 0))
    for _ in range(10):
        peers.tick(1)
        assert peers.idle(b"a") == []
    peers.request([0, 1])
    assert [lease.job_spec for lease in peers.held[b"a"]] == [spec, None]


def test_a_worker_that_runs_a_lease_that_was_taken_for_lost_is_not_replaced(peers):
    peers.idle(b"a"), peers.request([0]), peers.tick(2)
    assert peers.idle(b"a") == [(b"a", 0)]
    peers.heartbeat([b"a"], long_tasks=[LongTask(b"a", 9, 9, peers.held[b"a"][0].lease)])
    assert echo(peers).stop == {}


def test_a_bad_host_is_logged_once_for_each_job(peers, caplog):
    peers.idle(b"a"), peers.idle(b"b", host="far")
    for step in range(50):
        peers.request([], f"job-{step % 5}", unfit={"host": Problem("files", f"{step % 5}")})
        peers.tick(0.01)
    assert len(caplog.messages) == 5


@pytest.mark.parametrize("stream", [None, 3])
@pytest.mark.parametrize("workers", [1, 32])
def test_a_failed_task_goes_to_each_other_host_and_then_is_unserved(peers, workers, stream):
    def request(*avoid):
        return peers.request([0], stream=lambda _: stream, workers=workers, avoid=avoid)

    peers.idle(b"a"), peers.idle(b"b"), peers.idle(b"c", host="far")
    assert request() == [(b"a", 0)]
    assert request("host") == [(b"c", 0)]
    assert request("host") == request() == []
    assert status(peers).unserved == []
    assert request("host", "far") == []
    assert status(peers).unserved == [0]


def test_a_host_that_is_restarting_its_workers_is_waited_for_but_not_for_long(peers):
    peers.idle(b"a"), peers.heartbeat([], host="far"), peers.request([0], avoid=["host"])
    assert status(peers).unserved == []
    for _ in range(int(WORKER_TIMEOUT) + 1):
        peers.tick(1), peers.heartbeat([b"a"]), peers.heartbeat([], host="far")
    peers.request([0], waiting=True)
    assert status(peers).unserved == [0]


def test_an_unfit_host_serves_other_jobs_and_this_one_only_as_the_last(peers):
    peers.idle(b"a"), peers.idle(b"b", host="far"), peers.request([], "other")
    assert peers.request([0], unfit={"host": PROBLEM}) == [(b"b", 0)]
    assert (peers.assigned("job"), peers.assigned("other")) == ({b"b"}, {b"a", b"b"})
    assert [host.problems for host in report(peers).hosts] == [[PROBLEM], []]
    assert peers.heartbeat([], host="far") == [(b"a", 0)]
