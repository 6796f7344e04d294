"""Generators that a function carries are seeded like the global ones."""

import functools
import importlib
import pickle
import random
import sys
import threading
from dataclasses import dataclass

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from shardline_loader import children
from support import batches, plain
from support.transforms import check_resume

ROWS = 40
MODULE = """
import functools, random

RNG, late = random.Random(), None

class Noise:
    rng = random.Random()

    def __call__(self):
        return self.rng.random()

@functools.cache
def cached():
    return random.Random()

def draw():
    global late
    late = late or random.Random()
    return [RNG.random(), Noise()(), cached().random(), late.random()]
"""


def dataset(*transform):
    return sl.Dataset.from_arrays(
        {"id": np.arange(ROWS), "x": np.zeros((ROWS, 1))}, transform=transform
    )


def drawing(draw, name="draws"):
    return lambda row: row | {name: draw()}


def epoch(*transform, **arguments):
    """Each row is a range of its own."""
    (batch,) = batches(dataset(*transform), ROWS, shuffle=8, **arguments)
    return batch


def carrier():
    """Carries a generator of each kind, in each kind of place."""

    @dataclass(slots=True)
    class Crop:
        random_generator: np.random.Generator

    class Compose:
        def __init__(self):
            self.transforms, self.lazy = [{"crop": Crop(np.random.default_rng())}], None
            self.uniform = random.Random().random

        def __call__(self):
            self.lazy = self.lazy or np.random.default_rng()
            crop = self.transforms[0]["crop"]
            return [crop.random_generator.random(), self.uniform(), self.lazy.random()]

    compose, legacy, default = Compose(), np.random.RandomState(), random.Random()
    other = np.random.RandomState(np.random.PCG64())

    def draw(given, default=default):
        return [*compose(), legacy.randn(), other.randn(), given.random(), default.gauss()]

    return functools.partial(draw, np.random.Generator(np.random.Philox()))


def test_draws_follow_the_seed_and_not_the_workers():
    expected = epoch(drawing(carrier()))
    assert len(np.unique(expected["draws"])) == ROWS * 7
    assert plain(epoch(drawing(carrier()), workers=2)) == plain(expected)
    assert not np.isin(epoch(drawing(carrier()), seed=1)["draws"], expected["draws"]).any()


def test_draws_survive_a_resume_and_differ_between_epochs():
    whole = check_resume(dataset(drawing(carrier())), 20, 4, shuffle=8)
    assert len(np.unique([batch["draws"] for batch in whole])) == 2 * ROWS * 7


def test_generators_in_an_imported_module(tmp_path, monkeypatch, request):
    (tmp_path / "own_noise.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: sys.modules.pop("own_noise"))

    def importing(row):
        import own_noise

        return row | {"draws": own_noise.draw()}

    same = dataset(importing)
    (expected,) = batches(same, ROWS, shuffle=8)
    assert len(np.unique(expected["draws"])) == ROWS * 4
    assert plain(batches(same, ROWS, shuffle=8, workers=2)) == plain([expected])
    by_name = drawing(importlib.import_module("own_noise").draw)
    assert plain(epoch(by_name, workers=2)) == plain(epoch(by_name))


def test_functions_of_the_global_generators_that_were_imported_by_name():
    python, numpy = random.random, np.random.rand
    expected = epoch(drawing(lambda: [random.random(), np.random.rand()]))
    for workers in (0, 1):
        found = epoch(drawing(lambda: [python(), numpy()]), workers=workers)
        assert plain(found) == plain(expected)


@pytest.mark.parametrize("wrap", [lambda function: function, sl.Batched])
def test_a_new_generator_repeats_the_call_on_unchanged_rows(wrap):
    def transform():
        local = threading.local()

        def add(row):
            local.rng = getattr(local, "rng", None) or random.Random()
            row["x"] += 1 + local.rng.random()
            return row

        return wrap(add)

    found = epoch(transform())
    assert plain(found) == plain(epoch(transform()))
    assert found["x"].max() < 2


def test_the_callers_generators_are_left_as_they_were():
    held = random.Random(1), np.random.default_rng(1), np.random.RandomState(1)
    held[0].gauss(), held[2].randn()  # each now holds a spare normal value
    before, transform = pickle.dumps(held), drawing(lambda: [each.random() for each in held])
    epoch(transform), dataset(transform).head()
    assert pickle.dumps(held) == before


def test_a_generator_that_the_caller_replaces_is_seeded_too():
    held = [random.Random(), *([] for _ in range(5000))]  # too much to search for every chunk
    same = dataset(drawing(lambda: held[0].random()))
    expected = batches(same, ROWS)
    held[0] = random.Random()
    assert plain(batches(same, ROWS)) == plain(expected)


@pytest.mark.parametrize("between", [[], [ops.Cast("x", dtype="float32")]])
def test_twins_draw_alike_and_one_generator_never_repeats_itself(between):
    image, mask = random.Random(137), random.Random(137)
    batch = epoch(drawing(image.random, "a"), *between, drawing(mask.random, "b"))
    assert batch["a"].tolist() == batch["b"].tolist()
    batch = epoch(drawing(image.random, "a"), *between, drawing(image.random, "b"))
    assert len(np.unique([batch["a"], batch["b"]])) == 2 * ROWS


def test_a_function_may_seed_its_generator_itself():
    rng = random.Random()
    batch = epoch(lambda row: row | {"draws": rng.seed(int(row["id"])) or rng.random()})
    assert batch["draws"].tolist() == [random.Random(n).random() for n in batch["id"].tolist()]


@pytest.mark.parametrize(("given", "used"), [("random", "0"), ("", "0"), ("42", "42")])
def test_all_workers_hash_text_alike(monkeypatch, given, used):
    monkeypatch.setenv("PYTHONHASHSEED", given)
    assert children.environment()["PYTHONHASHSEED"] == used
