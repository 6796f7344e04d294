"""The guarantees of the loader hold for every source."""

import json
import shutil
from itertools import islice

import numpy as np
import pytest

import shardline as sl
from support import batches, ids, plain
from support.sources import open_source, write_sources

COUNT = 23
ALL = list(range(COUNT))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_sources(folder := tmp_path_factory.mktemp("sources"), COUNT)
    return folder


@pytest.fixture(params=["fixed", "gzip", "images", "arrays", "mapped"])
def kind(request):
    return request.param


def test_order_and_head(kind, folder):
    dataset = open_source(kind, folder)
    assert ids(batches(dataset, 4)) == ALL
    assert [row["id"] for row in dataset.head(3)] == [0, 1, 2]
    assert [row["id"] for row in dataset.head(100)] == ALL
    with sl.Loader(dataset, 4, workers=0) as loader:
        assert len(loader) == 6


@pytest.mark.parametrize("shuffle", [5, True])
def test_shuffling_gives_each_record_once(kind, folder, shuffle):
    with sl.Loader(open_source(kind, folder), 4, shuffle=shuffle, workers=0) as loader:
        first, second = ids(loader), ids(loader)
    assert sorted(first) == sorted(second) == ALL
    assert ALL != first != second


def test_ranks_share_the_records_and_pad(kind, folder):
    dataset = open_source(kind, folder)
    ranks = [batches(dataset, 4, shuffle=5, last="pad", rank=r, world_size=3) for r in range(3)]
    assert sorted(number for own in ranks for number in ids(own)) == ALL
    assert [[len(batch["id"]) for batch in own] for own in ranks] == [[4, 4]] * 3


def test_resuming_at_every_step_in_another_folder(kind, folder, tmp_path):
    moved = open_source(kind, shutil.copytree(folder, tmp_path / "moved"))
    with sl.Loader(open_source(kind, folder), 4, shuffle=5, workers=0) as loader:
        steps = [(batch, json.dumps(loader.state_dict())) for batch in loader]
    for step, (_, state) in enumerate(steps[:-1], 1):
        with sl.Loader(moved, 4, shuffle=5, workers=0) as loader:
            loader.load_state_dict(json.loads(state))
            assert plain(list(iter(loader))) == plain([batch for batch, _ in steps[step:]])


def test_resuming_at_another_world_size(kind, folder):
    dataset = open_source(kind, folder)
    with sl.Loader(dataset, 4, shuffle=5, workers=0) as loader:
        seen, state = ids(islice(loader, 2)), loader.state_dict()
    for rank in range(2):
        with sl.Loader(dataset, 4, shuffle=5, workers=0, rank=rank, world_size=2) as loader:
            loader.load_state_dict(state)
            seen += ids(loader)
    assert sorted(seen) == ALL


def test_skipping_a_failing_transform(kind, folder):
    dataset = open_source(kind, folder, [lambda row: row | {"x": 1 / (int(row["id"]) - 9)}])
    where = {"images": r"009\.png", "fixed": "part-2: record 2 at byte 14"}
    where |= {"gzip": where["fixed"]}
    with pytest.raises(sl.TransformError, match=where.get(kind, "row 9 of the arrays")):
        batches(dataset, 4)
    assert ids(batches(dataset, 4, skip_errors=1)) == [n for n in ALL if n != 9]


def test_outputs_declares_a_ragged_result(kind, folder):
    transform = [lambda row: {"up_to": np.arange(int(row["id"]))}]
    dataset = open_source(kind, folder, transform, {"up_to": sl.VarLen("int64")})
    assert batches(dataset, COUNT)[0]["up_to"].lengths.tolist() == ALL


def test_workers_give_the_same_mix_of_all_sources(folder):
    transform = [lambda row, rng: {"id": int(row["id"]), "noise": rng.random()}]
    kinds = ["fixed", "gzip", "images", "arrays", "mapped"]
    mix = sl.Mix([(open_source(kind, folder, transform), 1) for kind in kinds])
    runs = []
    for workers in (0, 2):
        with sl.Loader(mix, 20, shuffle=25, repeat=True, workers=workers) as loader:
            runs.append(list(islice(loader, 8)))
    assert plain(runs[0]) == plain(runs[1])
    sources = np.concatenate([batch["_source"] for batch in runs[1]])
    for number in range(len(kinds)):
        assert sorted(np.array(ids(runs[1]))[sources == number][:COUNT]) == ALL
