"""The examples that need only NumPy, on small files in the true formats."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import shardline as sl
from cifar import cifar
from network import Network
from support import batches
from support.examples import (
    EXAMPLES,
    accuracies,
    bands,
    mnist_shards,
    run,
    write_class_folders,
    write_idx,
    write_mnist,
)

LIBRARIES = {
    "batch_sizes": "matplotlib",
    "jax_loop": "jax",
    "recommender": "torch",
    "segmentation": "torch",
    "torch_images": "torch",
    "torchrun_gpt": "torch",
    "torchrun_resume": "torch",
    "torchvision_mixup": "torchvision",
}
SCRIPTS = sorted({path.stem for path in EXAMPLES.glob("*.py")} - {"network"})
NO_WORKERS = "--workers=0"


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return mnist_shards(tmp_path_factory.mktemp("mnist"), train=300, test=100)


def stored(path, shape, /, **more):
    """All records' columns."""
    features = {"image": sl.Raw("uint8", shape, key="image_raw"), "label": sl.Fixed("int64")}
    (batch,) = batches(sl.Dataset(path, features | more), 10_000)
    return batch


def pairs(images, labels):
    return sorted(zip(map(bytes, images), labels.tolist(), strict=True))


def test_the_readme_has_a_command_for_each_example():
    readme = (EXAMPLES / "README.md").read_text()
    assert [name for name in SCRIPTS if f" examples/{name}.py " not in readme] == []


@pytest.mark.parametrize("name", [name for name in SCRIPTS if name not in LIBRARIES])
def test_help(name):
    assert "FOLDER" in run(name, "--help")


@pytest.mark.parametrize(("name", "library"), LIBRARIES.items())
def test_a_missing_library_is_named(monkeypatch, name, library):
    for module in {library, *(m for m in sys.modules if m.startswith(f"{library}."))}:
        monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install {library}" in run(name, fails=True)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("mnist_to_shards", ["out", "--idx=."], "apt install dataset-fashion-mnist"),
        ("mnist", ["absent"], "'absent' does not exist"),
        ("mnist", [".", NO_WORKERS], "no shard matches"),
        ("mnist_queues", ["."], "no shard matches"),
        ("cifar", ["."], "cifar-10-binary.tar.gz"),
        ("images_to_shards", [".", "out"], "no image"),
        ("openvla_input", ["absent"], "no shard matches"),
    ],
)
def test_missing_data_is_a_message(tmp_path, monkeypatch, name, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in run(name, *arguments, fails=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files_become_the_classic_records(tmp_path, suffix):
    splits = {"train": bands(30, 28), "test": bands(11, 28, seed=1)}
    write_mnist(tmp_path, **splits, suffix=suffix)
    run("mnist_to_shards", tmp_path / "out", "--idx", tmp_path, "--shards=3")
    assert len(list((tmp_path / "out").iterdir())) == 6
    for split, (images, labels) in splits.items():
        found = stored(tmp_path / "out" / split, (28, 28), pixels=sl.Fixed("int64"))
        assert pairs(found["image"], found["label"]) == pairs(images, labels)
        assert set(found["pixels"]) == {784}


@pytest.mark.parametrize(
    ("count", "message"), [(29, "30 train images but 29 labels"), (0, "has no records")]
)
def test_too_few_labels_are_refused(tmp_path, count, message):
    write_mnist(tmp_path, bands(30, 28), bands(10, 28))
    write_idx(tmp_path / "train-labels-idx1-ubyte.gz", np.zeros(count, "uint8"))
    assert message in run("mnist_to_shards", tmp_path / "out", "--idx", tmp_path, fails=True)


def test_a_step_goes_down_the_gradient_of_cross_entropy_and_l2():
    rng, network = np.random.default_rng(0), Network(6, rate=0.01, seed=0)
    batch = {"image": rng.normal(size=(5, 2, 3)), "label": np.array([0, 3, 3, 9, 4])}
    before = {}
    for name in ("w1", "b1", "w2", "b2"):
        before[name] = rng.normal(0, 0.1, getattr(network, name).shape)
        setattr(network, name, before[name].copy())

    def loss(w1, b1, w2, b2):
        scores = np.maximum(batch["image"].reshape(5, 6) @ w1 + b1, 0) @ w2 + b2
        entropy = np.log(np.exp(scores).sum(1)) - scores[range(5), batch["label"]]
        return entropy.mean() + 0.0001 / 2 * ((w1**2).sum() + (w2**2).sum())

    network.learn(batch)
    for name, old in before.items():
        nudge = 1e-6 * old
        rise = loss(**before | {name: old + nudge}) - loss(**before | {name: old - nudge})
        slope = (old - getattr(network, name)) / 0.01
        assert (slope * 2 * nudge).sum() == pytest.approx(rise, rel=1e-5)


def test_mnist_learns_as_a_program_with_workers(shards):
    command = [sys.executable, EXAMPLES / "mnist.py", shards, "--steps=40", "--batch-size=20"]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert accuracies(output)[0] > 90


def test_queue_runners_learn_and_report_a_damaged_shard(tmp_path, shards):
    arguments = "--steps=40", "--batch-size=20", "--buffer=100"
    assert accuracies(run("mnist_queues", shards, *arguments))[0] > 90

    damaged = shutil.copytree(shards, tmp_path / "shards") / "test-00002-of-00004"
    damaged.write_bytes(damaged.read_bytes()[:-1])
    output = run("mnist_queues", damaged.parent, "--steps=1", "--buffer=0", fails=True)
    assert damaged.name in output and not accuracies(output)


def test_sorted_shards_need_the_buffer(tmp_path):
    images, labels = bands(400, 28)
    write_mnist(tmp_path, (images, labels), bands(100, 28, seed=1))
    run("mnist_to_shards", tmp_path / "out", "--idx", tmp_path, "--shards=1", "--sort-by-label")
    found = stored(tmp_path / "out/train", (28, 28))
    assert found["label"].tolist() == sorted(labels)
    assert pairs(found["image"], found["label"]) == pairs(images, labels)

    def accuracy(buffer):
        arguments = "--steps=20", "--batch-size=10", "--rate=0.05", NO_WORKERS
        return accuracies(run("mnist", tmp_path / "out", *arguments, "--buffer", buffer))[0]

    assert accuracy(0) < 60 and accuracy(100) > 80


def write_cifar(path, images, labels):
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    np.column_stack([labels, planes]).tofile(path)
    return path


@pytest.mark.parametrize("distort", [False, True])
def test_cifar_images_are_flipped_contrasted_and_standardized(tmp_path, distort):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 128, (200, 32, 32, 3), "uint8") + np.uint8([0, 60, 120])
    labels = rng.integers(0, 10, 200, "uint8")
    (batch,) = batches(cifar(write_cifar(tmp_path / "a.bin", images, labels), distort), 200)
    assert batch["label"].tolist() == labels.tolist()
    np.testing.assert_allclose(batch["image"].std(axis=(1, 2, 3)), 1, atol=1e-4)

    # Standardizing takes the brightness out again. What remains of the contrast is the size of
    # the detail within the channels, against that of the differences between them.
    flips, contrasts = [], []
    for given, got in zip(images.astype(float), batch["image"], strict=True):
        means = given.mean(axis=(0, 1))
        detail, tint = given - means, means - means.mean()
        scale = got.mean(axis=(0, 1))[2] / tint[2]
        contrasts.append(got[..., 0].std() / detail[..., 0].std() / scale)
        expected = (detail * contrasts[-1] + tint) * scale
        flips.append(not np.allclose(got, expected, atol=1e-3))
        np.testing.assert_allclose(got[:, ::-1] if flips[-1] else got, expected, atol=1e-3)
    assert np.mean(flips) == pytest.approx(0.5 if distort else 0, rel=0.25)
    limits = (0.2, 1.8) if distort else (1, 1)
    assert (min(contrasts), max(contrasts)) == pytest.approx(limits, abs=0.05)


def test_cifar_learns_and_names_a_file_of_other_records(tmp_path):
    for seed, name in enumerate(["data_batch_1.bin", "data_batch_2.bin", "test_batch.bin"]):
        grey, labels = bands(50, 32, seed)
        write_cifar(tmp_path / name, np.stack([grey] * 3, axis=-1), labels)
    output = run("cifar", tmp_path, "--epochs=2", "--batch-size=25", NO_WORKERS)
    assert len(accuracies(output)) == 2 and accuracies(output)[-1] > 90

    (tmp_path / "data_batch_2.bin").write_bytes(bytes(3074))
    assert "data_batch_2.bin" in run("cifar", tmp_path, NO_WORKERS, fails=True)


def test_class_folders_become_shards_of_squares(tmp_path):
    source, out = write_class_folders(tmp_path / "in", ["red", "blue"], 10), tmp_path / "out"
    assert "20 images of 2 classes" in run("images_to_shards", source, out, "--size=8", NO_WORKERS)
    assert (out / "classes.txt").read_text() == "blue\nred\n"
    for split, count in (("train", 16), ("test", 4)):
        found = stored(out / split, (8, 8, 3), shape=sl.Fixed("int64", 3))
        assert found["shape"].tolist() == [[8, 8, 3]] * count
        colours = np.array([[0, 0, 255], [255, 0, 0]])[found["label"]]
        assert abs(found["image"] - colours[:, None, None]).max() <= 2
    assert "a folder for each class" in run("images_to_shards", source / "red", out, fails=True)


@pytest.mark.parametrize("channels", [(), (3,)])
def test_arrays_become_shards_with_each_image_once(tmp_path, channels):
    images = np.random.default_rng(0).integers(0, 256, (12, 8, 8, *channels), "uint8")
    np.savez(tmp_path / "in.npz", images=images, labels=[7, 20, 3] * 4)
    run("images_to_shards", tmp_path / "in.npz", tmp_path / "out", "--size=8", NO_WORKERS)
    assert (tmp_path / "out/classes.txt").read_text() == "3\n7\n20\n"
    found = stored(tmp_path / "out/t*", (8, 8, *channels))
    assert pairs(found["image"], found["label"]) == pairs(images, np.array([1, 2, 0] * 4))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": [1], "y": [1]}, "np.savez(path, images=..., labels=...)"),
        ({"images": np.zeros((2, 8, 8)), "labels": [0, 1]}, "must be uint8"),
        ({"images": np.zeros((2, 3, 8, 8), "uint8"), "labels": [0, 1]}, "width, channels)"),
        ({"images": np.zeros((2, 8, 8), "uint8"), "labels": np.eye(2)}, "one for each image"),
    ],
)
def test_other_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "in.npz", **arrays)
    assert message in run("images_to_shards", tmp_path / "in.npz", tmp_path / "out", fails=True)


@pytest.mark.parametrize("contents", [b"", b"PK\x03\x04 cut short", b"text"])
def test_other_files_are_refused(tmp_path, contents):
    (tmp_path / "in.npz").write_bytes(contents)
    assert "np.savez" in run("images_to_shards", tmp_path / "in.npz", tmp_path / "out", fails=True)
