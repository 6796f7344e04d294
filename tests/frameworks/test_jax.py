"""JAX takes the batches as they are."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from launching import SCRIPTS, free_port, run_python

import shardline as sl
from support import batches, ids, write_numbered

ROWS = 50


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    def more(n):
        return {"x": n / ROWS, "tokens": list(range(n % 4))}

    return write_numbered(tmp_path_factory.mktemp("shards"), [7, ROWS - 7], more=more)


def test_a_padded_epoch_compiles_once_and_counts_each_record_once(shards):
    traces = []

    @jax.jit
    def count(counts, batch):
        traces.append(batch["tokens"].shape)
        return counts.at[batch["id"]].add(batch["_valid"].astype(jnp.int32))

    features = {"id": sl.Fixed("int64"), "tokens": sl.VarLen("int64", pad=0, length=3)}
    counts = jnp.zeros(ROWS, jnp.int32)
    for batch in batches(sl.Dataset(shards, features), 16, shuffle=20, last="pad", workers=1):
        counts = count(counts, batch)
    assert counts.tolist() == [1] * ROWS
    assert traces == [(16, 3)]


def test_gradient_descent_over_the_batches_converges(shards):
    gradient = jax.jit(jax.grad(lambda w, batch: jnp.mean((w * batch["x"] - batch["id"]) ** 2)))
    weight = 0.0
    with sl.Loader(
        sl.Dataset(shards, {"id": sl.Fixed("int64"), "x": sl.Fixed("float32")}),
        10,
        shuffle=ROWS,
        workers=0,
    ) as loader:
        for _ in range(5):
            for batch in loader:
                weight -= gradient(weight, batch)
    assert float(weight) == pytest.approx(ROWS, rel=1e-3)


def test_a_ragged_goes_to_the_device_and_through_jit(shards):
    batch = jax.device_put(batches(shards, 4)[0])
    tokens = batch["tokens"]
    assert isinstance(tokens, sl.Ragged) and isinstance(tokens.values, jax.Array)
    assert [row.tolist() for row in tokens] == [[], [0], [0, 1], [0, 1, 2]]
    assert jax.jit(lambda batch: batch["tokens"].lengths)(batch).tolist() == [0, 1, 2, 3]


def test_arrays_that_jax_shares_outlive_their_loader(shards):
    # On the CPU, JAX may keep a batch's memory rather than copy it.
    kept = batches(shards, 5, collate=lambda batch: jax.device_put(batch["x"]))
    np.testing.assert_array_equal(np.concatenate(kept), np.float32(np.arange(ROWS) / ROWS))


def test_jax_may_be_imported_after_the_loader_is_made(shards):
    assert run_python(SCRIPTS / "late_jax.py", shards, cwd=shards) == (0, "4\n")


def test_ranks_are_those_of_jax_distributed(shards):
    job = partial(run_python, SCRIPTS / "jax_rank.py", shards, free_port(), cwd=shards)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(job, range(2)))
    for rank, (code, output) in enumerate(results):
        assert code == 0, output
        assert str([ids(batches(shards, 100, rank=rank, world_size=2))]) in output
