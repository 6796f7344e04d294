"""Loaders with real workers: the same batches whatever befalls them, and loud failures."""

import ctypes
import linecache
import os
import random
import resource
import signal
import threading
import time
from contextlib import ExitStack
from itertools import islice

import numpy as np
import pytest

import shardline as sl
from support import ID, batches, ids, plain, write_numbered
from support.processes import ended, running, wait_until

pytestmark = pytest.mark.slow

SIZES = [0, 1, 7, 2000, 0, 300]

# So that most of an epoch is still to be done when its first batches have come.
TIGHT = sl.Options(prefetch_bytes=40_000)

both_kinds = pytest.mark.parametrize("compression", [None, "gzip"])


def drawing(folder):
    return sl.Dataset(
        folder,
        ID,
        transform=[
            lambda row, rng: row | {"own": rng.random(2)},
            lambda row: row | {"python": random.random(), "numpy": np.random.random()},
        ],
    )


def kill_a_worker():
    running("worker")[0].kill()


def pause_a_worker():
    running("worker")[0].suspend()


def kill_the_broker():
    running("broker")[0].kill()


@both_kinds
@pytest.mark.parametrize(
    ("workers", "mishaps"),
    [(1, [kill_a_worker]), (3, [kill_a_worker, pause_a_worker, kill_the_broker])],
    ids=["1", "3"],
)
def test_batches_are_the_same_whatever_befalls_the_service(tmp_path, compression, workers, mishaps):
    dataset = drawing(write_numbered(tmp_path, SIZES, compression))
    with (
        sl.Loader(dataset, 50, shuffle=500, workers=0) as inline,
        sl.Loader(dataset, 50, shuffle=500, workers=workers, options=TIGHT) as loader,
    ):
        for mishap in [lambda: None, *mishaps]:
            loop = iter(loader)
            found = list(islice(loop, 3))
            wait_until(lambda: len(running("worker")) == workers)
            mishap()
            found += loop
            assert sorted(ids(found)) == list(range(sum(SIZES)))
            assert plain(found) == plain(list(iter(inline)))
        for worker in running("worker"):
            worker.resume()


@both_kinds
def test_one_file_keeps_all_workers_busy(tmp_path, compression):
    (met := tmp_path / "met").mkdir()

    def meet(row):
        """No worker gets on until all three are at work."""
        (met / str(os.getpid())).touch()
        while len(os.listdir(met)) < 3:
            time.sleep(0.01)
        time.sleep(0.0005)
        return row | {"pid": os.getpid()}

    write_numbered(tmp_path, [3000], compression)
    dataset = sl.Dataset(tmp_path / "part-*", ID, transform=meet)
    found = batches(dataset, 100, shuffle=500, workers=3, options=sl.Options(timeout=30))
    assert len({pid for batch in found[10:] for pid in batch["pid"].tolist()}) == 3


def test_a_stalled_trainer_stops_the_workers(tmp_path):
    log = tmp_path / "log"

    def swell(row):
        with open(log, "ab") as file:
            file.write(b".")
        return row | {"blob": np.random.bytes(1000)}

    write_numbered(tmp_path, [5000])
    dataset = sl.Dataset(tmp_path / "part-*", ID, transform=swell)
    options = sl.Options(prefetch_bytes=200_000)
    with sl.Loader(dataset, 10, shuffle=100, workers=2, options=options) as loader:
        loop, sizes = iter(loader), []
        found = [next(loop)]
        wait_until(lambda: sizes.append(log.stat().st_size) or sizes[-60:] == [sizes[-1]] * 60)
        # The budget, the buffer, and the batches handed over or made ahead.
        assert sizes[-1] <= 200 + 100 + 3 * 10
        found += islice(loop, 50)
    assert len(set(ids(found))) == 510


def test_four_loaders_run_side_by_side(tmp_path):
    dataset = drawing(write_numbered(tmp_path, [1, 7, 200]))
    with ExitStack() as stack:
        loaders = [
            stack.enter_context(sl.Loader(dataset, 10, shuffle=50, seed=seed, workers=1))
            for seed in range(4)
        ]
        steps = list(zip(*loaders, strict=True))
    for seed, found in enumerate(zip(*steps, strict=True)):
        assert plain(list(found)) == plain(batches(dataset, 10, shuffle=50, seed=seed))


@both_kinds
def test_reading_ahead_changes_no_batch_and_no_state(tmp_path, compression):
    write_numbered(tmp_path, [1, 7, 150], compression)
    broken = tmp_path / "broken"

    def fragile(row, rng):
        if row["id"] == 100 and broken.exists():
            raise KeyError("broken")
        return row | {"draw": rng.random()}

    def story(workers):
        told, threads = [], set()

        def train(loop):
            for batch in loop:
                time.sleep(0.003)  # the trainer's step
                told.append((plain(batch), loader.state_dict()))
                threads.update(thread.name for thread in threading.enumerate())

        dataset = sl.Dataset(tmp_path / "part-*", ID, transform=fragile)
        with sl.Loader(dataset, 10, shuffle=20, workers=workers) as loader:
            train(islice(loader, 1))
            train(islice(loop := iter(loader), 4))
            saved = loader.state_dict()
            told.append(len(loader))
            train(loop)
            train(islice(loader, 3))
            loader.set_epoch(5)
            train(loader)
            loader.load_state_dict(saved)
            train(loader)
            broken.touch()
            loader.load_state_dict(loader.state_dict())  # or the next epoch may be read already
            with pytest.raises(sl.TransformError, match="KeyError") as caught:
                train(loader)
            told.append((str(caught.value), loader.state_dict()))
            broken.unlink()
            loader.load_state_dict(loader.state_dict())
            train(loader)
        assert ("shardline" in threads) == bool(workers)
        return told

    assert story(workers=1) == story(workers=0)


@pytest.mark.parametrize(
    ("crash", "how"),
    [
        (lambda: ctypes.string_at(0), "Segmentation fault"),
        (lambda: os._exit(3), "exit code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL"),
    ],
    ids=["segfault", "exit", "kill"],
)
def test_a_record_that_crashes_workers_is_named(tmp_path, crash, how):
    def fatal(row):
        if row["id"] == 30:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            crash()
        return row

    write_numbered(tmp_path, [7, 50])
    offset = 23 * (tmp_path / "part-00001").stat().st_size // 50
    with pytest.raises(sl.TransformError, match=f"part-00001: record 23 at byte {offset}: .*{how}"):
        batches(sl.Dataset(tmp_path, ID, transform=fatal), 10, workers=1)


def test_the_deadline_runs_only_while_the_trainer_waits(tmp_path):
    write_numbered(tmp_path, [10, 10, 10])

    def gated(row):
        if row["id"] in (10, 20):
            (tmp_path / f"at-{row['id']}").touch()
            while not (tmp_path / f"open-{row['id']}").exists():
                time.sleep(0.01)
        return row

    (tmp_path / "open-20").touch()
    dataset = sl.Dataset(tmp_path / "part-*", ID, transform=gated)
    with sl.Loader(dataset, 10, workers=1, options=sl.Options(timeout=2)) as loader:
        loop = iter(loader)
        next(loop)
        wait_until((tmp_path / "at-10").exists)
        time.sleep(2.3)  # a step longer than the deadline, with a task pending
        (tmp_path / "open-10").touch()
        assert ids(loop) == list(range(10, 30))

        (tmp_path / "open-20").unlink()
        loader.set_epoch(5)  # the next epoch may have been read already
        (worker,) = running("worker")
        with pytest.raises(sl.ServiceError, match=r"no answer after 2 s .*part-0000.*timeout="):
            list(iter(loader))
        assert ended(worker)


def test_a_killed_supervisor_is_reported_and_then_replaced(tmp_path):
    dataset = drawing(write_numbered(tmp_path, SIZES))
    with sl.Loader(dataset, 50, shuffle=100, workers=1, options=TIGHT) as loader:
        loop = iter(loader)
        next(loop)
        children = running("worker") + running("broker")
        running("supervisor")[0].kill()
        with pytest.raises(sl.ServiceError, match="supervisor has ended"):
            list(loop)
        wait_until(lambda: all(map(ended, children)))
        loader.set_epoch(1)
        assert sorted(ids(loader)) == list(range(sum(SIZES)))


def test_a_transform_that_cannot_travel_is_explained(tmp_path):
    write_numbered(tmp_path, [7])
    lock = threading.Lock()
    with pytest.raises(sl.TransformError, match=r"can't be sent .*lock.*workers=0"):
        batches(sl.Dataset(tmp_path, ID, transform=lambda row: lock and row), 5, workers=1)

    class Homesick:
        def __call__(self, row):
            return row

        def __reduce__(self):
            return __import__, ("absent_on_workers",)

    with pytest.raises(sl.ServiceError, match="lacks the module 'absent_on_workers'"):
        batches(sl.Dataset(tmp_path, ID, transform=Homesick()), 5, workers=1)


def test_a_workers_traceback_shows_the_lines_of_a_notebook_s_cell(tmp_path, monkeypatch):
    cell, names = "def typo(row):\n    return row['idd']  # in the cell\n", {}
    monkeypatch.setitem(linecache.cache, "cell-1.py", (0, None, cell.splitlines(True), "cell-1.py"))
    exec(compile(cell, "cell-1.py", "exec"), names)
    dataset = sl.Dataset(write_numbered(tmp_path, [7]), ID, transform=names["typo"])
    with pytest.raises(sl.TransformError, match="# in the cell"):
        batches(dataset, 5, workers=1)


def flipped_bit(shard):
    data = bytearray(shard.read_bytes())
    data[-6] ^= 1
    shard.write_bytes(data)
    return sl.Dataset(shard, ID), sl.CorruptRecord, "part-00000: record 49 at byte .*CRC"


def cut_file(shard):
    shard.write_bytes(shard.read_bytes()[:-3])
    return sl.Dataset(shard, ID), sl.CorruptRecord, "part-00000: record 49 at byte"


def missing_key(shard):
    return sl.Dataset(shard, {"ids": sl.Fixed("int64")}), sl.SchemaError, "record 0 .*'ids'.*'id'"


def empty_glob(shard):
    return sl.Dataset(shard.parent / "none-*", ID), FileNotFoundError, r"none-\*"


def raising_transform(shard):
    dataset = sl.Dataset(shard, ID, transform=lambda row: {"x": 1 / (int(row["id"]) - 20)})
    return dataset, sl.TransformError, r"(?s)record 20 .*test_local_service.py.*ZeroDivisionError"


@pytest.mark.parametrize(
    "fault", [flipped_bit, cut_file, missing_key, empty_glob, raising_transform]
)
def test_a_workers_error_is_raised_in_the_loop_as_it_is_without_workers(tmp_path, fault):
    dataset, kind, pattern = fault(write_numbered(tmp_path, [50]) / "part-00000")
    errors = []
    for workers in (0, 1):
        with (
            sl.Loader(dataset, 10, workers=workers) as loader,
            pytest.raises(kind, match=pattern) as caught,
        ):
            list(iter(loader))
        errors.append((type(caught.value), str(caught.value), vars(caught.value)))
    assert errors[0] == errors[1]
