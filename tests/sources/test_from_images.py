"""Dataset.from_images: what is listed, the labels, and bad files."""

import os
import pickle

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from support import batches, plain, write_file
from support.sources import save_image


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
    for given in ("flat", "./flat/", "flat/*", "**/*.png", paths, [*paths, "flat"]):
        dataset = sl.Dataset.from_images(given)
        assert shades(dataset) == [0, 1, 2]
        assert (dataset.features, dataset.label_names) == ({"image": sl.Image()}, {})
    assert shades(sl.Dataset.from_images(paths[1])) == [1]


@pytest.mark.parametrize(
    ("given", "expected", "names"),
    [
        ([7, 5, 6], [7, 5, 6], {}),
        (np.array([0.5, 1.5, np.inf]), [0.5, 1.5, np.inf], {}),
        ([[1, 0], [0, 1], [1, 1]], [[1, 0], [0, 1], [1, 1]], {}),
        (["cow", "ant", "ant"], [1, 0, 0], {"label": ["ant", "cow"]}),
        (np.array(["cow", "ant", "ant"]), [1, 0, 0], {"label": ["ant", "cow"]}),
        (["7", "10", " -1"], [7, 10, -1], {}),
        (np.array(["007", "10", "007"]), [7, 10, 7], {}),
        (["0.5", "10", "2e1"], [0.5, 10, 20], {}),
        (["2", "0", "1"], [2, 0, 1], {"label": ["0", "1", "2"]}),
        (["7", "a", "1"], [1, 2, 0], {"label": ["1", "7", "a"]}),
    ],
)
def test_labels_stay_with_their_paths(tmp_path, given, expected, names):
    paths = [save_image(tmp_path / f"no-extension-{n}", n) for n in (2, 0, 1)]
    dataset = sl.Dataset.from_images(paths, given)
    assert (shades(dataset), labels(dataset), dataset.label_names) == ([2, 0, 1], expected, names)


def test_a_list_keeps_its_order_and_its_repeats(tmp_path):
    paths = {n: save_image(tmp_path / "ab"[n % 2] / f"{n}.png", n) for n in (1, 2, 3, 10)}
    listed = sl.Dataset.from_images([paths[n] for n in (3, 2, 10, 2, 1)])
    assert shades(listed) == [3, 2, 10, 2, 1]
    (batch,) = batches(listed, 9, workers=1)
    assert [image[0, 0, 0] for image in batch["image"]] == [3, 2, 10, 2, 1]
    assert shades(sl.Dataset.from_images([tmp_path / "b", tmp_path / "a/*"])) == [1, 3, 10, 2]
    overlapping = [tmp_path / "b", tmp_path / "*/*", paths[10]]
    assert shades(sl.Dataset.from_images(overlapping)) == [1, 3, 2, 10]
    paths[3].unlink()
    with pytest.raises(sl.CorruptRecord, match=r"3\.png"):
        listed.head(1)


def test_several_folders_of_classes_keep_their_order(tmp_path):
    for shade, name in enumerate(["old/cat", "old/dog", "new/dog"]):
        save_image(tmp_path / name / "a.png", shade)
    dataset = sl.Dataset.from_images([tmp_path / "old", tmp_path / "new"])
    assert (shades(dataset), labels(dataset)) == ([0, 1, 2], [0, 1, 1])


def source_of(*given):
    return sl.Dataset.from_images(*given)._pipeline.source


def test_in_sorted_order_is_the_source_of_the_sorted_list(tmp_path):
    paths = [str(save_image(tmp_path / f"{n}.png", n)) for n in (2, 10, 1, 2)]
    listed, ordered = source_of(paths, [0, 1, 2, 3]), source_of(sorted(paths), [2, 1, 0, 3])
    assert ordered.in_sorted_order() is ordered
    assert listed.in_sorted_order().manifest() == ordered.manifest() != listed.manifest()
    dataset = sl.Dataset._of(listed.in_sorted_order(), listed.features())
    assert (shades(dataset), labels(dataset)) == ([1, 10, 2, 2], [2, 1, 0, 3])


@pytest.mark.parametrize(
    ("folders", "as_text", "fingerprint"),
    [
        (["0", "1", "2"], False, "adbd60d4b09f5d01"),
        (["01", "02", "10"], False, "aea1898a1e8a4f50"),
        (["10", "2", "other"], False, "3773905f43a54f34"),
        (["0", "1", "2"], True, "adbd60d4b09f5d01"),
    ],
)
def test_labels_that_were_right_keep_their_released_fingerprint(
    tmp_path, folders, as_text, fingerprint
):
    paths = [save_image(tmp_path / name / "a.png") for name in folders]
    source = source_of(paths, folders) if as_text else source_of(tmp_path)
    assert source.manifest().fingerprint() == fingerprint


def test_class_folders_named_by_number_are_in_numeric_order(tmp_path):
    for number in range(12):
        save_image(tmp_path / str(number) / "a.png", number)
    dataset = sl.Dataset.from_images(tmp_path)
    assert labels(dataset) == shades(dataset)
    assert dataset.label_names == {"label": list(map(str, range(12)))}


def test_a_wrapper_around_a_flat_folder_gives_no_labels(tmp_path):
    save_image(tmp_path / "images" / "a.png", 5)
    (tmp_path / "annotations.txt").touch()
    dataset = sl.Dataset.from_images(tmp_path)
    assert (shades(dataset), list(dataset.features), dataset.label_names) == ([5], ["image"], {})


@pytest.mark.parametrize(
    ("names", "wrapper"),
    [
        (["pets/cat/a.png", "pets/dog/a.png"], "pets"),
        (["photos/a.png", "boxes/a.xml"], "photos"),
        (["images/a.png", "masks/a.png"], "images"),
    ],
)
def test_any_other_wrapper_is_refused(tmp_path, names, wrapper):
    for name in names:
        save_image(tmp_path / name)
    with pytest.raises(sl.Error, match=f"not of one class. Name that folder .*/{wrapper}'"):
        sl.Dataset.from_images(tmp_path)


def test_one_class_beside_empty_ones_keeps_its_number(tmp_path):
    save_image(tmp_path / "dog" / "a.png")
    (tmp_path / "cat").mkdir()
    assert labels(sl.Dataset.from_images(tmp_path)) == [1]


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
    assert len(pickle.dumps(dataset)) < 39 * len(paths)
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
        ((paths, ["7", ""]), "has '' among numbers"),
        ((paths, ["7", "?"]), r"has '\?' among numbers"),
        ((paths, ["1.1", "1.10"]), "'1.1' and '1.10', which are the same number"),
        ((paths, ["01", "1"]), "the same number in int64"),
        ((paths, ["20240101.1", "20240101.2"]), "the same number in float32"),
        ((paths, [0.5, 1e39]), r"1e\+39, which float32 can't hold"),
        ((paths, ["0.5", "1e39"]), r"1e\+39, which float32 can't hold"),
        ((paths, [2**63, -1]), "which int64 can't hold"),
        ((paths, np.array([2**63, 1], np.uint64)), "which int64 can't hold"),
        ((paths, [str(2**63), "1"]), "which int64 can't hold"),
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


@pytest.mark.parametrize(
    "names",
    [
        "seg_train seg_test seg_pred",
        "train2017 val2017 panoptic",
        "train2014 train2017",
        "Training Testing",
        "training_set test_set single_prediction",
        "trainset valset",
        "trainA trainB testA testB",
        "TrainImages TestImages",
        "cars_train testing_data",
        "train test samples",
        "train unlabeled",
    ],
)
def test_splits_under_other_names_are_refused(tmp_path, names):
    for name in names.split():
        save_image(tmp_path / name / "a.png")
    with pytest.raises(sl.Error, match="which are splits and no classes"):
        sl.Dataset.from_images(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        "bus train",
        "freight_train passenger_train",
        "bullet_train bus test_tube",
        "invalid valid",
        "contest trainer",
        "negative_test positive_test",
        "a b c d e test train",
    ],
)
def test_classes_may_be_named_like_splits(tmp_path, names):
    for name in names.split():
        save_image(tmp_path / name / "a.png")
    assert sl.Dataset.from_images(tmp_path).label_names == {"label": names.split()}


def test_brackets_in_a_pattern_are_literal_where_a_name_has_them(tmp_path):
    for shade, name in enumerate(["run[1]", "run1", "run2"]):
        save_image(tmp_path / name / "a.png", shade)
    assert shades(sl.Dataset.from_images(tmp_path / "run[1]/*.png")) == [0]
    assert shades(sl.Dataset.from_images(tmp_path / "run[12]/*.png")) == [1, 2]


@pytest.mark.parametrize(
    "folders",
    [
        "data/a data/b",
        "ill well cells/ill cells/well",
        "train/cat train/dog sample/cat sample/dog",
        "train/0 train/1 sample/0 sample/1",
        "train/cat train/dog inference",
        "train/cat train/dog unsorted",
        "traindir/a traindir/b valdir/a valdir/b",
        "trn/0 trn/1 tst/0 tst/1",
        "fold1/a fold1/b fold2/a fold2/b",
        "tr/a tr/b tr/c te/a te/b",
        "images_background/a images_background/b images_evaluation/c",
    ],
)
def test_folders_of_classes_are_told_by_their_structure(tmp_path, folders):
    for folder in folders.split():
        save_image(tmp_path / folder / "a.png")
    (tmp_path / "tmp").mkdir()
    with pytest.raises(sl.Error, match=r"splits and no classes|not of one class"):
        sl.Dataset.from_images(tmp_path)


@pytest.mark.parametrize(
    "folders",
    [
        "n01/images n02/images",
        "bus/clip1 bus/clip2 train/clip1 train/clip2",
        "run/001 run/002 walk/001 walk/002",
        "1/1 1/2 1/3 2/1 2/2 3/1 3/2",
        "cat/manx cat/siamese dog/pug dog/collie",
        " ".join(f"s{n:02}/{view}" for n in range(11) for view in ("front", "side")),
    ],
)
def test_classes_may_have_subfolders(tmp_path, folders):
    for folder in folders.split():
        save_image(tmp_path / folder / "a.png")
    classes = sorted({folder.split("/")[0] for folder in folders.split()})
    assert sl.Dataset.from_images(tmp_path).label_names == {"label": classes}
