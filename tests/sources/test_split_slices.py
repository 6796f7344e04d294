"""Slices and sums in `split=`. tests/frameworks compares them with TensorFlow Datasets' own."""

import json
from itertools import islice

import pytest
from test_tfds import DECLARED, described

import shardline as sl
from support import batches, ids, write_file
from support.inference import run_snippet
from support.tfds import prepare

TRAIN, TEST = list(range(103)), list(range(200, 210))
SHARDS = {"train": [TRAIN[:40], TRAIN[40:41], TRAIN[41:]], "test": [TEST[:3], TEST[3:]]}
RECORDS = {name: [[{"id": n} for n in own] for own in shards] for name, shards in SHARDS.items()}

EXPECTED = {
    "train[:50%]": TRAIN[:52],  # 51.5 is rounded to the even number,
    "test[25%:]": TEST[2:],  # and so is 2.5
    "train[-2.5%:]": TRAIN[-3:],
    "train[39:4_2]": TRAIN[39:42],
    "train[:7]": TRAIN[:7],
    "train[-70:-60]": TRAIN[-70:-60],
    "train[10:50%]": TRAIN[10:52],
    "train[1shard]": [40],
    "train[-1shard]": TRAIN[41:],
    "train[1shard:9shard]": TRAIN[40:],
    "test[:0shard]": TEST,
    "test+train": TEST + TRAIN,
    "test+test": TEST + TEST,
    "train[:0]+test": TEST,
    "train[30:45] + test[-2:]+train[:35]": TRAIN[30:45] + TEST[-2:] + TRAIN[:35],
}
OVERLAPPING = "train[30:]+test[-2:]+train[:35]"
OVERLAPPING_IDS = TRAIN[30:] + TEST[-2:] + TRAIN[:35]


@pytest.fixture(scope="module", params=["tfds", "plain", "gzip"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("splits")
    if request.param == "tfds":
        return prepare(folder, RECORDS)
    compression = "gzip" if request.param == "gzip" else None
    for name, shards in RECORDS.items():
        for number, records in enumerate(shards):
            write_file(folder / f"{name}-{number}", records, compression)
    return folder


@pytest.mark.parametrize("split", EXPECTED)
def test_the_records_their_order_and_their_number(folder, split):
    dataset, expected = sl.Dataset(folder, split=split), EXPECTED[split]
    with sl.Loader(dataset, 4, workers=0) as loader:
        assert len(loader) == -(-len(expected) // 4)
        assert ids(loader) == expected
    assert [row["id"] for row in dataset] == expected
    assert (len(dataset), dataset[-1]["id"]) == (len(expected), expected[-1])
    assert sl.inspect(folder, split).records == len(expected)


def test_workers_count_and_read_the_slices(folder, tmp_path):
    dataset, options = sl.Dataset(folder, split=OVERLAPPING), sl.Options(index_cache=tmp_path)
    assert ids(batches(dataset, 8, workers=2, options=options)) == OVERLAPPING_IDS


def test_a_slice_of_the_dataset_numbers_the_records_of_its_split(folder):
    assert ids(batches(sl.Dataset(folder, split=OVERLAPPING)[70:80], 4)) == OVERLAPPING_IDS[70:80]


def shuffled(folder, split, **arguments):
    return sl.Loader(sl.Dataset(folder, split=split), 4, shuffle=20, workers=0, **arguments)


def test_shuffled_ranks_share_the_records_in_equal_steps(folder):
    found = []
    for rank in range(3):
        with shuffled(folder, OVERLAPPING, rank=rank, world_size=3, last="pad") as loader:
            found.append(list(loader))
    assert len(set(map(len, found))) == 1
    delivered = [number for own in found for number in ids(own)]
    assert delivered != OVERLAPPING_IDS and sorted(delivered) == sorted(OVERLAPPING_IDS)


@pytest.mark.parametrize("steps", [1, 9, 20])
def test_a_resume_gives_the_rest_at_any_world_size(folder, steps):
    with shuffled(folder, OVERLAPPING) as loader:
        running = iter(loader)
        seen, state = ids(islice(running, steps)), json.dumps(loader.state_dict())
        rest = ids(running)

    def resumed(**arguments):
        with shuffled(folder, OVERLAPPING.replace("+", " + "), **arguments) as loader:
            loader.load_state_dict(json.loads(state))
            return ids(loader)

    assert resumed() == rest
    halves = [resumed(rank=rank, world_size=2, last="pad") for rank in range(2)]
    assert sorted(seen + halves[0] + halves[1]) == sorted(OVERLAPPING_IDS)


@pytest.mark.parametrize(
    ("saved", "other"),
    [("train[:10]", "train[10:20]"), ("train[:99%]", "train"), ("train", "train[1:]")],
)
def test_a_state_is_refused_for_another_slice(folder, saved, other):
    with shuffled(folder, saved) as loader:
        next(iter(loader))
        state = loader.state_dict()
    with shuffled(folder, other) as loader, pytest.raises(sl.Error, match=r"train\["):
        loader.load_state_dict(state)


@pytest.mark.parametrize(
    ("split", "reason"),
    [
        ("train+", "each term is a name"),
        ("train[:5][:2]", "each term is a name"),
        ("train[:]", "a slice has two numbers"),
        ("train[1:9:2]", "a slice has two numbers"),
        ("train[1: 9]", "no spaces"),
        ("train[5]", "only a shard"),
        ("train[:2.0]", "2.0 is no whole number"),
        ("train[:1.2.3%]", "1.2.3 is no number"),
        ("train[-101%:]", "at most 100"),
    ],
)
def test_bad_notation_is_refused_before_any_file_is_read(split, reason):
    with pytest.raises(ValueError, match=reason):
        sl.Dataset("absent", split=split)


@pytest.mark.parametrize(
    ("split", "reason"),
    [
        ("train[:104]", "past the split's 103 records"),
        ("train[50:1]+test[-11:]", "past the split's 10 records"),
        (f"test[:{10**400}]", "past the split's 10 records"),
        ("train[:0]", "has no records"),
        ("train[10:5]", "has no records"),
        ("train[3shard]+test[:5%]", "has no records"),
        ("train[:5]+dev", "split 'dev'"),
    ],
    ids=lambda text: text[:30],
)
def test_a_slice_that_does_not_fit_the_folder_is_refused(folder, split, reason):
    with pytest.raises(sl.Error, match=reason):
        batches(sl.Dataset(folder, split=split), 4)
    with pytest.raises(sl.Error, match=reason):
        sl.inspect(folder, split)


def test_all_joins_a_tfds_folders_splits_and_empty_ones_add_nothing(tmp_path):
    prepare(tmp_path, RECORDS | {"empty": []})
    assert ids(batches(sl.Dataset(tmp_path, split="all"), 64)) == TRAIN + TEST
    summed = sl.Dataset(tmp_path, split="test[:1]+empty+all")
    assert ids(batches(summed, 64)) == TEST[:1] + TRAIN + TEST
    with pytest.raises(sl.Error, match="'all' takes no slice"):
        len(sl.Dataset(tmp_path, split="all[:5]"))
    with pytest.raises(sl.Error, match="is empty"):
        len(sl.Dataset(tmp_path, split="empty[:50%]"))


def test_all_is_a_name_like_any_other_in_a_plain_folder(tmp_path):
    write_file(tmp_path / "all-0", [{"id": 0}, {"id": 1}])
    write_file(tmp_path / "train-0", [{"id": 2}])
    assert ids(batches(sl.Dataset(tmp_path, split="all"), 4)) == [0, 1]
    assert ids(batches(sl.Dataset(tmp_path, split="all[1:]"), 4)) == [1]


@pytest.mark.parametrize("split", ["train[1:3]", "test+train[-1shard]", "all"])
def test_the_folders_features_and_label_names_apply(tmp_path, split):
    described(tmp_path)
    dataset = sl.Dataset(tmp_path, split=split)
    assert (dataset.features, dataset.label_names) == (DECLARED, {"id": list("abcd")})
    assert batches(dataset, 2)[0]["pair"].shape == (2, 1, 2)


def test_inspect_lists_each_used_shard_once_with_the_records_that_it_supplies(folder):
    done = []
    summary = sl.inspect(folder, "train[35:41]+train[:10]", progress=done.append)
    assert [shard.records for shard in summary.shards] == [15, 1]
    assert summary.bytes == sum(shard.bytes for shard in summary.shards)
    assert run_snippet(summary)["id"].tolist() == TRAIN[35:41] + TRAIN[:10]
    uncounted = sl.inspect(folder, "train[35:41]+train[:10]", count=False)
    assert uncounted.records is None
    assert done == sorted(done) and summary.bytes <= done[-1] <= uncounted.bytes


def test_inspect_says_that_its_code_for_unparsed_records_ignores_the_slice(tmp_path):
    write_file(tmp_path / "train-0", [b"\xff"] * 4)
    summary = sl.inspect(tmp_path, "train[:3]")
    assert summary.records == 3 and "reads these shards whole" in str(summary)
