"""Slices, random splits, len() and indexing of a Dataset."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardline as sl
from shardline_workers.sources import TFRecords
from support import ID, batches, ids, plain, write_file, write_numbered
from support.jobs import (
    MANY,
    assert_resumes_at_every_step,
    compressions,
    draw,
    loader,
    numbered,
    ranks,
    stages_of_4_3_2,
    take,
    through_resizes,
)
from support.sources import open_source, write_sources

SIZES = (0, 130, 1, 0, 300, 9)
ALL = list(range(sum(SIZES)))
bounds = st.none() | st.integers(-500, 500)
slices = st.builds(slice, bounds, bounds, st.none() | st.integers(1, 7))


def rows_of(dataset):
    return [int(row["id"]) for row in dataset]


@compressions
@settings(max_examples=40)
@given(first=slices, second=slices)
def test_slices_are_a_list_s(compression, first, second):
    part, expected = numbered(SIZES, compression)[first][second], ALL[first][second]
    assert len(part) == len(expected)
    assert rows_of(part) == ids(batches(part, 64)) == expected
    assert sorted(ids(batches(part, 64, shuffle=20))) == expected
    assert len(loader(part, 7)) == -(-len(expected) // 7)


@compressions
def test_an_index_gives_a_row(compression):
    dataset = numbered(SIZES, compression, lambda row: {"id": row["id"] * 2})
    for index in (0, 129, 130, 131, 439, -1, -440, np.int64(7)):
        assert dataset[index] == {"id": ALL[index] * 2}
    assert dataset[100::3][2] == {"id": 212}
    for index in (440, -441):
        with pytest.raises(IndexError, match=f"no record {index} in a dataset of 440"):
            dataset[index]


def test_each_index_has_draws_of_its_own():
    dataset = numbered(SIZES, None, draw)
    assert len({int(dataset[index]["draw"]) for index in [0, 1, 2, 2]}) == 3


def test_wrong_indexes():
    dataset = sl.Dataset("unread")
    assert dataset
    for index in ("id", 1.0, True, [1], np.arange(2), slice(0.5)):
        with pytest.raises(TypeError, match="number"):
            dataset[index]
    for step in (0, -1):
        with pytest.raises(ValueError, match="step must be at least 1"):
            dataset[::step]
    with pytest.raises(TypeError, match=r"dataset\[7:8\].head"):
        numbered(SIZES, None, sl.Filter(bool))[0]
    for sizes in ([], [0.5, 0.4], [1.5, -0.5], 0.9, ["1"]):
        with pytest.raises(ValueError, match="random_split"):
            dataset.random_split(sizes)
    with pytest.raises(sl.Error, match="add up to 30, and the dataset has 440"):
        batches(numbered(SIZES).random_split([10, 20])[0], 4)


@pytest.mark.parametrize(
    ("sizes", "counts"),
    [
        ([0.95, 0.05], [418, 22]),
        ([1 / 3] * 3, [147, 147, 146]),
        ([0, 0.999, 0.001], [0, 440, 0]),
        (np.float32([0.9, 0.1]), [396, 44]),
        ([400, 39, 1], [400, 39, 1]),
    ],
)
def test_a_random_split_divides_the_records(sizes, counts):
    parts = numbered(SIZES).random_split(sizes, seed=3)
    found = list(map(rows_of, parts))
    assert list(map(len, found)) == list(map(len, parts)) == counts
    assert sorted(number for own in found for number in own) == ALL
    for part, own in zip(numbered(SIZES, "gzip").random_split(sizes, seed=3), found, strict=True):
        assert own == sorted(ids(batches(part, 50, shuffle=True, seed=9)))


def test_a_random_split_draws_record_by_record():
    dataset = sl.Dataset.from_arrays({"id": np.arange(1000)})
    chosen = np.zeros((200, 1000), bool)
    for seed in range(200):
        chosen[seed, ids(batches(dataset.random_split([0.8, 0.2], seed)[1], 1000))] = True
    assert chosen.sum(axis=0).min() > 15 and chosen.sum(axis=0).max() < 70  # 40 on average
    assert (chosen[:, 1:] & chosen[:, :-1]).mean() == pytest.approx(0.2 * 0.2, abs=0.003)


def test_a_random_split_never_changes():
    part = sl.Dataset.from_arrays({"id": np.arange(300)}).random_split([290, 10], seed=1)[1]
    assert rows_of(part) == [7, 52, 58, 60, 165, 176, 193, 235, 245, 296]


def test_subsets_nest():
    first, _ = numbered(SIZES)[20:].random_split([0.5, 0.5])
    own = rows_of(first)
    assert rows_of(first[-30:]) == own[-30:] and first[5]["id"] == own[5] and own[0] >= 20
    one, other = map(rows_of, first.random_split([0.5, 0.5]))
    assert sorted(one + other) == own and len(one) == len(other)


@pytest.mark.parametrize("kind", ["fixed", "gzip", "images", "arrays", "mapped"])
def test_every_source_has_subsets_and_origins(kind, tmp_path):
    write_sources(tmp_path, 23)
    dataset = open_source(kind, tmp_path)
    assert (len(dataset), dataset[9]["id"]) == (23, 9)
    (batch,) = batches(dataset[5:9], 4, origin=True)
    assert batch["id"].tolist() == [5, 6, 7, 8]
    names = [path.removeprefix(str(tmp_path)) for path in batch["_path"]]
    if kind in ("fixed", "gzip"):
        assert names == [f"/{kind}/part-{shard}" for shard in (0, 0, 2, 2)]
        assert batch["_record"].tolist() == [5, 6, 0, 1]
    else:
        images = [f"/images/class-0/{number:03}.png" for number in range(5, 9)]
        assert names == (images if kind == "images" else ["<arrays>"] * 4)
        assert batch["_record"].tolist() == [5, 6, 7, 8]
    parts = dataset.random_split([0.7, 0.3])
    assert sorted(n for part in parts for n in ids(batches(part, 4, shuffle=True))) == ALL[:23]


@compressions
@settings(max_examples=15)
@given(
    stages=stages_of_4_3_2(),
    shuffle=st.sampled_from([False, 6, 600]),
    part=st.sampled_from([slice(3, 50), slice(-40, None, 2), None]),
)
def test_each_record_comes_once_from_4_to_3_to_2_ranks(compression, stages, shuffle, part):
    dataset = numbered(MANY, compression)
    subset = dataset[part] if part else dataset.random_split([0.6, 0.4])[0]
    found = through_resizes(subset, stages, shuffle=shuffle, last="pad")
    assert sorted(ids(found)) == rows_of(subset)


@compressions
@pytest.mark.parametrize("transform", [draw, [sl.Filter(lambda row: row["id"] % 3), draw]])
def test_resuming_at_every_step(compression, transform):
    part = numbered(MANY, compression, transform)[4:].random_split([0.7, 0.3])[0]
    assert_resumes_at_every_step(lambda state: loader(part, 7, state, shuffle=9), 8)


def test_workers_and_a_mix_give_the_same_subsets():
    dataset = numbered(SIZES, "gzip", draw)
    mix = sl.Mix([(dataset[:100], 1), (dataset[100:].random_split([0.5, 0.5])[1], 1)])
    runs = []
    for workers in (0, 2):
        with loader(mix, 20, shuffle=True, repeat=True, origin=True, workers=workers) as source:
            runs.append(take(source, 10))
    assert plain(runs[0]) == plain(runs[1])
    assert all(((batch["id"] < 100) == (batch["_source"] == 0)).all() for batch in runs[0])


def test_a_slice_of_a_list_is_the_same_when_shuffled(tmp_path):
    paths = sorted(write_numbered(tmp_path, [10, 10]).iterdir(), reverse=True)
    assert sorted(ids(batches(sl.Dataset(paths, ID)[:10], 4, shuffle=8))) == list(range(10, 20))


@compressions
def test_a_slice_touches_only_what_it_needs(tmp_path, monkeypatch, compression):
    touched, called = set(), []
    for name in ("ranges", "read"):

        def noting(self, first, *rest, method=getattr(TFRecords, name)):  # noqa: B008
            shards = first.shards.values() if hasattr(first, "shards") else [first]
            touched.update(shard.path[-1] for shard in shards)
            return method(self, first, *rest)

        monkeypatch.setattr(TFRecords, name, noting)
    write_numbered(tmp_path, [600] * 8, compression)
    dataset = sl.Dataset(tmp_path, ID, transform=lambda row: called.append(row["id"]) or row)
    assert ids(batches(dataset[590:610], 8, last="pad")) == list(range(590, 610))
    assert set(called) == set(range(590, 610)) and touched <= set("012")


def test_bad_records_outside_a_slice_do_not_count(tmp_path):
    path = write_file(tmp_path / "a", [{"id": 0}, {"other": 1}, {"id": 2}, {"id": 3}])
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    dataset = sl.Dataset(path, ID)
    assert ids(batches(dataset[0:3:2], 4)) == rows_of(dataset[0:3:2]) == [0, 2]
    with pytest.raises(sl.CorruptRecord):
        batches(dataset[2:], 4)


def test_a_state_is_for_one_subset():
    dataset = numbered(SIZES)
    train, validation = dataset.random_split([0.9, 0.1])
    state = loader(train, 4).state_dict()
    for other in (dataset, validation, train[:5], dataset.random_split([0.9, 0.1], seed=1)[0]):
        with pytest.raises(sl.Error, match=r"random_split\(\[0.9, 0.1\], seed=0\)\[0\] there"):
            loader(other, 4, state)
    loader(pickle.loads(pickle.dumps(train)), 4, state)


def test_an_empty_slice():
    empty = numbered(SIZES)[500:]
    assert [take(rank) for rank in ranks(empty, 4, 2, shuffle=True)] == [[], []]
    with pytest.raises(sl.Error, match=r"no rows with \[500:\]"):
        take(loader(empty, 4, repeat=True), 1)


def test_origins_change_no_batch_and_no_function_sees_them():
    def keys(row):
        return row | {"keys": len(row)}

    fan_out = sl.FlatMap(lambda row: [row] * int(row["id"] % 3))
    dataset = numbered(SIZES, None, [fan_out, keys, sl.AfterShuffle(keys)])
    options = sl.Options(max_buffer_bytes=40_000)
    without, found = (
        batches(dataset, 50, shuffle=True, origin=o, options=options) for o in (False, True)
    )
    for batch in found:
        shards = np.array([int(path[-1]) for path in batch.pop("_path")])
        assert (np.cumsum([0, *SIZES])[shards] + batch.pop("_record") == batch["id"]).all()
    assert plain(found) == plain(without)
    assert found[0]["keys"][0] == 2
    with pytest.raises(sl.Error, match="adds a column '_record'"):
        batches(sl.Dataset.from_arrays({"_record": [1]}), 1, origin=True)
