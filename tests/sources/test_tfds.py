"""TFDS folders, and split= on plain folders."""

import os
import shutil
import zlib

import numpy as np
import pytest

import shardline as sl
from support import batches, ids, write_file
from support.commands import run_json
from support.inference import features_of, no_image_extra, picture, run_snippet  # noqa: F401
from support.tfds import node, prepare

SPLITS = {"train": [[{"id": 0}, {"id": 1}], [{"id": 2}]], "train-extra": [[{"id": 3}]]}


@pytest.mark.parametrize("form", ["old", "middle", "middle as text", "new"])
def test_features_json(tmp_path, form):
    inner = "old" if form == "old" else "new"

    def tensor(dtype, *shape, encoding="none"):
        return node(inner, "Tensor", shape=shape, dtype=dtype, encoding=encoding)

    def several(feature, kind="Sequence", length=None):
        return node(inner, kind, feature=feature, length=length)

    def group(**features):
        return node(inner, "FeaturesDict", features=features)

    image = node(inner, "Image", shape=[4, 6, 3], dtype="uint8")
    label = node(inner, "ClassLabel")
    doubles, shorts = np.array([0.1, 0.2]), np.arange(6, dtype="int16").reshape(3, 2)
    cases = {
        "image": (image, picture(), sl.Image(3, (4, 6))),
        "grey": (
            node(inner, "Image", shape=[None, None, 1], dtype="uint8"),
            picture(mode="L"),
            sl.Image(1),
        ),
        "label": (label, 1, sl.Fixed("int64")),
        "text": (node(inner, "Text"), "é", sl.Fixed("str", default="", errors="surrogateescape")),
        "flag": (tensor("bool"), 1, sl.Fixed("bool")),
        "grid": (tensor("uint8", 2, 2), [1, 2, 3, 4], sl.Fixed("uint8", (2, 2))),
        "points": (tensor("float64", None, 2), [0.5, 1.5], sl.VarLen("float64", (2,))),
        "raw": (tensor("float64", 2, encoding="bytes"), doubles.tobytes(), sl.Raw("float64", 2)),
        "packed": (
            tensor("int16", None, 2, encoding="zlib"),
            zlib.compress(shorts.tobytes()),
            sl.Raw("int16", (None, 2), compression="zlib"),
        ),
        "pair": (several(label, length=2), [0, 1], sl.Fixed("int64", (2,))),
        "frames": (several(image), [picture()] * 2, sl.Steps(sl.Image(3, (4, 6)))),
        "sound": (node(inner, "Audio", shape=[None], dtype="int16"), [1, 2], sl.VarLen("int16")),
        "own": (node(inner, "Unheard"), [1, 2], sl.VarLen("int64")),
        "odd": (
            node(inner, "Image", shape=[4, 6, 2], dtype="uint8"),
            picture(mode="LA"),
            sl.Image(2, (4, 6)),
        ),
    }
    stated = {key: case[0] for key, case in cases.items()} | {
        "objects": several(group(**{"box": tensor("float32", 4), "a/b": label})),
        "steps": several(group(action=tensor("int32", 2)), "Dataset"),
        "nested": several(several(label)),
        "free": tensor("uint8", None, None, encoding="bytes"),
    }
    stored = {key: case[1:] for key, case in cases.items()} | {
        "objects/box": ([0.5] * 8, sl.VarLen("float32", (4,))),
        "objects/a/b": ([0, 1], sl.VarLen("int64")),
        "steps/action": ([1, 2, 3, 4], sl.Steps(sl.Fixed("int32", (2,)))),
        "nested": (None, sl.Steps(sl.Steps(sl.Fixed("int64")))),
        "free": (None, sl.Tensor("uint8", (None, None), encoding="bytes")),
    }
    record = {key: value for key, (value, _) in stored.items()} | {
        "nested/ragged_flat_values": [1, 2, 3],
        "nested/ragged_row_lengths_0": [1, 2],
        "free/shape": [1, 2],
        "free/value": b"ab",
    }
    prepare(tmp_path, {"train": [[record]]}, node(form, "FeaturesDict", features=stated))
    (tmp_path / "label.labels.txt").write_text("cat\n\n dog \n")
    (tmp_path / "objects-a.b.labels.txt").write_text("犬\n", "utf-8")
    assert features_of(tmp_path) == {key: spec for key, (_, spec) in stored.items()}
    assert sl.Dataset(tmp_path).label_names == {"label": ["cat", "dog"], "objects/a/b": ["犬"]}
    (batch,) = batches(tmp_path, 1)
    assert batch["text"].tolist() == ["é"]
    assert batch["raw"][0].tolist() == doubles.tolist()
    assert batch["packed"][0].tolist() == shorts.tolist()
    assert batch["steps/action"][0].tolist() == [[1, 2], [3, 4]]
    assert batch["frames"][0].shape == (2, 4, 6, 3)
    assert [row.tolist() for row in batch["nested"][0]] == [[1], [2, 3]]
    assert batch["free"][0].tolist() == [[97, 98]]


@pytest.mark.parametrize("workers", [0, 1])
def test_the_trainer_hears_once_of_features_that_are_left_out(tmp_path, workers, caplog):
    stated = {"id": node("new", "ClassLabel"), "sound": node("new", "Unheard")}
    records = [{"id": 0, "undeclared": 1}]
    prepare(tmp_path, {"train": [records]}, node("new", "FeaturesDict", features=stated))
    with sl.Loader(tmp_path, 1, shuffle=True, workers=workers) as loader:
        assert ids([*loader, *loader]) == [0, 0]
    left_out, undeclared = caplog.messages
    assert "'sound' is left out" in left_out and "records have 'undeclared'" in undeclared


@pytest.mark.usefixtures("no_image_extra")
def test_declared_images_need_the_extra(tmp_path):
    stated = {"x": node("new", "Image", shape=[4, 6, 3], dtype="uint8")}
    prepare(tmp_path, {"train": [[{"x": picture()}]]}, node("new", "FeaturesDict", features=stated))
    with pytest.raises(sl.Error, match=r"features=\{'x': sl.Fixed\('bytes'\)\}"):
        batches(tmp_path, 1)
    assert run_snippet(sl.inspect(tmp_path))["x"].tolist() == [picture()]


@pytest.mark.parametrize("given", ["toy", "toy/en.small", "toy/en.small/1.0.0/"])
def test_the_version_folder_or_one_above(tmp_path, given):
    prepare(tmp_path / "toy/en.small/1.0.0", SPLITS)
    prepare(tmp_path / "toy/en.small/2.0.0.incompleteAB12", SPLITS)
    assert ids(batches(sl.Dataset(f"{tmp_path}/{given}", split="train"), 2)) == [0, 1, 2]
    assert ids(batches(sl.Dataset(f"{tmp_path}/{given}", split="train-extra"), 2)) == [3]


@pytest.mark.parametrize("folders", [("1.0.0", "2.0.0"), ("a/1.0.0", "b/1.0.0")])
def test_several_versions_or_configs_are_listed(tmp_path, folders):
    for name in folders:
        prepare(tmp_path / name, SPLITS)
    with pytest.raises(sl.Error, match=", ".join(folders)):
        features_of(tmp_path, split="train")


def test_shards_beside_a_tfds_folder_are_not_passed_over(tmp_path):
    prepare(tmp_path / "toy/1.0.0", {"train": SPLITS["train"]})
    write_file(tmp_path / "mine", [{"id": 9}])
    with pytest.raises(sl.Error, match="toy/"):
        batches(tmp_path, 2)


@pytest.mark.parametrize("split", [None, "test"])
def test_the_splits_are_listed(tmp_path, split):
    with pytest.raises(sl.Error, match="'train', 'train-extra'"):
        features_of(prepare(tmp_path, SPLITS), split=split)


def test_a_template_with_subfolders(tmp_path):
    prepare(tmp_path, SPLITS, template="{SPLIT}/{SHARD_INDEX}.bin")
    assert ids(batches(sl.Dataset(tmp_path, split="train"), 2)) == [0, 1, 2]


def test_missing_shards_are_named(tmp_path):
    (prepare(tmp_path, SPLITS) / "toy-train.tfrecord-00001-of-00002").unlink()
    with pytest.raises(FileNotFoundError, match=r"1 of the 2 .* toy-train.tfrecord-00001-of-00002"):
        features_of(tmp_path, split="train")


def test_another_file_format_is_named(tmp_path):
    with pytest.raises(sl.Error, match="format 'riegeli'"):
        features_of(prepare(tmp_path, SPLITS, fileFormat="riegeli"), split="train")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("dataset_info.json", "{"),
        ("dataset_info.json", '{"name": "toy", "splits": [1]}'),
        ("features.json", "[1]"),
        ("features.json", "<html>"),
    ],
)
def test_damaged_metadata_is_named(tmp_path, name, text):
    (prepare(tmp_path, SPLITS) / name).write_text(text)
    with pytest.raises(sl.Error, match=name):
        features_of(tmp_path, split="train")


def test_inspect_takes_all_splits_with_their_stated_counts(tmp_path):
    summary = sl.inspect(prepare(tmp_path, SPLITS))
    assert (summary.records, summary.splits) == (4, {"train": 3, "train-extra": 1})
    assert run_snippet(summary)["id"].tolist() == [0, 1, 2]
    assert sl.inspect(tmp_path, "train-extra").records == 1


@pytest.mark.parametrize("name", ["{}-00000", "toy_{}_0.tfrecord", "{}/part"])
def test_split_in_a_plain_folder(tmp_path, name):
    for number, split in enumerate(["train", "test", "pretrain", "train_extra"]):
        (path := tmp_path / name.format(split)).parent.mkdir(exist_ok=True)
        write_file(path, [{"id": number}])
    assert ids(batches(sl.Dataset(tmp_path, split="train"), 4)) == [0]
    assert ids(batches(sl.Dataset(tmp_path, split="test"), 4)) == [1]
    with pytest.raises(FileNotFoundError, match="split 'dev'"):
        features_of(tmp_path, split="dev")


def test_split_of_a_folder_that_is_not_there(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no shard matches .*mnist"):
        features_of(tmp_path / "mnist", split="train")


def test_split_on_a_file_is_refused(tmp_path):
    with pytest.raises(ValueError, match="leave split= out"):
        features_of(write_file(tmp_path / "train", [{"id": 0}]), split="train")


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_shard_cut_between_two_records_is_known_by_its_listed_count(tmp_path, compression):
    folder = prepare(tmp_path, {"train": SPLITS["train"]})
    write_file(folder / "toy-train.tfrecord-00000-of-00002", [{"id": 0}], compression)
    with pytest.raises(sl.CorruptRecord, match=r"00000-of-00002 ends after 1 records.* lists 2"):
        batches(sl.Dataset(folder, {"id": sl.Fixed("int64")}), 2, skip_errors=5)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_verify_compares_the_listed_counts(tmp_path, compression):
    folder = prepare(tmp_path, {"train": SPLITS["train"]})
    assert run_json("verify", folder)[0]["damage"] == []
    path = write_file(folder / "toy-train.tfrecord-00000-of-00002", [{"id": 0}], compression)
    (damage,) = run_json("verify", folder, code=1)[0]["damage"]
    assert (damage["path"], damage["kind"], damage["record"]) == (str(path), "count", 1)
    path.write_bytes(path.read_bytes()[:-1])
    assert "count" not in [d["kind"] for d in run_json("verify", folder, code=1)[0]["damage"]]


def test_inspect_does_not_vouch_for_pointers_in_place_of_shards(tmp_path):
    features = node("old", "FeaturesDict", features={"id": node("old", "ClassLabel")})
    for path in prepare(tmp_path, SPLITS, features).glob("toy-*"):
        path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(sl.Error, match="Git LFS pointer"):
        sl.inspect(tmp_path)


def described(folder, template=None):
    """Two shards of two records, with a feature whose type no sample would show."""
    pair = node("new", "Tensor", shape=[1, 2], dtype="uint8")
    features = node("new", "FeaturesDict", features={"id": node("new", "ClassLabel"), "pair": pair})
    shards = [[{"id": n, "pair": [1, 2]} for n in numbers] for numbers in ((0, 1), (2, 3))]
    prepare(folder, {"train": shards, "test": shards[:1]}, features, template)
    (folder / "id.labels.txt").write_text("a\nb\nc\nd\n")
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file() and "train" in str(path)[len(str(folder)) :]
    )


DECLARED = {"id": sl.Fixed("int64"), "pair": sl.Fixed("uint8", (1, 2))}


@pytest.mark.parametrize("template", [None, "{SPLIT}/{SHARD_INDEX}.bin"])
def test_shards_by_pattern_or_list_keep_the_folders_metadata(tmp_path, template):
    paths = described(tmp_path, template)
    for files in (tmp_path / ("train/*" if template else "*-train.*"), paths[::-1], paths[0]):
        dataset = sl.Dataset(files)
        assert (dataset.features, dataset.label_names) == (DECLARED, {"id": list("abcd")})
        assert batches(dataset, 2)[0]["pair"].shape == (2, 1, 2)
        assert sl.inspect(files).features == DECLARED
    assert ids(batches(sl.Dataset(paths[::-1]), 2)) == [2, 3, 0, 1]
    write_file(paths[0], [{"id": 0, "pair": [1, 2]}])
    with pytest.raises(sl.CorruptRecord, match="lists 2"):
        batches(sl.Dataset(paths), 2)


def test_the_metadata_holds_only_for_shards_that_it_lists(tmp_path):
    paths = described(tmp_path)
    mine = write_file(tmp_path / "mine.tfrecord-0", [{"id": 9, "pair": [300, 2]}])
    for dataset in (sl.Dataset(mine), sl.Dataset([*paths, mine])):
        assert (dataset.features["pair"], dataset.label_names) == (sl.Fixed("int64", (2,)), {})


def test_shards_of_two_folders_keep_the_metadata_if_it_agrees(tmp_path):
    paths = described(tmp_path / "a") + described(tmp_path / "b")
    assert sl.Dataset(paths).label_names == {"id": list("abcd")}
    (tmp_path / "b/id.labels.txt").write_text("d\nc\nb\na\n")
    assert sl.Dataset(paths).label_names == {}


@pytest.mark.parametrize("lose", [os.remove, lambda path: os.truncate(path, 0)])
def test_a_partial_download_keeps_its_features(tmp_path, lose):
    lose(described(tmp_path)[0])
    for files, split in ((tmp_path, "train"), (tmp_path / "*-train.*", None)):
        with pytest.raises(sl.Error, match=r"00000-of-00002.*partial=True"):
            batches(sl.Dataset(files, split=split), 2)
        dataset = sl.Dataset(files, split=split, partial=True)
        assert (ids(batches(dataset, 2)), dataset.features) == ([2, 3], DECLARED)
    summary = sl.inspect(tmp_path, partial=True)
    assert (summary.records, run_snippet(summary)["id"].tolist()) == (4, [2, 3])
    (report,) = run_json("verify", tmp_path, "--split", "train", code=1)
    assert report["records"] == 2 and "00000-of-00002" in report["damage"][0]["problem"]


def test_shards_of_another_count_are_shown(tmp_path):
    for path in described(tmp_path):
        shutil.copy(path, str(path).replace("of-00002", "of-00003"))
    (note,) = sl.inspect(tmp_path).notes
    assert "does not list" in note and "00001-of-00003" in note
    path.unlink()
    with pytest.raises(sl.Error, match=r"lacks 1 of the 2 .* toy-train.tfrecord-00000-of-00003"):
        features_of(tmp_path, split="train")


def test_a_split_of_a_plain_folder_must_be_whole(tmp_path):
    for name in ("train-00000-of-00002", "test-00000-of-00001", "pretest-00000-of-00002"):
        write_file(tmp_path / name, [{"id": 0}])
    assert ids(batches(sl.Dataset(tmp_path, split="test"), 2)) == [0]
    with pytest.raises(sl.Error, match="train-00001-of-00002"):
        features_of(tmp_path, split="train")
