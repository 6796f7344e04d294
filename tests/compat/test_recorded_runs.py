"""Released states go on with the batches that their release gave.

If one of these fails, restore the order. Don't record the runs again.
"""

from collections import Counter

import pytest

from shardline._stream import assembly
from support import batches, ids
from support.recorded_runs import (
    FILES,
    RUNS,
    STEPS,
    described,
    first_steps,
    following,
    loaders,
    reach_state,
    recorded,
    shards,
)

VERSION_1 = recorded(FILES.with_name("version-1-runs.json"))
VERSION_2 = recorded(FILES.with_name("version-2-runs.json"))
# In 0.1.0 all ranks of a Mix drew from the same dataset at once, so these batches have changed.
REMIXED = ["mix, two ranks", "mix, resized"]
# tests/frameworks runs the one that needs torch.
NAMES = [name for name in RUNS if "torch" not in name and name not in REMIXED]


def test_every_run_is_recorded():
    assert list(VERSION_1) == list(VERSION_2) == list(RUNS)


@pytest.mark.parametrize("name", NAMES + REMIXED)
def test_a_version_2_state_goes_on_with_the_same_batches(name):
    example = VERSION_2[name]
    assert {state["version"] for state in example["states"]} == {2}
    assert following(RUNS[name], example["states"]) == example["following"]


@pytest.mark.parametrize("name", NAMES)
def test_a_released_state_goes_on_with_the_same_batches(name):
    example = VERSION_1[name]
    assert following(RUNS[name], example["states"]) == example["following"]


# The remote runs' files are in this process's memory, where no worker can read them.
@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if "remote" not in name])
def test_it_does_so_when_workers_assemble_in_shared_memory(name, monkeypatch):
    monkeypatch.setattr(assembly, "MIN_ASSEMBLING_WORKERS", 1)
    run, example = RUNS[name], VERSION_1[name]
    with loaders(run, run.ranks, example["states"], workers=1)[-1] as last_rank:
        assert described(first_steps(last_rank, STEPS)) == example["following"][-1]


@pytest.mark.parametrize("name", NAMES)
def test_a_released_state_can_be_saved_again_and_keeps_its_order(name):
    run, example = RUNS[name], VERSION_1[name]
    states = [rank.state_dict() for rank in loaders(run, run.ranks, example["states"])]
    assert following(run, states) == example["following"]


@pytest.mark.parametrize("name", [name for name in NAMES if "list, unshuffled" not in name])
def test_a_new_run_gives_the_batches_of_the_release(name):
    states, seen = reach_state(RUNS[name])
    assert sorted(seen) == VERSION_1[name]["seen"]
    assert following(RUNS[name], states) == VERSION_1[name]["following"]


@pytest.mark.parametrize("name", REMIXED)
def test_a_released_mix_of_several_ranks_loses_and_repeats_nothing(name):
    run, example = RUNS[name], VERSION_1[name]
    job = loaders(run, run.ranks, example["states"])
    seen = example["seen"] + [n for rank in job for n in ids(first_steps(rank, 9))]
    # One rank goes on until the largest dataset is in its next epoch.
    seen += ids(first_steps(loaders(run, 1, [job[0].state_dict()])[0], 120))
    for first, count in [(0, len(ids(batches(shards(), 999)))), (1000, 23), (2000, 3)]:
        times = [seen.count(number) for number in range(first, first + count)]
        assert 1 <= min(times) >= max(times) - 1


@pytest.mark.parametrize(
    "name", [n for n in NAMES if "repeat" not in RUNS[n].arguments and n != "last=drop"]
)
def test_a_released_state_loses_and_repeats_nothing(name):
    run, example = RUNS[name], VERSION_1[name]
    rest = [n for rank in loaders(run, run.ranks, example["states"]) for n in ids(iter(rank))]
    assert Counter(example["seen"] + rest) == Counter(ids(iter(loaders(run, 1)[0])))
