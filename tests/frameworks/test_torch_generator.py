"""Transforms that draw from torch's global generator."""

import json

import pytest
import torch
from launching import SCRIPTS, run_python

import shardline as sl
from support import batches, write_numbered
from support.recorded_runs import FILES, RUNS, following, recorded

ROWS = 200


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("shards"), [ROWS // 4] * 4)


def draws(shards, **arguments):
    dataset = sl.Dataset(shards, transform=lambda _: {"draw": torch.rand(()).item()})
    epoch = batches(dataset, 50, **arguments)
    return [value for batch in epoch for value in batch["draw"].tolist()]


def test_draws_follow_the_seed_and_not_the_workers(shards):
    expected = draws(shards)
    assert len(set(expected)) == ROWS
    assert draws(shards, workers=2) == expected
    assert set(draws(shards, seed=1)).isdisjoint(expected)


def test_the_trainers_generator_is_left_as_it_was(shards):
    before = torch.get_rng_state()
    draws(shards)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("workers", [0, 2])
def test_draws_are_the_same_when_the_transform_is_first_to_import_torch(shards, workers):
    code, output = run_python(SCRIPTS / "torch_draws.py", shards, workers, cwd=shards)
    assert code == 0, output
    assert json.loads(output) == draws(shards)


def test_a_released_state_goes_on_with_the_same_draws():
    name = "torch's generator"
    example = recorded(FILES.with_name("version-1-runs.json"))[name]
    assert following(RUNS[name], example["states"]) == example["following"]


def test_a_generator_that_the_transform_carries_is_seeded_and_left_as_it_was(shards):
    generator = torch.Generator().manual_seed(1)
    before = generator.get_state()

    def draw(_):
        return {"draw": torch.rand((), generator=generator, dtype=torch.float64).item()}

    dataset = sl.Dataset(shards, transform=draw)
    here, there = (batches(dataset, ROWS, workers=count)[0]["draw"].tolist() for count in (0, 2))
    assert here == there
    assert len(set(here)) == ROWS
    assert torch.equal(generator.get_state(), before)
