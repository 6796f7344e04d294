"""A Mix's state loads with other weights and more datasets, and each goes on where it was."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardline as sl
from support import ids, plain
from support.documents import documents
from support.jobs import compressions, loader, numbered, ranks, take

PARTS = [range(50), range(50, 90), range(90, 120), range(120, 130)]


def mix(weights, compression=None, transform=()):
    dataset = documents((70, 60), 30, compression, transform)
    parts = (dataset[part.start : part.stop] for part in PARTS)
    return sl.Mix(list(zip(parts, weights, strict=False)))


def assert_whole_epochs(found):
    for part in PARTS:
        own = [number for number in found if number in part]
        epochs = len(own) // len(part)
        assert epochs and Counter(own[: epochs * len(part)]) == dict.fromkeys(part, epochs)


def weights_of(count):
    return st.lists(st.integers(0, 5), min_size=count, max_size=count).filter(any)


@compressions
@settings(max_examples=20)
@given(
    weights=st.tuples(weights_of(2), weights_of(3), weights_of(3)),
    world_sizes=st.lists(st.integers(1, 3), min_size=3, max_size=3),
    order=st.sampled_from(
        [{}, {"interleave": True}, {"shuffle": 30}, {"shuffle": 30, "bucket_by": "tokens"}]
    ),
    steps=st.integers(1, 8),
)
def test_no_row_is_lost_or_repeated(compression, weights, world_sizes, order, steps):
    state, found = None, []
    stages = [*zip(weights, world_sizes, [steps] * 3, strict=True), ([5, 4, 3, 1], 1, 100)]
    for own, world_size, count in stages:
        job = ranks(mix(own, compression), 4, world_size, state, repeat=True, **order)
        taken = [batch for rank in job for batch in take(rank, count)]
        for batch in taken:
            for number, source in zip(batch["id"], batch["_source"], strict=True):
                assert own[source] and number in PARTS[source]
        found, state = found + ids(taken), job[-1].state_dict()
    assert_whole_epochs(found)


def test_with_a_filter_each_dataset_goes_on_too():
    state, found, keep = None, [], sl.Filter(lambda row: True)
    for weights, steps in [([3, 1], 5), ([0, 1, 1], 4), ([5, 4, 3, 1], 60)]:
        source = loader(mix(weights, "gzip", keep), 4, state, shuffle=30, repeat=True)
        found, state = found + ids(take(source, steps)), source.state_dict()
    assert_whole_epochs(found)


def test_the_new_weights_hold_at_once():
    take(first := loader(mix([6, 3, 1]), 10, shuffle=30, repeat=True), 3)
    (batch,) = take(loader(mix([1, 0, 2, 1]), 400, first.state_dict(), shuffle=30, repeat=True), 1)
    assert np.bincount(batch["_source"]) == pytest.approx([100, 0, 200, 100], abs=3)


@pytest.mark.parametrize(("transform", "size"), [([], 40), ([sl.Filter(bool)], 79)])
def test_buffers_follow_the_weights_where_rows_are_counted(transform, size):
    arguments = {"shuffle": 40, "repeat": True, "options": sl.Options(max_buffer_bytes=20_000)}
    take(first := loader(mix([1, 0], None, transform), 4, **arguments), 2)
    second = loader(mix([1, 39], None, transform), 4, first.state_dict(), **arguments)
    third = loader(mix([1, 39], None, transform), 4, second.state_dict(), **arguments)
    assert plain(take(second, 60)) == plain(take(third, 60))
    assert [each.stats()["buffer_size"] for each in (second, third)] == [size] * 2


def test_ranges_stay_as_they_were_cut():
    dataset = numbered((3000,))
    state, found = None, []
    for weights, steps in [((1, 1), 3), ((1, 20), 30), ((9, 1), 3), ((1, 0), 40)]:
        both = sl.Mix(zip([dataset, dataset[:5]], weights, strict=True))
        source = loader(both, 100, state, shuffle=1500, repeat=True)
        found += [n for batch in take(source, steps) for n in batch["id"][batch["_source"] == 0]]
        state = source.state_dict()
    assert source.stats()["buffer_size"] == 1500
    assert sorted(found[:3000]) == list(range(3000))


def test_set_epoch_warns_if_it_would_take_any_dataset_back():
    take(first := loader(mix([1]), 10, repeat=True), 7)
    with pytest.warns(UserWarning, match=r"set_epoch\(1\) goes back"):
        loader(mix([1, 1]), 10, first.state_dict(), repeat=True).set_epoch(first.epoch)


def test_a_dataset_of_weight_0_is_not_read_and_holds_no_epoch_back():
    def fail(row):
        raise AssertionError

    unread = sl.Dataset.from_arrays({"other": [1]}, transform=fail)
    both = sl.Mix([(unread, 0), (sl.Dataset.from_arrays({"id": np.arange(4)}), 1)])
    source = loader(
        both, 4, shuffle=True, repeat=True, batch_transform=lambda b: b | {"x": b["id"]}
    )
    assert [sorted(batch["x"].tolist()) for batch in take(source, 2)] == [[0, 1, 2, 3]] * 2
    assert source.epoch == 2


def test_datasets_can_not_be_removed_or_moved():
    state = loader(mix([1, 1, 1]), 4, repeat=True).state_dict()
    with pytest.raises(sl.Error, match="give it a weight of 0"):
        loader(mix([1, 1]), 4, state, repeat=True)
    with pytest.raises(sl.Error, match="for another loader"):
        loader(sl.Mix(mix([1, 1, 1])._parts[::-1]), 4, state, repeat=True)
