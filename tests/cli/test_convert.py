"""`shardline convert`."""

import gzip
import os
import random
import tracemalloc
from collections import Counter

import fsspec
import numpy as np
import pytest
from PIL import Image

import shardline as sl
from shardline.cli.data import _disk_shuffle
from shardline_workers.sources.tfrecord.framing import identify
from support import CORPUS, batches, ids, needs_corpus, plain, write_file, write_numbered
from support.commands import HOSTILE, dataset_of, on_terminal, run, run_json, write_idx


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "train"


@pytest.fixture
def old(tmp_path):
    return write_numbered(tmp_path / "old", [90, 0, 13])


def read_back(*arguments):
    """All rows as one batch, read by the code that the command prints."""
    (batch,) = batches(dataset_of(run("convert", *arguments).stdout)["dataset"], 10_000)
    return batch


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_shards_are_even_and_keep_records_and_order(old, out, compression):
    more = ["--compression", compression] * (compression != "none")
    (report,) = run_json("convert", old, "-o", out, "--shards", 4, *more)
    assert report["records"] == 103
    assert [len(list(sl.read(path))) for path in report["shards"]] == [26, 26, 26, 25]
    assert {identify(path).compression for path in report["shards"]} == {compression}
    assert list(sl.read(out)) == list(sl.read(old))
    assert sorted(map(str, out.parent.iterdir())) == report["shards"]


def test_more_shards_than_records_of_any_content(tmp_path, out):
    path = write_file(tmp_path / "shard", [b"\xff", b""])
    assert read_back(path, "-o", out, "--shards", 3)["record"].tolist() == [b"\xff", b""]


def test_the_seed_decides_the_order(old, tmp_path):
    first, again, other = (
        ids([read_back(old, "-o", tmp_path / name, "--shuffle", "--seed", seed, "--shards", 2)])
        for name, seed in [("a", 1), ("b", 1), ("c", 2)]
    )
    assert first == again != other
    assert first != sorted(first) == sorted(other) == list(range(103))


def test_every_order_is_equally_likely_beyond_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(_disk_shuffle, "_MEMORY_BYTES", 150)
    monkeypatch.setattr(_disk_shuffle, "_BUCKETS", 2)
    rng, payloads = random.Random(0), [b"a", b"b", b"c", b"d"]
    orders = Counter(b"".join(_disk_shuffle.shuffled(payloads, rng, tmp_path)) for _ in range(1200))
    assert len(orders) == 24
    assert sum((count - 50) ** 2 / 50 for count in orders.values()) < 49.7  # chi-squared, p=0.001


def test_shuffling_stays_within_its_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(_disk_shuffle, "_MEMORY_BYTES", 2**20)
    payloads = (number.to_bytes(2) * 10_000 for number in range(1000))
    tracemalloc.start()
    try:
        shuffled = _disk_shuffle.shuffled(payloads, random.Random(0), tmp_path)
        order = [int.from_bytes(payload[:2]) for payload in shuffled]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sorted(order) == list(range(1000)) and peak < 3 * 2**20
    assert abs(np.corrcoef(order, range(1000))[0, 1]) < 0.1


def test_image_folders_keep_files_labels_and_names(tmp_path, out):
    names = ["cat/a [1].jpg", "cat/deep/b.png", f"d{HOSTILE}/c.png", "猫/d.gif"]
    for shade, name in enumerate(names):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4 + shade, 4), shade * 60).save(path)
    printed = dataset_of(run("convert", tmp_path / "photos", "-o", out).stdout)
    assert printed["label_names"] == {"label": ["cat", f"d{HOSTILE}", "猫"]}
    rows = printed["dataset"].head(9)
    assert [row["image"].shape for row in rows] == [(4, 4 + shade, 3) for shade in range(4)]
    assert [row["label"] for row in rows] == [0, 0, 1, 2]
    assert [row["path"].decode() for row in rows] == names
    assert [row["label_name"].decode() for row in rows] == [name.split("/")[0] for name in names]
    stored = [row["image"] for row in sl.Dataset(out, {"image": sl.Fixed("bytes")}).head(9)]
    assert stored == [(tmp_path / "photos" / name).read_bytes() for name in names]


def test_loose_images_have_no_labels(tmp_path):
    (folder := tmp_path / "in").mkdir()
    Image.new("RGB", (3, 3)).save(folder / "a.png")
    for number, name in enumerate([folder, folder / "a.png", folder / "*.png"]):
        assert set(read_back(name, "-o", tmp_path / str(number))) == {"image", "path"}
    write_numbered(folder, [2])
    assert "path" in read_back(folder, "-o", tmp_path / "chosen", "--from", "images")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_arrays_come_back_exactly(tmp_path, out, save):
    rng = np.random.default_rng(0)
    arrays = {
        "pixels": rng.integers(256, size=(5, 600, 500), dtype=np.uint8),
        "double": rng.random(5),
        "single": np.float32([0.1, np.nan, np.inf, -0.0, 1e-44]),
        "half": rng.random((5, 2)).astype(np.float16),
        "huge": np.arange(5, dtype=np.uint64) + np.uint64(2**63),
        "small": np.arange(-2, 3, dtype=np.int8),
        "flag": np.arange(5) > 2,
        "flags": rng.random((5, 3)) > 0.5,
        "swapped": np.arange(10, dtype=">i4").reshape(5, 2),
        "swapped scalar": np.arange(5, dtype=">f8"),
        "by columns": np.asfortranarray(rng.random((5, 3, 2))),
        "one": np.arange(5).reshape(5, 1),
    }
    texts = {"text": np.array([["é", ""]] * 5), "word": np.array([b"a\0b"] * 5)}
    save(tmp_path / "arrays.npz", **arrays, **texts)
    batch = read_back(tmp_path / "arrays.npz", "-o", out, "--shards", 2)
    for key, array in arrays.items():
        assert (batch[key].dtype.name, batch[key].shape) == (array.dtype.name, array.shape), key
        assert batch[key].tobytes() == array.astype(array.dtype.name).tobytes(), key
    for key, array in texts.items():
        assert batch[key].tolist() == array.tolist()


def test_npz_mistakes(tmp_path, out):
    path = tmp_path / "arrays.npz"
    objects = np.array([{}, {}, {}])
    np.savez(path, x=np.ones((3, 2)), y=np.arange(3), test=np.ones(2), n=1, objects=objects)
    for keys, message in [
        ([], "'test' (2,)"),
        (["n"], "must have a row"),
        (["z"], "has no array 'z'"),
        (["objects"], "is object (3,)"),
    ]:
        options = [f"--key={key}" for key in keys]
        assert message in run("convert", path, "-o", out, *options, code=1).stderr
    assert set(read_back(path, "-o", out, "-k", "x", "-k", "y")) == {"x", "y"}


def test_other_inputs_are_told_what_is_converted(tmp_path, out):
    np.save(tmp_path / "x.npy", np.ones(3))
    (tmp_path / "x.csv").write_text("name,label\n" * 5)
    assert "numpy.savez(" in run("convert", tmp_path / "x.npy", "-o", out, code=1).stderr
    assert "with sl.Writer" in run("convert", tmp_path / "x.csv", "-o", out, code=1).stderr


def test_a_damaged_npz_writes_nothing(tmp_path, out):
    np.savez(path := tmp_path / "arrays.npz", x=np.zeros((50, 1000)))
    data = path.read_bytes()
    for damaged in (data[:-40], data[:300_000] + b"\1" + data[300_001:], b""):
        path.write_bytes(damaged)
        assert "damaged" in run("convert", path, "-o", out, code=1).stderr
        assert not list(out.parent.glob("*"))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(("code", "dtype"), [(0x08, "u1"), (0x0B, ">i2"), (0x0E, ">f8")])
def test_idx_images_with_their_labels(tmp_path, out, compress, code, dtype):
    images = np.arange(1100 * 6).reshape(1100, 2, 3).astype(dtype)
    labels = (np.arange(1100) % 10).astype(np.uint8)
    paths = [
        write_idx(tmp_path / "a-labels", labels, compress=compress),
        write_idx(tmp_path / "b-images", images, code, compress),
    ]
    batch = read_back(*paths, "-o", out)
    assert batch["image"].dtype.name == images.dtype.name
    assert np.array_equal(batch["image"], images) and np.array_equal(batch["label"], labels)


def test_idx_mistakes(tmp_path, out):
    def labels(name, length, **more):
        return write_idx(tmp_path / name, np.zeros(length, np.uint8), **more)

    images = write_idx(tmp_path / "images", np.zeros((4, 2, 2), np.uint8))
    for paths, message in [
        ([labels("few", 3)], "'label' (3,)"),
        ([labels("a", 4), labels("b", 4)], "second idx file of labels"),
        ([labels("short", 3, count=4)], "has 3 items, but its header says 4"),
        ([labels("long", 5, count=4)], "has 5 items, but its header says 4"),
        ([labels("cut", 4, compress=lambda data: gzip.compress(data)[:-4])], "cut short"),
    ]:
        assert message in run("convert", images, *paths, "-o", out, code=1).stderr
        assert not list(out.parent.glob("*"))


def test_nothing_is_overwritten(old, out, tmp_path):
    run("convert", old, "-o", out)
    os.symlink(out.parent, tmp_path / "link")
    for source, output, message in [
        (out, out, "is part of the input"),
        (out.parent, tmp_path / "link" / "train", "is part of the input"),
        (old, out, "exists"),
    ]:
        assert message in run("convert", source, "-o", output, "--shuffle", code=2).stderr
    assert list(sl.read(out)) == list(sl.read(old))


def test_a_damaged_shard_writes_nothing(old, out):
    os.truncate(old / "part-00002", 50)
    assert "cut short" in run("convert", old, "-o", out, code=1).stderr
    assert not list(out.parent.glob("*"))


def test_options_that_do_not_fit(old, out):
    for options in (["--seed", 1], ["--key", "x"], ["--output", old], ["--output", f"{out}/"]):
        assert options[0] in run("convert", old, "-o", out, *options, code=2).stderr


def test_records_that_no_features_fit_are_kept(tmp_path, out):
    path = write_file(tmp_path / "shard", [{"x": 1}, {"x": "one"}])
    run("convert", path, "-o", out)
    assert list(sl.read(out)) == list(sl.read(path))


@needs_corpus
def test_a_tfds_split_reads_back_the_same(out):
    folder = CORPUS / "octo-models__octo/bridge_dataset/1.0.0"
    printed = dataset_of(run("convert", folder, "--split", "val", "-o", out).stdout)
    assert plain(printed["dataset"].head(1)) == plain(sl.Dataset(folder, split="val").head(1))


def test_inputs_at_a_url(old, out):
    memory, url = fsspec.filesystem("memory"), f"memory://{old}"
    memory.pipe(f"{old}/part", (old / "part-00002").read_bytes())
    assert ids([read_back(f"{url}/part", "-o", out)]) == list(range(90, 103))
    memory.pipe(f"{old}/a.npz", b"PK")
    assert "must be local" in run("convert", f"{url}/a.npz", "-o", f"{out}2", code=1).stderr


def test_on_a_terminal(old, out):
    code, output, shown = on_terminal("convert", old, "-o", out, "--shuffle")
    assert code == 0 and output.startswith("Wrote 103 records to 1 shard.")
    assert "Reading" in shown and "Writing" in shown
