"""Loader(batch_transform=): a function on whole batches, which the workers call."""

import os
import random

import numpy as np
import pytest

import shardline as sl
from support import batches, ids, plain
from support.jobs import compressions, loader, numbered, take
from support.transforms import check_resume

SIZES = (9, 30)
CARRIED = np.random.default_rng(0)


def draws(batch, rng):
    return batch | {"draws": [rng.random(), random.random(), np.random.random(), CARRIED.random()]}


def all_draws(some_batches):
    return [value for batch in some_batches for value in batch["draws"].tolist()]


@compressions
def test_it_runs_on_the_workers_and_gives_the_same_there(compression):
    def where(batch, rng):
        return draws(batch, rng) | {"pid": os.getpid()}

    dataset, arguments = numbered(SIZES, compression), {"shuffle": 10, "batch_transform": where}
    here, there = (batches(dataset, 4, workers=workers, **arguments) for workers in (0, 2))
    assert ids(here) == ids(there) == ids(batches(dataset, 4, shuffle=10))
    assert all_draws(here) == all_draws(there)
    assert os.getpid() not in {int(batch["pid"]) for batch in there}


def test_draws_differ_by_seed_epoch_rank_and_step():
    found = []
    for seed, rank in [(0, 0), (0, 1), (1, 0)]:
        source = loader(
            numbered(SIZES), 4, seed=seed, rank=rank, world_size=2, batch_transform=draws
        )
        found += all_draws(take(source) + take(source))
    assert len(set(found)) == len(found) == 3 * 2 * 5 * 4


@pytest.mark.parametrize(
    "arguments", [{}, {"repeat": True}, {"rank": 1, "world_size": 2, "last": "pad"}], ids=str
)
@pytest.mark.parametrize("shuffle", [0, 7])
@compressions
def test_it_resumes_at_every_step(compression, shuffle, arguments):
    dataset = numbered((5, 9), compression)
    check_resume(dataset, 4, 9, shuffle=shuffle, batch_transform=draws, **arguments)


def test_it_resumes_with_a_filter_and_in_a_mix():
    odd = numbered(SIZES, None, sl.Filter(lambda row: row["id"] % 2))
    check_resume(odd, 4, 8, shuffle=5, batch_transform=draws)
    mix = sl.Mix([(odd, 1), (numbered((3,)), 1)])
    found = check_resume(mix, 4, 8, repeat=True, batch_transform=draws)
    assert len(set(all_draws(found))) == 8 * 4 and "_source" in found[0]


def test_it_sees_the_padding_and_may_return_any_columns():
    def summary(batch):
        rows = sl.Ragged(batch["id"], np.array([1, 1, 3]))
        return {"real": batch["_valid"].sum(), "rows": rows, "text": ["é", "b\0"], "none": []}

    arguments = {"last": "pad", "batch_transform": summary}
    found = batches(numbered(SIZES), 16, workers=1, **arguments)
    assert plain(found) == plain(batches(numbered(SIZES), 16, **arguments))
    assert [batch["real"].tolist() for batch in found] == [16, 16, 7]
    assert [row.tolist() for row in found[0]["rows"]] == [[], [1, 2]]
    assert found[0]["text"].tolist() == ["é", "b\0"]


def test_it_may_reuse_the_array_that_it_returns():
    out = np.empty(3, np.int64)
    found = batches(
        numbered(SIZES), 3, workers=1, batch_transform=lambda b: {"id": np.add(b["id"], 0, out=out)}
    )
    assert ids(found) == list(range(39))


@pytest.mark.parametrize("workers", [0, 1])
def test_its_error_is_never_skipped_and_follows_the_batches_before_it(workers):
    def fragile(batch):
        return batch if 21 not in batch["id"] else batch["missing"]

    found = []
    with loader(
        numbered(SIZES), 1, workers=workers, skip_errors=9, batch_transform=fragile
    ) as source:
        with pytest.raises(
            sl.TransformError, match=r"(?s)fragile raised KeyError.*batch\[.missing"
        ):
            found.extend(iter(source))
        state = source.state_dict()
    assert ids(found) == list(range(21))
    assert ids(take(loader(numbered(SIZES), 1, state))) == list(range(21, 39))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "gave None where a dict belongs"),
        ({}, "Return named columns"),
        ({"x": None}, "gives column 'x' a value that can't be batched"),
        ({"x": sl.Ragged(np.arange(2), np.array([0, 3]))}, "wrong offsets"),
    ],
)
def test_a_wrong_result_is_explained(result, message):
    with pytest.raises(sl.TransformError, match=f"batch_transform <lambda> .*{message}"):
        batches(numbered(SIZES), 4, batch_transform=lambda batch: result)


def test_a_crash_is_blamed_on_it():
    with pytest.raises(sl.TransformError, match="batch_transform crashes every worker"):
        batches(numbered(SIZES), 4, workers=1, batch_transform=lambda batch: os._exit(3))
