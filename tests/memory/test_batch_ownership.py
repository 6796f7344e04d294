"""A batch in shared memory belongs to the caller, as any other array does."""

import os
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

import shardline as sl
from shardline._service import local
from shardline._stream import assembly
from shardline_loader.memory import pool
from support import batches, plain

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has memory files")

ROWS = 600
DATASET = sl.Dataset.from_arrays(
    {"id": np.arange(ROWS)},
    transform=sl.Batched(lambda rows: rows | {"x": np.repeat(rows["id"][:, None], 2000, 1) / 2}),
)


@pytest.fixture
def loader(monkeypatch):
    """Its worker assembles two batches at a time, so that blocks are reused many times."""
    monkeypatch.setattr(assembly, "MIN_ASSEMBLING_WORKERS", 1)
    monkeypatch.setattr(assembly, "_MOST_BATCHES", 2)
    with sl.Loader(DATASET, 10, shuffle=50, repeat=True, workers=1) as loader:
        yield loader


def is_shared(array):
    return any(each.holds(array) for each in pool._pools)


def is_sound(batch):
    return bool((batch["x"] * 2 == batch["id"][:, None]).all())


def test_kept_batches_outlive_later_ones_and_the_loader(loader):
    kept = list(islice(loader, 5, 200, 20))
    assert all(is_shared(batch["x"]) for batch in kept)
    loader.close()
    assert all(map(is_sound, kept))


def test_a_batch_may_be_written_to(loader):
    for batch in islice(loader, 2 * ROWS // 10):
        assert is_sound(batch)
        batch["x"][:] = batch["id"][:] = -1


def test_a_small_column_keeps_no_block_alive(loader):
    labels = [batch["id"] for batch in islice(loader, 100)]
    assert not any(map(is_shared, labels))
    assert sorted(np.concatenate(labels[: ROWS // 10]).tolist()) == list(range(ROWS))


def test_once_many_are_kept_the_rest_are_copies(loader, monkeypatch):
    monkeypatch.setattr(pool, "_LENT_BYTES", 1)
    kept = list(islice(loader, 5, 200, 2))
    assert 0 < sum(is_shared(batch["x"]) for batch in kept) <= pool._LENT_BLOCKS
    assert all(map(is_sound, kept)) and kept[-1]["x"].flags.owndata
    kept.clear()
    assert is_shared(next(islice(loader, 20, None))["x"])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_has_its_own_copy_of_each_batch(loader):
    dropped, kept = islice(loader, 10, 30, 10)
    assert is_shared(dropped["x"]) and is_shared(kept["x"])
    go, signal = os.pipe()
    if not (child := os.fork()):
        try:
            os.read(go, 1)
            kept["x"][:] = -1
            os._exit(0 if is_sound(dropped) else 1)
        finally:
            os._exit(2)
    del dropped
    assert all(map(is_sound, islice(loader, 100)))
    os.write(signal, b".")
    assert os.waitpid(child, 0)[1] == 0 and is_sound(kept)
    os.close(go), os.close(signal)


def test_without_shared_memory_the_batches_are_the_same(monkeypatch):
    def unavailable():
        raise OSError("not implemented")

    late = sl.Dataset.from_arrays({"id": np.arange(90)}, transform=sl.AfterShuffle(dict))
    expected = plain(batches(late, 8, shuffle=30, batch_transform=dict))
    monkeypatch.setattr(local, "Pool", unavailable)
    assert plain(batches(late, 8, shuffle=30, batch_transform=dict, workers=1)) == expected


def test_a_limit_on_the_size_of_files_only_turns_it_off():
    code = """
import resource, numpy as np, shardline as sl
resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
grow = sl.AfterShuffle(lambda row: row | {"x": np.zeros(9000)})
dataset = sl.Dataset.from_arrays({"id": np.arange(500)}, transform=grow)
with sl.Loader(dataset, 10, shuffle=100, workers=1) as loader:
    assert sorted(n for batch in loader for n in batch["id"].tolist()) == list(range(500))
"""
    subprocess.run([sys.executable, "-c", code], check=True)
