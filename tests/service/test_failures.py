"""A service on TCP gives the batches of a loader with no workers, whatever befalls it mid-run."""

import ctypes
import fcntl
import os
import random
import resource
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest
from trainers import BATCH_SIZE, BEYOND_PREFETCH, COMPRESSIONS, STEPS, Trainer, finish, write_shards

import shardline as sl
from shardline._service import connection
from shardline_loader.broker import scheduler
from shardline_loader.broker.scheduler import WORKER_TIMEOUT
from shardline_loader.broker.state import LOSS_SECONDS
from support import ID, write_numbered
from support.cluster import Cluster
from support.processes import ended, wait_until

pytestmark = pytest.mark.timeout(300)
both_kinds = pytest.mark.parametrize("compression", COMPRESSIONS)

DEADLINE = 45


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"))


@pytest.fixture
def cluster(root, tmp_path):
    with Cluster(root, tmp_path) as cluster:
        yield cluster
        print(cluster.log)
    assert "Traceback" not in cluster.log


def workers_of(host):
    return psutil.Process(host.process.pid).children()


def pids(processes):
    return {process.pid for process in processes}


def under_way(cluster, compression, hosts, **settings):
    """A trainer that has its first batch, from hosts with these numbers of workers."""
    for processes in hosts:
        cluster.start_host(processes)
    cluster.wait_for_workers(sum(hosts))
    (trainer := Trainer(cluster, compression, **settings)).advance()
    return trainer


@pytest.fixture(scope="module")
def long_pause(root, tmp_path_factory):
    """Four trainers, asleep or stopped. Their minute passes between the first test and the last."""
    with Cluster(root, tmp_path_factory.mktemp("logs")) as cluster, ExitStack() as pause:
        cluster.start_host(2)
        # The chunks overfill a stopped trainer's TCP buffers, so that those time out too.
        settings = {"ballast": 4000, "timeout": DEADLINE, "connect_timeout": DEADLINE}
        trainers = [Trainer(cluster, each, **settings) for each in 2 * COMPRESSIONS]
        for trainer in trainers[:2]:
            trainer.advance()
            pause.enter_context(trainer.asleep())
        for trainer in trainers[2:]:
            trainer.advance()
            with trainer.held():  # so that answers come while it is stopped
                pause.enter_context(trainer.stopped())
        yield cluster, trainers, pause


def test_paused_trainers_keep_their_jobs_and_leave_the_workers_idle(long_pause):
    cluster, trainers, _ = long_pause

    def idle():
        jobs = cluster.report().jobs
        assert len(jobs) == len(trainers)
        return not any(job.tasks_queued or job.tasks_leased for job in jobs)

    wait_until(idle)
    for trainer in trainers:
        assert len(trainer.runs()) < (trainer.steps + BEYOND_PREFETCH) * BATCH_SIZE


class Havoc:
    """Kills and pauses workers and hosts, and counts the mishaps that strike in mid-row."""

    def __init__(self, cluster, trainers):
        self._cluster, self._trainers = cluster, trainers
        self._random, self._paused = random.Random(6), {}
        self.struck = Counter()

    def strike(self, kind, seconds):
        """Again and again, until it has caught a worker at work."""
        while not self._strike(kind, seconds):
            pass
        self.struck[kind] += 1

    def _strike(self, kind, seconds):
        host, worker = self._random.choice(self._trainers[0].wait_until(self._targets))
        victims = [worker]
        if kind.endswith("host"):
            victims = [psutil.Process(host.process.pid), *workers_of(host)]
        if kind.startswith("kill"):
            victims[0].kill()
            wait_until(lambda: all(map(ended, victims)))
            if kind.endswith("host"):
                host.process.wait()
                self._cluster.start_host(2)
            return bool(pids(victims) & self._busy())
        self._signal(victims, signal.SIGSTOP)
        # The host's other processes may never show as stopped: an earlier pause's end resumes one.
        wait_until(lambda: ended(worker) or worker.status() == psutil.STATUS_STOPPED)
        struck = worker.pid in self._busy()
        timer = threading.Timer(seconds * struck, self._signal, (victims, signal.SIGCONT))
        self._paused |= dict.fromkeys(pids(victims), timer)
        timer.start()
        return struck

    def _busy(self):
        return set().union(*(trainer.busy() for trainer in self._trainers))

    def _targets(self):
        free = self._busy() - {pid for pid, timer in self._paused.items() if timer.is_alive()}
        hosts = [host for host in self._cluster.hosts if host.process.poll() is None]
        return [(h, w) for h in hosts for w in workers_of(h) if w.pid in free and not ended(w)]

    @staticmethod
    def _signal(victims, number):
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.send_signal(number)


@pytest.mark.timeout(900)
def test_a_hundred_kills_and_pauses_change_no_batch(cluster):
    for _ in range(3):
        cluster.start_host(2)
    trainers = [Trainer(cluster, compression) for compression in COMPRESSIONS]
    counts = {"kill a worker": 40, "pause a worker": 35, "kill a host": 10, "pause a host": 15}
    draws = random.Random(6)
    mishaps = [
        # One pause of each kind outlasts the broker's patience with a silent worker.
        (kind, draws.uniform(0.05, 1.5) if number else WORKER_TIMEOUT + 1)
        for kind, count in counts.items()
        for number in range(count)
    ]
    draws.shuffle(mishaps)
    havoc, steps = Havoc(cluster, trainers), [0, 0]
    for number, (kind, seconds) in enumerate(mishaps):
        if number % 4 == 0:  # a task that is killed time after time is taken for the cause
            for trainer, before in zip(trainers, steps, strict=True):
                trainer.reach(before + 1)
            steps = [trainer.steps for trainer in trainers]
        havoc.strike(kind, seconds)
    assert havoc.struck == counts
    assert cluster.report().broker.workers_lost >= counts["kill a worker"]
    finish(*trainers)
    assert all(trainer.repeated() for trainer in trainers)


@both_kinds
def test_a_broker_restart_changes_no_batch(cluster, compression):
    trainer = under_way(cluster, compression, [2])
    workers = pids(cluster.worker_processes())
    # First with the tasks still in hand when it is back, and then with their ends told to no one.
    with trainer.held():
        cluster.broker.process.kill()
        cluster.broker.process.wait()
        cluster.start_broker()
        trainer.wait_until(lambda: cluster.report().jobs)
    trainer.advance(BEYOND_PREFETCH)
    with trainer.held():
        cluster.broker.stop()
    trainer.wait_until(lambda: not trainer.busy())
    cluster.start_broker()
    trainer.advance(BEYOND_PREFETCH)
    assert cluster.report().broker.tasks > 0
    assert pids(cluster.worker_processes()) == workers
    finish(trainer)


def test_a_paused_broker_does_not_take_its_own_silence_for_the_workers(cluster):
    trainer = under_way(cluster, None, [2])
    with trainer.held():
        cluster.broker.process.send_signal(signal.SIGSTOP)
        time.sleep(WORKER_TIMEOUT + LOSS_SECONDS)
        cluster.broker.process.send_signal(signal.SIGCONT)
    trainer.advance(10)
    assert cluster.report().broker.workers_lost == 0
    finish(trainer)


@both_kinds
def test_all_workers_may_go_and_come_back(cluster, compression):
    trainer = under_way(cluster, compression, [1, 1])
    with trainer.held():
        old = cluster.worker_processes()
        for host in cluster.hosts:
            host.process.kill()
        wait_until(lambda: all(map(ended, old)))
    assert trainer.busy()

    def starved():
        report = cluster.report()
        (job,) = report.jobs
        return not report.hosts and job.tasks_queued and job.stats.wait_share == 1

    trainer.wait_until(starved)
    assert trainer.steps < STEPS
    cluster.start_host()
    finish(trainer)


@both_kinds
def test_workers_join_and_leave_in_the_middle_of_an_epoch(cluster, compression):
    trainer = under_way(cluster, compression, [1], pace=0.01)

    def relieve(leaver, leave):
        """The trainer sleeps while processes start and end, so that the epoch lasts."""
        with trainer.asleep():
            host = cluster.start_host()
            cluster.wait_for_workers(2)
        trainer.wait_until(lambda: pids(workers_of(host)) <= trainer.busy())
        with trainer.asleep():
            leaver.process.send_signal(leave)
            assert leaver.process.wait(60) == 0
            cluster.wait_for_workers(1)
        trainer.advance(5)
        return host

    relieve(relieve(cluster.hosts[0], signal.SIGTERM), signal.SIGHUP)
    assert trainer.steps < STEPS
    assert len({pid for pid, _, _ in trainer.runs()}) == 3
    assert cluster.report().broker.workers_lost == 0
    finish(trainer)


@both_kinds
def test_a_transform_may_hold_the_gil_for_longer_than_the_liveness_time_out(
    cluster, tmp_path, compression
):
    armed, lock, hogs = tmp_path / "armed", tmp_path / "lock", tmp_path / "hogs"

    def hog(row):
        """One row waits for the lock in a C call that keeps the GIL, as a thread bears out."""
        try:
            armed.unlink()
        except FileNotFoundError:
            return row
        hogs.write_text(str(row["own"]))
        threading.Timer(WORKER_TIMEOUT / 2, (tmp_path / "thread ran").touch).start()
        with open(lock) as file:
            ctypes.PyDLL(None).flock(file.fileno(), fcntl.LOCK_EX)
        return row

    trainer = under_way(cluster, compression, [2], also=[hog])
    (other := Trainer(cluster, compression)).advance()
    with open(lock, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        armed.touch()
        trainer.wait_until(hogs.exists)
        overdue = time.monotonic() + WORKER_TIMEOUT + 2 * LOSS_SECONDS
        other.advance(BEYOND_PREFETCH)
        wait_until(lambda: time.monotonic() > overdue)
        assert not (tmp_path / "thread ran").exists()
        assert cluster.report().broker.workers_lost == 0
    finish(trainer, other)
    assert (tmp_path / "thread ran").exists()
    assert [draw for _, draw, _ in trainer.runs()].count(hogs.read_text()) == 1


def begin_to_drain(cluster, host):
    host.process.terminate()
    wait_until(lambda: any(each.draining for each in cluster.report().hosts))


def test_a_draining_host_finishes_its_tasks_and_none_is_run_again(cluster):
    trainer = under_way(cluster, None, [1, 1])
    with ExitStack() as pause:
        with trainer.held() as held:
            leaver = next(host for host in cluster.hosts if pids(workers_of(host)) <= held)
            (worker,) = workers_of(leaver)
            begin_to_drain(cluster, leaver)
            time.sleep(2 * LOSS_SECONDS)  # an idle host would have left by now
            assert leaver.process.poll() is None
            pause.enter_context(trainer.stopped())  # so no receipt comes before the host is gone
        assert leaver.process.wait(60) == 0
        assert ended(worker)
        assert worker.pid not in trainer.busy()
        wait_until(lambda: len(cluster.report().hosts) == 1)
    trainer.advance(BEYOND_PREFETCH)
    broker = cluster.report().broker
    assert (broker.tasks_repeated, broker.workers_lost, trainer.repeated()) == (0, 0, [])
    finish(trainer)


@pytest.mark.parametrize("end", ["second signal", "no broker", "deadline"])
def test_a_drain_need_not_wait_for_a_task_that_never_ends(cluster, end):
    leaver = cluster.start_host(1, "--drain-timeout", 1 if end == "deadline" else 3600)
    (trainer := Trainer(cluster, None)).advance()
    (worker,) = workers_of(leaver)
    with trainer.held():
        if end == "second signal":
            begin_to_drain(cluster, leaver)
        elif end == "no broker":
            cluster.broker.stop()
        leaver.process.terminate()
        assert leaver.process.wait(60) == 0
        assert ended(worker)
        assert worker.pid in trainer.busy()
    if end == "no broker":
        cluster.start_broker()
    cluster.start_host()
    finish(trainer)


def test_a_killed_trainers_job_is_cleared_from_broker_and_workers(cluster):
    size = 100 * 2**20

    class Heavy:
        """A class that travels by value is a cycle of references, and so is all that it holds."""

        table = None

        def __call__(self, row):
            if Heavy.table is None:
                Heavy.table = np.ones(size, np.uint8)
            return row

    def footprints():
        return [
            (worker.memory_info().rss, [f.path for f in worker.open_files() if "part-" in f.path])
            for worker in cluster.worker_processes()
        ]

    cluster.start_host(2)
    cluster.wait_for_workers(2)
    limit = max(rss for rss, _ in footprints()) + size // 2
    trainer = Trainer(cluster, "gzip", also=[Heavy()])
    trainer.advance()
    workers = pids(cluster.worker_processes())
    with trainer.held():
        assert any(rss > limit and shards for rss, shards in footprints())
        assert len(cluster.report().jobs) == 1
        trainer.process.kill()
    wait_until(lambda: not cluster.report().jobs)
    assert "is abandoned" in cluster.log
    wait_until(lambda: all(rss < limit and not shards for rss, shards in footprints()), 30)
    assert pids(cluster.worker_processes()) == workers


def test_jobs_get_equal_shares_of_the_workers_time_however_long_their_tasks(cluster):
    # A task has one row at least, and a tight budget keeps the other job's to a few.
    short = under_way(cluster, None, [4], pace=0.01, prefetch_bytes=8000)
    long = Trainer(cluster, None, pace=0.8)

    def totals(long_rows):
        long.wait_until(lambda: len(long.runs()) >= long_rows)
        seconds = [sum(each for _, _, each in trainer.runs()) for trainer in (short, long)]
        return np.array([seconds, [job.tasks for job in cluster.report().jobs]])

    before = totals(12)  # by when the broker knows how long the tasks are
    seconds, tasks = totals(32) - before
    assert seconds[1] / tasks[1] > 5 * seconds[0] / tasks[0]
    assert seconds[0] / seconds.sum() == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    ("crash", "how"),
    [
        (lambda: ctypes.string_at(0), "Segmentation fault"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL"),
    ],
    ids=["segfault", "kill"],
)
def test_a_record_that_crashes_remote_workers_is_named(cluster, tmp_path, crash, how):
    def fatal(row):
        if row["id"] == 330:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            crash()
        return row

    (folder := tmp_path / "shards").mkdir()
    write_numbered(folder, [300, 50])
    offset = 30 * (folder / "part-00001").stat().st_size // 50
    for _ in range(2):
        cluster.start_host()
    steps = []
    with (
        cluster.loader(sl.Dataset(folder, ID, transform=fatal), 10) as loader,
        pytest.raises(
            sl.TransformError, match=f"part-00001: record 30 at byte {offset:,}: .*{how}"
        ),
    ):
        steps += (batch["id"][0] for batch in loader)
    assert steps == list(range(0, 10 * len(steps), 10))
    assert steps
    assert cluster.report().broker.workers_lost >= 2
    finish(Trainer(cluster, None))


def test_a_trainer_may_pause_for_longer_than_every_time_out(long_pause):
    cluster, trainers, pause = long_pause
    longest = max(DEADLINE, scheduler._ACTIVE_SECONDS, connection._OUTAGE_SECONDS) + 1
    wait_until(lambda: min(job.silent_seconds for job in cluster.report().jobs) > longest, 200)
    assert all(0 < trainer.steps < STEPS for trainer in trainers)
    pause.close()
    finish(*trainers)
