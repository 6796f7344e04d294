"""The random numbers that users' functions draw."""

import random
from contextlib import suppress

import numpy as np
import pytest

import shardline as sl
from support import ID, batches, plain, write_numbered
from support.transforms import check_resume, loader


@pytest.fixture(scope="module", params=[None, "gzip"], ids=["plain", "gzip"])
def dataset(request, tmp_path_factory):
    def draw(row, rng):
        return row | {"a": [rng.random(), random.random(), np.random.rand()]}

    def draw_again(row, *, rng):
        return row | {"b": [rng.random(), random.random(), np.random.rand()]}

    def draw_all(columns, rng):
        rows = [[rng.random(), random.random(), np.random.rand()] for _ in columns["id"]]
        return columns | {"c": rows}

    folder = write_numbered(tmp_path_factory.mktemp("shards"), [1, 7, 33], request.param)
    return sl.Dataset(folder, ID, transform=[draw, draw_again, sl.Batched(draw_all)])


def draws(some_batches):
    """By id."""
    return {
        number: row
        for batch in some_batches
        for number, row in zip(
            batch["id"].tolist(), np.hstack([batch[name] for name in "abc"]).tolist(), strict=True
        )
    }


def test_draws_do_not_depend_on_workers_or_chunks(dataset):
    expected = plain(batches(dataset, 8, shuffle=512))
    assert plain(batches(dataset, 8, shuffle=512, workers=2)) == expected
    assert plain(batches(dataset, 8, shuffle=512, options=sl.Options(prefetch_bytes=1))) == expected


@pytest.mark.parametrize("shuffle", [False, 8, 512])
def test_draws_do_not_depend_on_ranks_or_batch_size(dataset, shuffle):
    shares = [batches(dataset, 5, shuffle=shuffle, rank=rank, world_size=3) for rank in range(3)]
    expected = draws(batches(dataset, 8, shuffle=shuffle))
    assert draws([batch for share in shares for batch in share]) == expected


@pytest.mark.parametrize("shuffle", [False, 16, 512])
def test_draws_survive_a_resume(dataset, shuffle):
    check_resume(dataset, 9, 7, shuffle=shuffle)


@pytest.mark.parametrize("shuffle", [False, 8])
def test_no_draw_repeats_across_records_generators_functions_epochs_or_seeds(dataset, shuffle):
    found = []
    for seed in (0, 1):
        with loader(dataset, 8, shuffle=shuffle, seed=seed) as source:
            found += [*draws(source).values(), *draws(source).values()]
    assert len(np.unique(found)) == 4 * 41 * 9


@pytest.mark.parametrize("wrap", [lambda function: function, sl.Filter, sl.Batched])
@pytest.mark.parametrize("fails", [False, True])
def test_the_callers_generators_are_left_as_they_were(tmp_path, wrap, fails):
    def draw(row):
        calls.append((random.gauss(), np.random.randn()))
        if fails:
            raise KeyError
        return wrap is sl.Filter or row

    def own_draws(between):
        random.seed(1)
        np.random.seed(1)
        before = random.gauss(), np.random.randn()  # each now holds a spare normal value
        with suppress(sl.TransformError):
            between()
        return before, random.gauss(), random.random(), np.random.randn(3).tolist()

    calls, dataset = [], sl.Dataset(write_numbered(tmp_path, [3]), ID, transform=wrap(draw))
    assert own_draws(lambda: batches(dataset, 2)) == own_draws(dataset.head) == own_draws(list)
    assert calls
