"""RandomClip and CenterClip pick frames before any is decoded."""

from collections import Counter

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from shardline_workers.image_decoding import ImageDecoder
from support import batches, ids, plain, write_file, write_numbered
from support.images import encoded
from support.jobs import loader, take


def video(number, frames=None):
    shades = range(frames or 10 + number)
    return {"v": [encoded(np.full((4 + number % 2, 6, 3), n, np.uint8), "PNG") for n in shades]}


def videos(folder, transform):
    features = {"id": sl.Fixed("int64"), "v": sl.Steps(sl.Image())}
    return sl.Dataset(write_numbered(folder, [6], more=video), features, transform=transform)


def test_every_start_is_as_likely():
    op = ops.RandomClip("x", length=3, stride=2)
    dataset = sl.Dataset.from_arrays({"x": np.tile(np.arange(8), (2000, 1))}, transform=op)
    (batch,) = batches(dataset, 2000)
    counts = Counter(map(tuple, batch["x"].tolist()))
    assert sorted(counts) == [(n, n + 2, n + 4) for n in range(4)]
    assert min(counts.values()) > 430


@pytest.mark.parametrize("shuffle", [False, 4])
def test_only_the_clip_is_decoded_and_can_be_cropped(tmp_path, monkeypatch, shuffle):
    calls, decode = [], ImageDecoder.decode_part
    monkeypatch.setattr(ImageDecoder, "decode_part", lambda *all: calls.append(1) or decode(*all))
    transform = [ops.CenterClip("v", length=3, stride=2), ops.RandomResizedCrop("v", size=2)]
    take(source := loader(videos(tmp_path, transform), 6, shuffle=shuffle))
    calls.clear()
    (batch,) = take(source)
    assert batch["v"].shape == (6, 3, 2, 2, 3) and len(calls) == 18
    starts = (10 + batch["id"] - 5) // 2
    assert (batch["v"][:, :, 0, 0, 0] == starts[:, None] + [0, 2, 4]).all()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_clip_is_the_same_wherever_its_frames_are_decoded(tmp_path, workers):
    clip, same = ops.RandomClip("v", length=4), ops.Cast("id", dtype="int64")
    found = [
        plain(batches(videos(tmp_path, transform), 4, shuffle=5, workers=workers))
        for transform in ([same, clip], [dict, clip], [ops.Cast("v", dtype="uint8"), clip])
    ]
    assert found[0] == found[1] == found[2]


def test_the_buffer_holds_only_the_clips_encoded(tmp_path):
    write_numbered(tmp_path, [8], more=lambda number: video(0, 200))
    features = {"v": sl.Steps(sl.Image(shape=(4, 6)))}
    transform = [ops.RandomClip("v", length=2), ops.Resize("v", size=(64, 64))]
    take(source := loader(sl.Dataset(tmp_path, features, transform=transform), 2, shuffle=8), 1)
    assert source.stats()["buffer_bytes"] < 8 * 400


def test_a_video_too_long_to_decode_whole(tmp_path):
    frames = [encoded(np.zeros((720, 1280, 3), np.uint8), "JPEG")] * 400
    path, features = write_file(tmp_path / "a", [{"v": frames}]), {"v": sl.Steps(sl.Image())}
    with pytest.raises(sl.SchemaError, match="Pick frames first"):
        sl.Dataset(path, features).head()
    (row,) = sl.Dataset(path, features, transform=ops.RandomClip("v", length=2)).head()
    assert row["v"].shape == (2, 720, 1280, 3)
    features["w"] = sl.Steps(sl.Image(), key="v")
    v, w = (ops.RandomClip(name, length=2) for name in "vw")
    (row,) = sl.Dataset(path, features, transform=[v, ops.CenterCrop("v", size=8), w]).head()
    assert (row["v"].shape, row["w"].shape) == ((2, 8, 8, 3), (2, 720, 1280, 3))


def test_a_clip_of_arrays_that_vary_in_every_axis():
    def spectrogram(row):
        return {"x": np.ones((5 + row["n"], 2 + row["n"]), np.float32)}

    dataset = sl.Dataset.from_arrays(
        {"n": [0, 1]},
        transform=[spectrogram, ops.CenterClip("x", length=3)],
        outputs={"x": sl.Tensor("float32", (None, None))},
    )
    assert [row["x"].shape for row in dataset] == [(3, 2), (3, 3)]


@pytest.mark.parametrize("shuffle", [False, 4])
@pytest.mark.parametrize(
    "pick",
    [
        [ops.RandomClip(name, length=3) for name in "vm"],
        [sl.Windows(dict.fromkeys("vm", range(3)))],
    ],
    ids=["clips", "windows"],
)
def test_frames_and_their_masks_stay_together(tmp_path, pick, shuffle):
    def with_masks(number):
        masks = np.random.default_rng(number).integers(0, 255, (9, 4 + number % 2, 6), np.uint8)
        frames = np.stack([masks] * 3, -1)
        return {"v": [encoded(f, "PNG") for f in frames], "m": [encoded(m, "PNG") for m in masks]}

    write_numbered(tmp_path, [6], more=with_masks)
    features = {"v": sl.Steps(sl.Image()), "m": sl.Steps(sl.Mask())}
    transform = [*pick, ops.RandomCrop("v", size=3, masks="m"), ops.RandomFlip("v", masks="m")]
    (batch,) = batches(sl.Dataset(tmp_path, features, transform=transform), 99, shuffle=shuffle)
    assert batch["m"].shape[1:] == (3, 3, 3) and (batch["v"][..., 0] == batch["m"]).all()


def test_another_view_is_independent():
    steps = np.tile(np.arange(9), (50, 1))
    transform = [ops.RandomClip(name, length=1, view=view) for view, name in enumerate("ab")]
    (batch,) = batches(sl.Dataset.from_arrays({"a": steps, "b": steps}, transform=transform), 50)
    assert (batch["a"] != batch["b"]).mean() > 0.7


def test_short_videos(tmp_path):
    dataset = videos(tmp_path, ops.RandomClip("v", length=7, stride=2))
    with pytest.raises(sl.TransformError, match="spans 13 steps, and this record has 10"):
        batches(dataset, 6)
    assert ids(batches(dataset, 6, skip_errors=3)) == [3, 4, 5]
    row = videos(tmp_path, ops.RandomClip("v", length=7, stride=2, repeat_last=True))[0]
    assert row["v"][:, 0, 0, 0].tolist() == [0, 2, 4, 6, 8, 9, 9]


def test_frames_that_differ_in_size(tmp_path):
    path = write_file(tmp_path / "a", [{"v": video(0, 1)["v"] + video(1, 1)["v"]}])
    dataset = sl.Dataset(path, {"v": sl.Steps(sl.Image())}, transform=ops.CenterClip("v", length=2))
    with pytest.raises(sl.SchemaError, match="differ in shape"):
        dataset.head()


def test_wrong_arguments():
    for arguments in ({"length": 0}, {"length": 2, "stride": 0}, {"length": 2**40}, {}):
        with pytest.raises((TypeError, ValueError)):
            ops.RandomClip("v", **arguments)
    with pytest.raises(sl.TransformError, match="needs a sequence"):
        sl.Dataset.from_arrays({"v": [1]}, transform=ops.CenterClip("v", length=1)).head()
