"""The scheduler's decisions, event by event. Its invariants are checked after each."""

import signal
from collections import Counter
from random import Random

import pytest

from shardline_loader.messages import Crashed, Death, Lease, Leave, Order, Ready, Roll, Status, Want
from shardline_loader.scheduler import JOB_TIMEOUT, PATIENCE, WORKER_TIMEOUT
from simulation import CheckedScheduler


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

    def want(self, tasks, job="job", waiting=False, stream=lambda task: None):
        orders = [Order(task, b"body", stream(task)) for task in tasks]
        return self.say(job.encode(), Want(job, list(tasks), orders, b"recipe", -1, waiting))

    def idle(self, worker, jobs=()):
        return self.say(worker, Ready("host", worker.decode(), list(jobs), None))

    def finish(self, worker, nth=0, jobs=("job", "other")):
        lease = self.held[worker].pop(nth)
        return self.say(worker, Ready("host", worker.decode(), list(jobs), lease.lease))

    def roll(self, running, deaths=()):
        return self.say(b"supervisor", Roll("host", list(running), list(deaths)))

    def tick(self, seconds):
        self.now += seconds
        return self.say(b"", None)


@pytest.fixture
def peers():
    return Peers()


def test_the_earliest_tasks_go_to_the_least_loaded_workers(peers):
    peers.idle(b"a"), peers.idle(b"b")
    assert peers.want(range(6)) == [(b"a", 0), (b"b", 1), (b"a", 2), (b"b", 3)]
    assert peers.finish(b"b") == [(b"b", 4)]


def test_a_worker_gets_the_recipe_only_while_it_lacks_it(peers):
    peers.idle(b"a"), peers.want(range(3))
    assert [lease.recipe for lease in peers.held[b"a"]] == [b"recipe", None]
    assert peers.finish(b"a", jobs=[]) == [(b"a", 0)]
    assert peers.held[b"a"][-1].recipe == b"recipe"


def test_jobs_are_served_in_turn(peers):
    peers.want(range(9)), peers.want(range(9), job="other"), peers.idle(b"a")
    jobs = []
    for _ in range(6):
        jobs.append(peers.held[b"a"][0].job)
        peers.finish(b"a")
    assert jobs == ["job", "other"] * 3


def test_an_unwanted_task_is_not_leased(peers):
    peers.want(range(4)), peers.want([1, 3])
    assert peers.idle(b"a") == [(b"a", 1), (b"a", 3)]


def test_a_restarted_broker_asks_for_what_it_lacks(peers):
    peers.say(b"job", Want("job", [4, 5], [], None, -1, False))
    assert peers.out == [(b"job", Status("job", True, [4, 5], 0, []))]
    peers.say(b"job", Want("job", [4, 5], [Order(5, b"", None)], b"recipe", 0, False))
    assert peers.out == [(b"job", Status("job", False, [4], 0, []))]


def test_a_sent_task_runs_again_only_for_a_waiting_client_and_ever_later(peers):
    peers.idle(b"a"), peers.want([0]), peers.finish(b"a")
    assert peers.tick(1.5 * PATIENCE) == peers.want([0]) == []
    assert peers.want([0], waiting=True) == [(b"a", 0)]
    peers.finish(b"a"), peers.tick(1.5 * PATIENCE)
    assert peers.want([0], waiting=True) == []
    peers.tick(PATIENCE)
    assert peers.want([0], waiting=True) == [(b"a", 0)]


def test_a_lease_that_was_overtaken_is_lost(peers):
    peers.idle(b"a"), peers.want([0, 1])
    assert peers.finish(b"a", nth=1) == [(b"a", 0)]


def test_an_idle_workers_lease_is_lost_but_a_slow_link_is_given_ever_longer(peers):
    peers.idle(b"a"), peers.want([0])
    assert peers.idle(b"a") == []
    peers.tick(1.5 * PATIENCE)
    assert peers.idle(b"a") == [(b"a", 0)]
    peers.tick(1.5 * PATIENCE)
    assert peers.idle(b"a") == []


def test_what_a_lost_worker_held_or_had_sent_goes_to_another(peers):
    peers.idle(b"a"), peers.want([0, 1]), peers.finish(b"a"), peers.idle(b"b")
    assert peers.roll([b"b"]) == [(b"b", 0), (b"b", 1)]


def test_a_busy_worker_lives_as_long_as_its_supervisor_vouches(peers):
    peers.idle(b"a"), peers.want([0])
    for _ in range(4):
        peers.tick(0.9 * WORKER_TIMEOUT), peers.roll([b"a"])
    assert peers.tick(0.9 * WORKER_TIMEOUT) == peers.idle(b"b") == []
    assert peers.tick(0.2 * WORKER_TIMEOUT) == [(b"b", 0)]


@pytest.mark.parametrize(
    ("code", "lives"), [(-signal.SIGSEGV, 2), (1, 2), (-signal.SIGKILL, 6), (-signal.SIGTERM, 6)]
)
def test_a_task_that_keeps_killing_workers_is_given_up_alone(peers, code, lives):
    peers.want([0, 1])
    for life in range(lives):
        assert not peers.said(Crashed)
        name = b"%d" % life
        assert peers.idle(name) == [(name, 0), (name, 1)]
        peers.roll([], [death := Death(name, code, peers.held[name][1].lease)])
    assert peers.out == [(b"job", Crashed("job", 1, death))]
    assert peers.idle(b"last") == [(b"last", 0)]
    peers.want([1], waiting=True)
    assert peers.said(Crashed) == [(b"job", Crashed("job", 1, death))]


def test_a_job_ends_when_its_own_client_leaves_or_falls_silent(peers):
    peers.want([0], job="silent"), peers.tick(JOB_TIMEOUT + 1)
    peers.want([1], job="left"), peers.say(b"left", Leave("left"))
    peers.want([2]), peers.say(b"left", Leave("job"))
    assert peers.idle(b"a") == [(b"a", 2)]


def test_a_stream_waits_for_its_own_worker_and_holds_up_no_other(peers):
    peers.idle(b"a"), peers.idle(b"b")
    assert peers.want(range(4), stream=lambda task: task // 3) == [(b"a", 0), (b"a", 1), (b"b", 3)]
    assert peers.finish(b"b") == []
    assert peers.finish(b"a") == [(b"a", 2)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("each", [1, 3])
def test_workers_that_join_late_get_even_shares_of_the_streams(peers, each, seed):
    random, names, streams = Random(seed), [b"a", b"b", b"c", b"d"], 4 * each
    stream_of = [random.randrange(streams) for _ in range(40)] + list(range(streams))
    peers.want(range(len(stream_of)), stream=stream_of.__getitem__)
    for name in names:
        peers.idle(name)
        for _ in range(random.randrange(3)):
            peers.finish(name)
    homes = {}
    while busy := [name for name in names if peers.held.get(name)]:
        homes |= {stream_of[task]: worker for worker, task in peers.finish(busy[0])}
    assert Counter(homes.values()) == dict.fromkeys(names, each)


@pytest.mark.parametrize("seed", range(8))
def test_after_any_events_every_wanted_task_is_leased(peers, seed):
    random, names = Random(seed), [b"a", b"b", b"c"]

    def stream(task):
        return task % 4 or None

    for step in range(300):
        name, job = random.choice(names), random.choice(["job", "other"])
        held = peers.held.get(name)
        match random.randrange(8):
            case 0 | 1:
                tasks = sorted(random.sample(range(step // 9, step // 9 + 9), 6))
                peers.want(tasks, job, random.random() < 0.5, stream)
            case 2 | 3 if held:
                peers.finish(name, random.randrange(len(held)), [job])
            case 4 if held:
                peers.roll(set(names) - {name}, [Death(name, -signal.SIGKILL, held[-1].lease)])
            case 5:
                peers.tick(random.choice([0.1, 0.1, 2, 11, 61]))
            case 6 if step % 5 == 0:
                peers.say(job.encode(), Leave(job))
            case _:
                peers.idle(name)
    peers.roll([]), peers.say(b"other", Leave("other"))
    leased = peers.want(range(100, 110), stream=stream) + peers.idle(b"new")
    while peers.held[b"new"]:
        leased += peers.finish(b"new")
    assert leased == [(b"new", task) for task in range(100, 110)]
