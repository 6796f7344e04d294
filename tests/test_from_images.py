"""Dataset.from_images: what is listed, the labels, and bad files."""

import os
import pickle

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from source_support import save_image
from support import batches, plain, write_file


def shades(dataset):
    return [int(row["image"][0, 0, 0]) for row in dataset.head(100)]


def labels(dataset):
    return [row["label"].tolist() for row in dataset.head(100)]


def test_class_folders_among_clutter(tmp_path):
    root = tmp_path / "pets [v2] 猫"
    names = ["cat/a.PNG", "cat/deep/er/b.JPEG", "dog/c.jpg", os.fsdecode(b"emu/\xff.png")]
    for shade, name in enumerate(names):
        save_image(root / name, shade)
    for name in ("cat/.a.png", "cat/._a.PNG", ".cache/a.png", "__MACOSX/a.png", "cat/.git/a.png"):
        save_image(root / name, 99)
    for name in ("README", "notes.txt", "cat/Thumbs.db", "dog/c.jpg.json"):
        (root / name).write_text("no image")
    (root / "eel").mkdir()
    (root / "dog" / "loop").symlink_to(root)
    dataset = sl.Dataset.from_images(root)
    assert (shades(dataset), labels(dataset)) == ([0, 1, 2, 3], [0, 0, 1, 3])
    assert dataset.label_names == {"label": ["cat", "dog", "eel", "emu"]}
    assert dataset.features == {"image": sl.Image(), "label": sl.Fixed("int64")}


def test_a_flat_folder_a_pattern_and_paths_have_no_labels(tmp_path, monkeypatch):
    paths = [save_image(tmp_path / "flat" / f"{n}[1].png", n) for n in range(3)]
    (tmp_path / "flat" / "notes.txt").touch()
    monkeypatch.chdir(tmp_path)
    for given in ("flat", "./flat/", "flat/*", "**/*.png", paths[::-1], [*paths, "flat"]):
        dataset = sl.Dataset.from_images(given)
        assert shades(dataset) == [0, 1, 2]
        assert (dataset.features, dataset.label_names) == ({"image": sl.Image()}, {})
    assert shades(sl.Dataset.from_images(paths[1])) == [1]


@pytest.mark.parametrize(
    ("given", "expected", "names"),
    [
        ([7, 5, 6], [5, 6, 7], {}),
        (np.array([0.5, 1.5, 2.5]), [1.5, 2.5, 0.5], {}),
        ([[1, 0], [0, 1], [1, 1]], [[0, 1], [1, 1], [1, 0]], {}),
        (["ant", "cow", "ant"], [1, 0, 0], {"label": ["ant", "cow"]}),
        (np.array(["ant", "cow", "ant"]), [1, 0, 0], {"label": ["ant", "cow"]}),
    ],
)
def test_labels_stay_with_their_paths(tmp_path, given, expected, names):
    paths = [save_image(tmp_path / f"no-extension-{n}", n) for n in (2, 0, 1)]
    dataset = sl.Dataset.from_images(paths, given)
    assert (shades(dataset), labels(dataset), dataset.label_names) == ([0, 1, 2], expected, names)


def test_the_image_spec_and_crops_work_as_on_shards(tmp_path):
    paths = [save_image(tmp_path / f"{n}.jpg", 40 * n, (40 + n, 50), "JPEG") for n in range(4)]
    shard = write_file(tmp_path / "shard", [{"image": path.read_bytes()} for path in paths])
    grey, crop = sl.Image(channels=1), ops.RandomResizedCrop("image", size=8)
    (batch,) = batches(sl.Dataset.from_images(tmp_path, image=grey, transform=crop), 4)
    assert batch["image"].shape == (4, 8, 8, 1)
    assert plain([batch]) == plain(batches(sl.Dataset(shard, {"image": grey}, transform=crop), 4))
    with pytest.raises(sl.SchemaError, match=r"1\.jpg: .* has the shape \(41, 50\)"):
        batches(sl.Dataset.from_images(tmp_path, image=sl.Image(shape=(40, 50))), 4)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:45]), "is damaged"),
        (lambda path: path.write_text("<html>"), "is a web page"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(bytes(1001)), "the limit is 1,000"),
        (lambda path: path.unlink(), "No such file"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "no regular file"),
    ],
)
def test_a_bad_file_is_a_bad_record(tmp_path, spoil, message):
    paths = [save_image(tmp_path / f"{n}.png", n) for n in range(3)]
    dataset = sl.Dataset.from_images(paths, [0, 1, 2])
    spoil(paths[1])
    options = sl.Options(max_record_bytes=1000)
    with pytest.raises(sl.Error, match=rf"1\.png: .*{message}"):
        batches(dataset, 3, options=options)
    (batch,) = batches(dataset, 3, skip_errors=1, options=options)
    assert batch["label"].tolist() == [image[0, 0, 0] for image in batch["image"]] == [0, 2]


def test_a_state_for_other_labels_or_files_is_refused(tmp_path):
    paths = [save_image(tmp_path / f"{n}.png") for n in range(3)]
    with sl.Loader(sl.Dataset.from_images(paths[:2], ["a", "b"]), 1, workers=0) as loader:
        state = loader.state_dict()
    for other in ((paths[:2], ["b", "a"]), (paths[:2], ["a", "c"]), (paths[1:], ["a", "b"])):
        with (
            sl.Loader(sl.Dataset.from_images(*other), 1, workers=0) as loader,
            pytest.raises(ValueError, match="the data is"),
        ):
            loader.load_state_dict(state)


def test_a_long_list_is_planned_without_its_files(tmp_path):
    paths = [f"{tmp_path}/{n % 100:03}/{n:06}.jpg" for n in range(100_000)]
    dataset = sl.Dataset.from_images(paths, np.arange(len(paths)) % 100)
    assert len(pickle.dumps(dataset)) < 35 * len(paths)
    with sl.Loader(dataset, 100, shuffle=1000, workers=0) as loader:
        assert len(loader) == 1000


def test_wrong_arguments_are_refused_at_once(tmp_path):
    paths = [save_image(tmp_path / "a.png"), save_image(tmp_path / "cat" / "b.png")]
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        ((tmp_path,), r"a\.png is in no class folder"),
        ((tmp_path / "empty",), "no image is found"),
        ((tmp_path / "*.jpg",), "no image is found"),
        (([],), "list of images is empty"),
        (("memory://images",), "local files"),
        ((tmp_path, [0, 1]), "is a folder"),
        ((paths, [0]), "paths number 2, and the labels 1"),
        ((paths, [0, "cat"]), "neither all one nor the other: 'cat'"),
        ((paths, [0, None]), "neither all one nor the other: None"),
        ((paths, "ab"), "not a str"),
    ]:
        with pytest.raises((TypeError, ValueError, FileNotFoundError), match=message):
            sl.Dataset.from_images(*arguments)
    with pytest.raises(TypeError, match="image= takes"):
        sl.Dataset.from_images(paths, image=3)


def test_splits_are_not_taken_for_classes(tmp_path):
    for name in ("train/cat", "train/dog", "val/cat"):
        save_image(tmp_path / name / "a.png", 0)
    with pytest.raises(sl.Error, match=r"train, val.*splits.*/train'"):
        sl.Dataset.from_images(tmp_path)
    assert labels(sl.Dataset.from_images(tmp_path / "train")) == [0, 1]
    save_image(tmp_path / "bus" / "a.png", 0)
    assert sl.Dataset.from_images(tmp_path).label_names == {"label": ["bus", "train", "val"]}


def test_brackets_in_a_pattern_are_literal_where_a_name_has_them(tmp_path):
    for shade, name in enumerate(["run[1]", "run1", "run2"]):
        save_image(tmp_path / name / "a.png", shade)
    assert shades(sl.Dataset.from_images(tmp_path / "run[1]/*.png")) == [0]
    assert shades(sl.Dataset.from_images(tmp_path / "run[12]/*.png")) == [1, 2]
