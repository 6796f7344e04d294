"""A Batched function that draws nothing gets many ranges in one call, and always the same ones."""

import random

import numpy as np
import pytest

import shardline as sl
from shardline._stream import task_size
from support import ID, batches, ids, plain, write_numbered
from support.jobs import assert_resumes_at_every_step, compressions, loader, numbered, take

SIZES = (1500, 3, 900)


def describe_call(columns):
    count = len(columns["id"])
    return columns | {"rows": np.full(count, count), "sum": np.full(count, columns["id"].sum())}


@compressions
@pytest.mark.parametrize("shuffle", [False, 100, 1000, 100_000])
def test_calls_have_hundreds_of_rows(compression, shuffle):
    found = batches(numbered(SIZES, compression, sl.Batched(describe_call)), 5000, shuffle=shuffle)
    assert np.median(found[0]["rows"]) >= 400


def test_large_records_come_in_smaller_calls(tmp_path):
    write_numbered(tmp_path, [100], more=lambda _: {"large": bytes(100_000)})
    (batch,) = batches(
        sl.Dataset(tmp_path, ID, transform=sl.Batched(describe_call)), 100, shuffle=9
    )
    assert batch["rows"].max() == 20


@compressions
@pytest.mark.parametrize("shuffle", [False, 300])
def test_calls_depend_on_no_task_and_no_resume(monkeypatch, compression, shuffle):
    dataset = numbered(SIZES, compression, sl.Batched(describe_call))
    expected = plain(batches(dataset, 333, shuffle=shuffle))
    assert_resumes_at_every_step(lambda state: loader(dataset, 333, state, shuffle=shuffle), 8)
    for workers, prefetch_bytes in [(0, 1), (2, 5000), (2, 2**28)]:
        options = sl.Options(prefetch_bytes=prefetch_bytes)
        found = batches(dataset, 333, shuffle=shuffle, workers=workers, options=options)
        assert plain(found) == expected
    monkeypatch.setattr(task_size, "_GROWTH", 3)
    assert plain(batches(dataset, 333, shuffle=shuffle)) == expected


CARRIED = np.random.default_rng(0)


@pytest.mark.parametrize(
    "noise", [np.random.random, lambda n: [random.random() for _ in range(n)], CARRIED.random]
)
@pytest.mark.parametrize("start", [0, 1000], ids=["always", "at times"])
def test_a_function_that_draws_has_the_draws_of_single_ranges(noise, start):
    def noisy(columns):
        late = columns["id"] >= start
        columns["x"] = np.zeros(len(late))
        columns["x"][late] = noise(late.sum())
        return columns

    functions = lambda columns: noisy(columns), lambda columns, rng: noisy(columns)
    found, expected = (
        batches(numbered(SIZES, None, sl.Batched(f)), 999, shuffle=600) for f in functions
    )
    assert [batch["x"].any() for batch in found] == [True] * 3
    assert plain(found) == plain(expected)


@pytest.mark.parametrize("shuffle", [False, 300])
def test_a_function_that_draws_at_times_gets_the_same_calls_after_a_resume(shuffle):
    def rarely(columns):
        return describe_call(columns) | {
            "x": np.full(len(columns["id"]), 7 in columns["id"] and np.random.random(), float)
        }

    dataset = numbered(SIZES, None, sl.Batched(rarely))
    assert_resumes_at_every_step(lambda state: loader(dataset, 700, state, shuffle=shuffle), 8)


def test_large_results_come_in_smaller_calls():
    def grow(columns):
        return describe_call(columns) | {"x": np.zeros((len(columns["id"]), 10**6), np.uint8)}

    (batch,) = take(loader(numbered(SIZES, None, sl.Batched(grow)), 4, shuffle=8), 1)
    assert batch["rows"].max() == 15


def test_an_exception_costs_only_its_range():
    def picky(columns):
        if 700 in columns["id"]:
            raise ValueError
        return columns

    source = loader(numbered(SIZES, None, sl.Batched(picky)), 100, shuffle=512, skip_errors=4)
    assert set(range(sum(SIZES))) - set(ids(take(source))) == set(range(700, 704))
