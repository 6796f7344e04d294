"""A state from 0.1.0 is refused where a dataset has changed since, and the changelog helps."""

import json

import pytest

import shardline as sl
from support.changed_datasets import CHANGED, checksums, new_loader
from support.manual import run_examples
from support.recorded_runs import FILES, first_steps


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refused_example(name, make):
    example = json.loads(FILES.with_name("version-1-changed.json").read_text())[name]
    cause = "splits" if name == "splits" else r"from Shardline 0\.1, which .* the changelog"
    with pytest.raises(sl.Error, match=cause):
        new_loader(make()).load_state_dict(example["state"])
    return example


@pytest.mark.parametrize("name", CHANGED["shards"])
def test_other_shards(name):
    example = refused_example(name, CHANGED["shards"][name])
    loader = run_examples(
        "CHANGELOG.md#a-state-from-01-whose-shards-have-changed",
        {"shuffle=8": "shuffle=8, workers=0"},
        state=example["state"],
    )["loader"]
    assert checksums(first_steps(loader, 2)) == example["following"]


@pytest.mark.parametrize("name", CHANGED["labels"])
def test_other_labels(name):
    example = refused_example(name, CHANGED["labels"][name])
    loader = run_examples(
        "CHANGELOG.md#a-state-from-01-whose-labels-have-changed",
        {"shuffle=8": "shuffle=8, workers=0"},
        state=example["state"],
    )["loader"]
    assert checksums(first_steps(loader, 2)) == example["following"]
