"""The scheduler's decisions, event by event. Its invariants are checked after each."""

import signal
from collections import Counter
from random import Random

import pytest

from shardline_loader.broker.scheduler import (
    HEARTBEAT_SECONDS,
    PROBE_SECONDS,
    WORKER_TIMEOUT,
    Disconnected,
)
from shardline_loader.broker.state import LOSS_SECONDS
from shardline_loader.protocol.messages import (
    Crashed,
    Echo,
    Forget,
    Leave,
    OtherProtocol,
    Probe,
    Status,
    TaskRequest,
    TaskSpec,
    WorkerExit,
)
from support.peers import PROBLEM, SPEC, Peers


@pytest.fixture
def peers():
    return Peers()


def test_the_earliest_tasks_go_to_the_least_loaded_workers(peers):
    peers.idle(b"a"), peers.idle(b"b")
    assert peers.request(range(6)) == [(b"a", 0), (b"b", 1), (b"a", 2), (b"b", 3)]
    assert peers.finish(b"b") == [(b"b", 4)]


def test_a_worker_gets_the_job_spec_only_while_it_lacks_it(peers):
    peers.idle(b"a"), peers.request(range(3))
    assert [lease.job_spec for lease in peers.held[b"a"]] == [SPEC, None]
    assert peers.finish(b"a", jobs=[]) == [(b"a", 0)]
    assert peers.held[b"a"][-1].job_spec == SPEC


@pytest.mark.parametrize("seconds", [0.01, 0.2])
def test_jobs_get_equal_shares_of_a_workers_time_however_long_their_tasks(peers, seconds):
    cost, spent = {"job": 0.01, "other": seconds}, Counter()
    peers.request(range(400)), peers.request(range(400), job="other"), peers.idle(b"a")
    while peers.now < 7:
        job = peers.held[b"a"][0].job
        peers.now += cost[job]
        spent[job] += cost[job] * (peers.now > 2)
        peers.finish(b"a")
    assert spent["job"] == pytest.approx(spent["other"], abs=2 * seconds)


def test_nothing_is_leased_behind_a_task_that_is_much_longer_than_another_jobs(peers):
    cost, behind = {"job": 0.1, "other": 0.9}, []
    peers.request(range(99)), peers.request(range(99), job="other"), peers.idle(b"a")
    while peers.now < 12:
        first, *rest = peers.held[b"a"]
        behind += [(first.job, len(rest))] if peers.now > 6 else []
        peers.now += cost[first.job]
        peers.finish(b"a")
    assert set(behind) == {("job", 1), ("other", 0)}


def test_a_job_saves_up_no_share_while_it_rests(peers):
    peers.request(range(200)), peers.request([], job="other"), peers.idle(b"a")
    jobs = []
    for step in range(110):
        if step == 100:
            peers.request(range(50), job="other")
        peers.now += 0.01
        jobs.append(peers.held[b"a"][0].job)
        peers.finish(b"a")
    assert Counter(jobs[-8:]) == {"job": 4, "other": 4}


@pytest.mark.parametrize(
    ("stream", "worked", "seconds"), [(None, 99, 1), (7, 0, 1), (7, 3, 3), (7, 99, WORKER_TIMEOUT)]
)
def test_no_job_waits_behind_anothers_long_task(peers, stream, worked, seconds):
    peers.idle(b"a"), peers.request([0])
    assert peers.request([5], job="other", stream=lambda task: stream) == [(b"a", 5)]
    peers.scheduler.jobs["other"].worked = worked
    peers.now += 0.9 * seconds
    peers.heartbeat([b"a"]), peers.idle(b"b")
    assert peers.tick(0) == []
    assert peers.tick(0.2 * seconds) == [(b"b", 5)]
    assert peers.request([5, 6, 7], job="other") == [(b"b", 6)]
    assert peers.finish(b"a") == [(b"a", 7)]


def test_jobs_whose_tasks_are_all_long_run_none_twice(peers):
    names = [b"a", b"b", b"c"]
    for name in names:
        peers.idle(name)
    peers.request(range(99)), peers.request(range(99), job="other")
    for step in range(90):
        peers.heartbeat(names), peers.tick(LOSS_SECONDS), peers.finish(names[step % 3])
        if step == 30:
            learnt = peers.scheduler.repeated
    assert peers.scheduler.repeated == learnt <= len(names)


def test_an_unwanted_task_is_not_leased(peers):
    peers.request(range(4)), peers.request([1, 3])
    assert peers.idle(b"a") == [(b"a", 1), (b"a", 3)]


def test_a_restarted_broker_asks_for_what_it_lacks(peers):
    peers.say(b"job", TaskRequest("job", [4, 5], [], None, -1, False, 1, 0))
    assert peers.out == [(b"job", Status("job", True, [4, 5], -1, 0, [], 0))]
    peers.say(b"job", TaskRequest("job", [4, 5], [TaskSpec(5, b"", None)], SPEC, 0, False, 1, 0))
    assert peers.out == [(b"job", Status("job", False, [4], 0, 0, [], 0))]


def test_a_sent_task_runs_again_only_for_a_waiting_client_and_ever_later(peers):
    peers.idle(b"a"), peers.request([0]), peers.finish(b"a")
    assert peers.tick(1.5 * LOSS_SECONDS) == peers.request([0]) == []
    assert peers.request([0], waiting=True) == [(b"a", 0)]
    peers.finish(b"a"), peers.tick(1.5 * LOSS_SECONDS)
    assert peers.request([0], waiting=True) == []
    peers.tick(LOSS_SECONDS)
    assert peers.request([0], waiting=True) == [(b"a", 0)]


def test_a_request_that_was_long_under_way_says_nothing_of_what_was_sent_since(peers):
    peers.idle(b"a"), peers.request([0]), peers.finish(b"a"), peers.tick(3 * LOSS_SECONDS)
    assert peers.request([0], waiting=True, late=2.5 * LOSS_SECONDS) == []
    assert peers.request([0], waiting=True, late=1.5 * LOSS_SECONDS) == [(b"a", 0)]


def test_a_lease_that_was_overtaken_is_lost(peers):
    peers.idle(b"a"), peers.request([0, 1])
    assert peers.finish(b"a", nth=1) == [(b"a", 0)]


def test_an_idle_workers_lease_is_lost_but_a_slow_link_is_given_ever_longer(peers):
    peers.idle(b"a"), peers.request([0])
    assert peers.idle(b"a") == []
    peers.tick(1.5 * LOSS_SECONDS)
    assert peers.idle(b"a") == [(b"a", 0)]
    peers.tick(1.5 * LOSS_SECONDS)
    assert peers.idle(b"a") == []


def test_what_a_lost_worker_held_or_had_sent_goes_to_another(peers):
    peers.idle(b"a"), peers.request([0, 1]), peers.finish(b"a"), peers.idle(b"b")
    assert peers.heartbeat([b"b"]) == [(b"b", 0), (b"b", 1)]


def test_a_busy_worker_lives_as_long_as_its_supervisor_sends_heartbeats(peers):
    peers.idle(b"a"), peers.request([0])
    for _ in range(4):
        peers.tick(0.9 * WORKER_TIMEOUT), peers.heartbeat([b"a"])
    assert peers.tick(0.9 * WORKER_TIMEOUT) == peers.idle(b"b") == []
    assert peers.tick(0.2 * WORKER_TIMEOUT) == [(b"b", 0)]


@pytest.mark.parametrize(
    ("code", "record", "lives"),
    [
        (-signal.SIGSEGV, lambda life: life, 2),
        (1, lambda life: -1, 2),
        (-signal.SIGKILL, lambda life: 3, 6),
        (-signal.SIGTERM, lambda life: 3, 6),
        (-signal.SIGKILL, lambda life: life, 16),
        (-signal.SIGKILL, lambda life: -1, 16),
    ],
)
def test_a_task_that_keeps_killing_workers_is_given_up_alone(peers, code, record, lives):
    peers.request([1])
    for life in range(lives):
        assert not peers.said(Crashed)
        name = b"%d" % life
        peers.tick(4), peers.heartbeat([])
        assert peers.idle(name) == [(name, 1)]
        peers.heartbeat(
            [], [worker_exit := WorkerExit(name, code, peers.held[name][0].lease, 0, record(life))]
        )
    assert peers.said(Crashed) == [(b"job", Crashed("job", 1, worker_exit))]
    peers.tick(4), peers.request([0, 1])
    assert peers.idle(b"last") == [(b"last", 0)]
    peers.request([1], waiting=True)
    assert peers.said(Crashed) == [(b"job", Crashed("job", 1, worker_exit))]


def test_a_job_ends_when_its_own_client_leaves_or_is_gone(peers):
    peers.request([0], job="gone"), peers.say(b"gone", Disconnected())
    peers.request([1], job="left"), peers.say(b"left", Leave("left"))
    peers.request([2]), peers.say(b"left", Leave("job"))
    assert peers.idle(b"a", ["gone", "job", "left"]) == [(b"a", 2)]
    assert peers.said(Forget) == [(b"a", Forget(["gone", "left"]))]


def test_a_silent_job_stays_and_its_client_is_probed_now_and_then(peers):
    peers.request([0])
    probes = [peers.tick(0.6 * PROBE_SECONDS) or peers.said(Probe) for _ in range(100)]
    assert probes == [[], [(b"job", Probe())]] * 50
    assert peers.idle(b"a") == [(b"a", 0)]


def test_a_host_whose_heartbeat_is_late_is_probed_and_dropped_if_gone(peers):
    peers.heartbeat([b"a"]), peers.idle(b"a"), peers.request([0]), peers.idle(b"b", host="other")
    peers.tick(HEARTBEAT_SECONDS)
    assert not peers.said(Probe)
    peers.tick(HEARTBEAT_SECONDS)
    assert peers.said(Probe) == [(b"host", Probe())]
    assert peers.say(b"host", Disconnected()) == [(b"b", 0)]
    assert (peers.scheduler.lost, peers.scheduler.repeated) == (1, 1)


def test_a_draining_host_gets_no_lease_and_is_let_go_once_its_chunks_have_left(peers):
    def drained():
        peers.heartbeat([b"a"], draining=True)
        return peers.said(Echo) == [(b"host", Echo(drained=True))]

    peers.idle(b"a"), peers.request([0])
    assert not drained()
    assert peers.request([0, 1]) == []
    assert peers.said(Status)[0][1].endpoints == ["a"]
    peers.tick(2 * LOSS_SECONDS)
    assert not drained()
    assert peers.finish(b"a") == []
    assert not drained()
    peers.tick(1.1 * LOSS_SECONDS)
    assert drained()
    peers.request([1]), peers.heartbeat([], draining=True)
    assert peers.idle(b"b", host="other") == [(b"b", 1)]
    assert (peers.scheduler.lost, peers.scheduler.repeated) == (0, 0)


def test_what_a_drained_worker_had_sent_runs_again_only_if_it_never_came(peers):
    peers.idle(b"a"), peers.request([0]), peers.heartbeat([b"a"], draining=True), peers.finish(b"a")
    peers.tick(2 * LOSS_SECONDS), peers.heartbeat([], draining=True)
    assert peers.idle(b"b", host="other") == []
    assert peers.request([0]) == []
    assert peers.said(Status)[0][1].endpoints == ["a", "b"]  # hanging up would discard the chunk
    assert peers.request([0], waiting=True) == [(b"b", 0)]


def test_assignments_are_limited_and_overlap_evenly_as_workers_and_jobs_come_and_go(peers):
    def loads():
        for _ in range(4):
            peers.tick(0)
        return sorted(len(worker.next_turn) for worker in peers.scheduler.workers.values())

    for number in range(3):
        peers.idle(b"%d" % number)
    for job in "abcd":
        peers.request(range(20), job, workers=3)
    assert loads() == [4, 4, 4]
    for number in range(3, 6):
        peers.idle(b"%d" % number)
    assert loads() == [2] * 6
    peers.say(b"a", Leave("a")), peers.say(b"c", Leave("c"))
    assert loads() == [1] * 6
    peers.request([], "b", waiting=True)
    assert {name.encode() for name in peers.said(Status)[0][1].endpoints} == peers.assigned("b")


def test_a_job_that_has_long_been_idle_crowds_no_other(peers):
    peers.idle(b"a"), peers.idle(b"b")
    for job in ("job", "idle", "other"):
        peers.request([], job, workers=1)
    assert peers.assigned("job") == peers.assigned("other")
    for _ in range(20):
        peers.request([]), peers.request([], "other"), peers.heartbeat([b"a", b"b"]), peers.tick(4)
    assert peers.assigned("job") != peers.assigned("other")


def test_another_protocol_gets_an_answer_in_ours(peers):
    peers.say(b"stranger", OtherProtocol(99))
    assert peers.out == [(b"stranger", Echo())]


def test_a_stream_waits_for_its_own_worker_and_holds_up_no_other(peers):
    peers.idle(b"a"), peers.idle(b"b")
    assert peers.request(range(4), stream=lambda task: task // 3) == [
        (b"a", 0),
        (b"b", 3),
        (b"a", 1),
    ]
    assert peers.finish(b"b") == []
    assert peers.finish(b"a") == [(b"a", 2)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("each", [1, 3])
def test_workers_that_join_late_get_even_shares_of_the_streams(peers, each, seed):
    random, names, streams = Random(seed), [b"a", b"b", b"c", b"d"], 4 * each
    stream_of = [random.randrange(streams) for _ in range(40)] + list(range(streams))
    peers.request(range(len(stream_of)), stream=stream_of.__getitem__)
    for name in names:
        peers.idle(name)
        for _ in range(random.randrange(3)):
            peers.finish(name)
    affinity = {}
    while busy := [name for name in names if peers.held.get(name)]:
        affinity |= {stream_of[task]: worker for worker, task in peers.finish(busy[0])}
    assert Counter(affinity.values()) == dict.fromkeys(names, each)


@pytest.mark.parametrize("seed", range(8))
def test_after_any_events_every_wanted_task_is_leased(peers, seed):
    random, names = Random(seed), [b"a", b"b", b"c"]

    def stream(task):
        return task % 4 or None

    for step in range(300):
        name, job = random.choice(names), random.choice(["job", "other"])
        held = peers.held.get(name)
        match random.randrange(10):
            case 0 | 1:
                tasks = sorted(random.sample(range(step // 9, step // 9 + 9), 6))
                avoid, unfit = random.choice([((), {}), (["host"], {}), ((), {"host": PROBLEM})])
                peers.request(tasks, job, random.random() < 0.5, stream, 2, 0, avoid, unfit)
            case 2 | 3 if held:
                peers.finish(name, random.randrange(len(held)), [job])
            case 4 if held:
                peers.heartbeat(
                    set(names) - {name}, [WorkerExit(name, random.choice([-9, 1]), held[-1].lease)]
                )
            case 5:
                peers.tick(random.choice([0.1, 0.1, 2, 11, 61]))
            case 6 if step % 5 == 0:
                peers.say(job.encode(), Leave(job))
            case 7 if step % 3 == 0:
                peers.say(random.choice([name, job.encode(), b"host"]), Disconnected())
            case 8 if step % 9 == 0:
                peers.heartbeat(names, draining=True)
            case _:
                peers.idle(name, host="far" if name == b"c" else "host", spare=name == b"b")
    peers.say(b"host", Disconnected()), peers.say(b"far", Disconnected())
    peers.say(b"other", Leave("other")), peers.tick(5)
    leased = peers.request(range(100, 110), stream=stream) + peers.idle(b"new")
    while peers.held[b"new"]:
        leased += peers.finish(b"new")
    assert leased == [(b"new", task) for task in range(100, 110)]
