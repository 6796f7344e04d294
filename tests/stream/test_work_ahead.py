"""The loader works ahead across epochs, within bounds, and throws no work away."""

import gzip
import math
import subprocess
import sys
import time
from itertools import islice

import numpy as np
import pytest

import shardline as sl
from shardline._stream import assembly
from shardline_workers.tasks import chunks
from support import ID, batches, ids, plain, write_numbered
from support.jobs import compressions, draw, loader, numbered
from support.processes import running, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def calls(tmp_path_factory):
    """A file, which `counted` functions lengthen by a byte for each call."""
    (path := tmp_path_factory.mktemp("calls") / "calls").touch()
    return path


def counted(path, function=dict):
    def call(row):
        with open(path, "ab") as file:
            file.write(b".")
        return function(row)

    return call


def slowly(source, seconds=0.02):
    """One loop of a trainer that is slower than its loader, whatever the machine's load."""
    found = []
    for batch in source:
        found.append(batch)
        source._stats.stepping += 1000
        time.sleep(seconds)
    return found


def settled(path):
    sizes = []
    wait_until(lambda: sizes.append(path.stat().st_size) or sizes[-40:] == [sizes[-1]] * 40)
    return sizes[-1]


@pytest.mark.parametrize("last", ["keep", "drop"])
@pytest.mark.parametrize("shuffle", [0, 16])
@compressions
def test_a_slow_trainer_s_next_epoch_is_read_early_and_only_once(calls, compression, shuffle, last):
    dataset = numbered((20, 37), compression, [counted(calls), draw])
    inline = loader(numbered((20, 37), compression, [dict, draw]), 5, shuffle=shuffle, last=last)
    with loader(dataset, 5, shuffle=shuffle, last=last, workers=1) as source:
        for epoch in range(3):
            source.set_epoch(epoch)
            assert plain(slowly(source)) == plain(list(iter(inline)))
            assert source.state_dict() == inline.state_dict()
        assert 3 * 57 < settled(calls) <= 4 * 57


def test_a_fast_trainer_pays_for_no_further_epoch(calls):
    with loader(numbered((20, 37), None, counted(calls)), 5, shuffle=16, workers=1) as source:
        source._stats.waiting = 1000
        assert len(list(iter(source))) == 12
        assert settled(calls) == 57


def test_the_next_epoch_s_counts_and_errors_wait_for_its_loop(tmp_path, calls):
    def check(row):
        if calls.stat().st_size > 40 and not (tmp_path / "mended").exists():
            raise KeyError("second epoch")
        return row["id"] % 2

    size = next(write_numbered(tmp_path, [40]).iterdir()).stat().st_size
    dataset = sl.Dataset(tmp_path / "part-*", ID, transform=sl.Filter(counted(calls, check)))
    with loader(dataset, 2, workers=1) as source:
        assert len(slowly(source)) == 10
        assert settled(calls) == 80
        assert (source.stats()["filtered"], source.stats()["bytes_read"]) == (20, size)
        with pytest.raises(sl.TransformError, match="second epoch"):
            next(iter(source))


def test_an_error_that_was_found_early_and_has_been_mended_is_not_raised(tmp_path, calls):
    def check(row):
        if calls.stat().st_size > 40 and not (tmp_path / "mended").exists():
            raise KeyError("second epoch")
        return row

    with loader(numbered((40,), None, counted(calls, check)), 4, workers=1) as source:
        slowly(source)
        assert settled(calls) == 80
        (tmp_path / "mended").touch()
        assert ids(slowly(source, 0)) == list(range(40))


def test_a_jump_discards_the_epoch_that_was_read_early():
    inline = loader(dataset := numbered((20, 37), None, draw), 5, shuffle=16)
    with loader(dataset, 5, shuffle=16, workers=1) as source:
        for epoch in (0, 2, 2, 3, 0):
            source.set_epoch(epoch), inline.set_epoch(epoch)
            assert plain(slowly(source, 0.005)) == plain(list(iter(inline)))


@compressions
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("grows_from", "later"), [(0, False), (3000, False), (3000, True)])
def test_rows_that_grow_are_made_once(tmp_path, calls, compression, workers, grows_from, later):
    def grow(row):
        return row | {"x": np.ones(30_000 if row["id"] >= grows_from else 1, np.uint8)}

    write_numbered(tmp_path, [5000], compression)
    transform = [counted(calls), sl.Batched(dict), grow] if later else counted(calls, grow)
    dataset = sl.Dataset(tmp_path, ID, transform=transform, outputs={"x": sl.VarLen("uint8")})
    with loader(dataset, 50, workers=workers, options=sl.Options(prefetch_bytes=2**21)) as source:
        source._stats.waiting = 1000
        assert [n for batch in source for n in batch["id"].tolist()] == list(range(5000))
    assert calls.stat().st_size == 5000 + 8 * later  # a sample sizes the Batched calls


@pytest.mark.parametrize(
    ("wrap", "ranges"), [(lambda f: f, 1), (sl.Batched, 4)], ids=["rows", "columns"]
)
def test_a_task_ends_early_where_a_function_s_results_grow(tmp_path, monkeypatch, wrap, ranges):
    def grow(rows):
        size = 1000 if np.min(rows["id"]) >= 256 * 12 else 1
        x = np.ones((*np.shape(rows["id"]), size), np.uint8)
        return rows | {"x": x}

    sizes, pack = [], chunks.pack
    monkeypatch.setattr(chunks, "_FUNCTION_BYTES", 300_000)
    monkeypatch.setattr(
        chunks, "pack", lambda *given: sizes.append(len((p := pack(*given)).data)) or p
    )
    write_numbered(tmp_path, [256 * 40])
    dataset = sl.Dataset(tmp_path, ID, transform=wrap(grow), outputs={"x": sl.VarLen("uint8")})
    found = batches(dataset, 500, options=sl.Options(prefetch_bytes=10**6))
    assert ids(found) == list(range(256 * 40))
    assert max(sizes) < 10**6 + ranges * 300_000  # the credit, and one call


def test_a_gzip_shard_under_an_uneven_flat_map_is_read_once(tmp_path):
    def uneven(row):
        return [{"x": np.zeros(2000, np.uint8)}] * (61 if row["id"] >= 450 else 1)

    (shard,) = write_numbered(tmp_path, [500], more=lambda _: {"x": bytes(2000)}).iterdir()
    shard.write_bytes(gzip.compress(shard.read_bytes() * 20, 0))
    dataset, options = (
        sl.Dataset(shard, ID, transform=sl.FlatMap(uneven)),
        sl.Options(prefetch_bytes=2**24),
    )
    with loader(dataset, 256, workers=1, options=options) as source:
        source.state_dict()
        source._stats.waiting = 1000
        (worker,) = running("worker")
        before = worker.io_counters().read_chars
        assert sum(len(batch["x"]) for batch in source) == 20 * (450 + 50 * 61)
        assert worker.io_counters().read_chars - before < 1.2 * shard.stat().st_size


def test_the_next_window_fills_only_as_far_as_the_buffer_s_limit(calls):
    grow = counted(calls, lambda row: row | {"x": np.zeros(1000, np.uint8)})
    options = sl.Options(max_buffer_bytes=1_250_000, prefetch_bytes=50_000, prefetch_batches=0)
    with loader(
        numbered((5000,), None, grow), 10, shuffle=1000, workers=1, options=options
    ) as source:
        loop = iter(source)
        for _ in range(90):
            next(loop), time.sleep(0.005)
        assert 1000 < settled(calls) < 1250 + 100
        assert len(list(loop)) == 410


def test_batches_do_not_wait_behind_workers_in_slow_reads(tmp_path, monkeypatch):
    def stuck_after_the_first_shard(row):
        while row["id"] >= 40 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return row

    monkeypatch.setattr(assembly, "MIN_ASSEMBLING_WORKERS", 1)
    dataset = numbered((40, 40), None, stuck_after_the_first_shard)
    with loader(dataset, 10, workers=1, options=sl.Options(timeout=20)) as source:
        loop = iter(source)
        found = [next(loop) for _ in range(4)]
        (tmp_path / "go").touch()
        assert ids([*found, *loop]) == list(range(80))


def test_a_loop_may_run_in_a_thread_that_outlives_the_main_one():
    code = """
import threading, time, numpy as np, shardline as sl
def train():
    threading.main_thread().join()
    with sl.Loader(sl.Dataset.from_arrays({"x": np.arange(90)}), 9, workers=1) as loader:
        print(sum(len(batch["x"]) for batch in loader if not time.sleep(0.005)))
threading.Thread(target=train).start()
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stdout == b"90\n"


def test_only_the_first_window_is_said_to_fill_slowly(monkeypatch, caplog):
    source = loader(numbered((100,)), 10, shuffle=50, repeat=True)
    next(loop := iter(source))
    monkeypatch.setattr(time, "monotonic", lambda: math.inf)
    assert len(list(islice(loop, 30))) == 30 and not caplog.messages
