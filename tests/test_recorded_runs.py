"""Released states go on with the batches that their release gave.

If one of these fails, restore the order. Don't record the runs again.
"""

from collections import Counter

import pytest

from recorded_runs import FILES, RUNS, following, loaders, reach_state, recorded
from support import ids

VERSION_1 = recorded(FILES.with_name("version-1-runs.json"))
NAMES = [name for name in RUNS if "torch" not in name]  # tests/frameworks runs that one


def test_every_run_is_recorded():
    assert list(VERSION_1) == list(RUNS)


@pytest.mark.parametrize("name", NAMES)
def test_a_released_state_goes_on_with_the_same_batches(name):
    example = VERSION_1[name]
    assert following(RUNS[name], example["states"]) == example["following"]


@pytest.mark.parametrize("name", NAMES)
def test_a_new_run_gives_the_batches_of_the_release(name):
    states, seen = reach_state(RUNS[name])
    assert sorted(seen) == VERSION_1[name]["seen"]
    assert following(RUNS[name], states) == VERSION_1[name]["following"]


@pytest.mark.parametrize(
    "name", [n for n in NAMES if "repeat" not in RUNS[n].arguments and n != "last=drop"]
)
def test_a_released_state_loses_and_repeats_nothing(name):
    run, example = RUNS[name], VERSION_1[name]
    rest = [n for rank in loaders(run, run.ranks, example["states"]) for n in ids(iter(rank))]
    assert Counter(example["seen"] + rest) == Counter(ids(iter(loaders(run, 1)[0])))
