"""A whole Loader over the simulated service, under seeded schedules of delay, loss and death."""

import os
import weakref
from random import Random

import msgspec
import numpy as np
import pytest

import shardline as sl
from shardline._service.remote_job import RemoteJob
from shardline._stream import session
from shardline_loader.broker.scheduler import Scheduler
from shardline_loader.tasks import Assemble, ChunkHeader, decode_task
from shardline_workers.tasks import run_task
from shardline_workers.worker import runner
from support import batches, plain, write_numbered
from support.simulation import Weather, World

SEEDS = int(os.environ.get("SIMULATION_SEEDS", 9))  # set it higher for a long search
FEATURES = {"id": sl.Fixed("int64"), "blob": sl.Fixed("bytes")}
LARGEST_RANGE = 2 * 3 * 40_000  # three large records, and a FlatMap that doubles them


def wild(number):
    random = Random(number)
    return {"blob": random.randbytes(random.choices([0, 30, 900, 40_000], [30, 50, 17, 3])[0])}


def draw(row, rng):
    return row | {"draw": rng.integers(1000, size=2), "other": np.random.random()}


def fussy(row):
    if row["id"] % 17 == 3:
        raise ValueError("a bad record")
    return [row] * (int(row["id"]) % 3)


@pytest.fixture(scope="module", params=[None, "gzip"])
def folder(request, tmp_path_factory):
    sizes = [0, 1, 90, 7, 40, 0, 25]
    return write_numbered(tmp_path_factory.mktemp("wild"), sizes, request.param, wild)


@pytest.fixture
def dataset(folder):
    return sl.Dataset(folder, FEATURES, transform=draw)


@pytest.fixture
def simulate(monkeypatch):
    """Makes the world in which loaders then run, where even the tasks' timings are seeded."""

    def simulate(random, workers, weather):
        def with_seeded_timing(*arguments):
            header, frames = run_task(*arguments)
            if isinstance(header, ChunkHeader):
                header = msgspec.structs.replace(header, seconds={"read": random.random() / 50})
            return header, frames

        world = World(random, workers, weather)
        monkeypatch.setattr(runner, "run_task", with_seeded_timing)
        monkeypatch.setattr(session, "LocalChannel", lambda *_: world)
        return world

    return simulate


class Scales:
    """Weighs the chunks that have been sent, and whose requests the client still holds."""

    def __init__(self, world, monkeypatch):
        self._requests, self._sizes = weakref.WeakValueDictionary(), {}
        self.most_beside_largest = 0
        ask = RemoteJob.submit

        def noted(job, request):
            ask(job, request)
            self._requests[job.name, request.number] = request

        monkeypatch.setattr(RemoteJob, "submit", noted)
        world.on_chunk = self._weigh

    def _weigh(self, key, size):
        self._sizes[key] = size
        held = [self._sizes.get(key, 0) for key in self._requests]
        self.most_beside_largest = max(self.most_beside_largest, sum(held) - max(held, default=0))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_schedule_gives_the_same_batches_within_the_budget(folder, simulate, monkeypatch, seed):
    random = Random(seed)
    workers, budget = random.randint(1, 4), random.choice([1, 3_000, 60_000, 400_000])
    weather = Weather(
        delay=random.choice([0.001, 0.03, 0.3]),
        loss=random.choice([0, 0.02, 0.15]),
        calm=random.choice([None, 2, 6]),
        direct=random.random() < 0.8,
        shared=seed % 2 == 0,
    )
    world_size = random.choice([1, 1, 3])
    settings = {"shuffle": random.choice([0, 5, 300, 2000]), "seed": seed}
    settings |= {"rank": random.randrange(world_size), "world_size": world_size}
    transform = [draw]
    if seed % 3 == 2:
        transform.append(sl.FlatMap(fussy))
        settings |= {"skip_errors": 20, "even": False}
    dataset = sl.Dataset(folder, FEATURES, transform=transform)
    expected = plain(batches(dataset, 9, **settings))

    world = simulate(random, workers, weather)
    scales = Scales(world, monkeypatch)
    # A deadlock meets these deadlines, in virtual seconds.
    options = sl.Options(
        prefetch_bytes=budget, prefetch_batches=0, timeout=3000, connect_timeout=600
    )
    with sl.Loader(dataset, 9, workers=workers, options=options, **settings) as loader:
        if random.randrange(2):
            next(iter(loader))
        found = []
        for batch in loader:
            found.append(batch)
            world.pass_time(random.choices([0, 0.1, 3, 70], [30, 30, 6, 1])[0])
    assert plain(found) == expected
    # Where rows grow more than in a worker's last task, it may send more than it had credit for.
    assert scales.most_beside_largest <= budget + workers * LARGEST_RANGE


def test_the_worst_weather_has_every_mishap(dataset, simulate):
    expected = plain(batches(dataset, 9, shuffle=5))
    world = simulate(Random(0), 3, Weather(delay=0.05, loss=0.1, calm=1.5))
    options = sl.Options(prefetch_bytes=3000, prefetch_batches=0, timeout=3000, connect_timeout=600)
    assert plain(batches(dataset, 9, shuffle=5, workers=3, options=options)) == expected
    assert set(world.mishaps) == {"loss", "death", "pause", "restart"}


def late_draw(row, rng):
    return row | {"late": np.full(50, rng.integers(1000))}


def reversed_ids(batch, rng):
    return batch | {"id": batch["id"][::-1], "noise": rng.random(len(batch["id"]))}


@pytest.mark.parametrize("seed", range(SEEDS // 3))
@pytest.mark.parametrize("batch_transform", [None, reversed_ids])
def test_a_worker_that_is_paused_in_mid_write_changes_nothing(
    folder, simulate, seed, batch_transform
):
    dataset = sl.Dataset(folder, FEATURES, transform=[draw, sl.AfterShuffle(late_draw)])
    settings = {"shuffle": 20, "batch_transform": batch_transform}
    expected = plain(batches(dataset, 9, **settings))
    world = simulate(Random(seed), 3, Weather(delay=0.02, loss=0.02, calm=0.7, shared=True))
    options = sl.Options(prefetch_bytes=20_000, timeout=3000, connect_timeout=600)
    with sl.Loader(dataset, 9, workers=3, options=options, **settings) as loader:
        for _ in range(50):
            loader.set_epoch(0)
            assert plain(list(iter(loader))) == expected
            if world.mishaps["pause in mid-write"] >= 3:
                return
    pytest.fail("too few workers were paused in mid-write")


@pytest.mark.parametrize("delay", [0.001, 0.6])
def test_workers_come_to_rest_while_the_trainer_is_away(dataset, simulate, delay):
    world = simulate(Random(0), 2, Weather(delay=delay))
    options = sl.Options(prefetch_batches=0)
    with sl.Loader(dataset, 1, shuffle=5, repeat=True, workers=2, options=options) as loader:
        next(iter(loader))
        world.pass_time(40)
        run = world.tasks_run
        world.pass_time(15)
        assert world.tasks_run == run > 0


@pytest.mark.parametrize(
    ("workers", "loss", "complaint"), [(0, 0, "has no workers"), (2, 1, "is silent")]
)
def test_a_service_that_cannot_answer_meets_a_deadline(
    dataset, simulate, caplog, workers, loss, complaint
):
    world = simulate(Random(0), workers, Weather(loss=loss))
    with pytest.raises(sl.ServiceError, match=f"the broker {complaint} after 20 s"):
        batches(dataset, 9, workers=2, options=sl.Options(connect_timeout=20))
    assert 20 <= world.time < 21
    assert caplog.messages == ["waiting for the broker or its workers, for up to 20 s"]


def test_a_slow_start_does_not_count_against_a_tasks_deadline(dataset, simulate):
    expected = plain(batches(dataset, 9))
    world = simulate(Random(0), 0, Weather())
    world.at(30, world.start_worker)
    options = sl.Options(prefetch_batches=0, timeout=5)
    assert plain(batches(dataset, 9, workers=1, options=options)) == expected


def test_a_lost_broker_is_not_taken_for_a_stuck_transform(dataset, simulate):
    world = simulate(Random(0), 1, Weather())
    options = sl.Options(prefetch_batches=0, timeout=5, connect_timeout=20)
    with sl.Loader(dataset, 9, workers=1, options=options) as loader:
        list(iter(loader))
        world.weather = Weather(loss=1)
        with pytest.raises(sl.ServiceError, match="the broker is silent after 20 s"):
            list(iter(loader))


def test_assembly_does_not_queue_behind_reads(dataset, simulate, monkeypatch):
    world, overtaken = simulate(Random(0), 3, Weather(shared=True)), []
    lease = Scheduler._lease

    def noted(scheduler, job, worker):
        queued = {n: type(decode_task(job.tasks[n].spec.body)) for n in job.queue}
        if leased := lease(scheduler, job, worker):
            (number,) = queued.keys() - set(job.queue)
            if {Assemble} < set(queued.values()):
                overtaken.append(queued[number] is Assemble)
        return leased

    monkeypatch.setattr(Scheduler, "_lease", noted)
    batches(dataset, 2, shuffle=5, workers=3, options=sl.Options(prefetch_bytes=10**5))
    assert overtaken and all(overtaken) and world.tasks_run
