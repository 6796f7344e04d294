"""Fused ops give what they would give one by one, and fusing does save what it should."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
import simplejpeg

import shardline as sl
from shardline import ops
from shardline_workers.chunk.stage import Op
from shardline_workers.ops.values import widened
from shardline_workers.tasks import chunks
from support import plain
from support.framed import code_paths
from support.images import (
    array_dataset,
    decoded,
    distance,
    encoded,
    noise,
    photograph,
    through,
    whole,
)

either_code = code_paths()


@dataclass(frozen=True)
class Between(Op):
    """Separates ops in both runs, so that their draws match, and prevents fusion in one run."""

    unfuses: bool

    def _apply(self, chunk, stage):
        return chunk.replaced({"x": widened(chunk.columns["x"])}) if self.unfuses else chunk


def random_run(rng, shape):
    for _ in range(rng.integers(2, 6)):
        channels = shape[-1]
        choices = [
            ops.Scale("x", multiply=rng.uniform(0.5, 2), add=rng.normal(0, 30)),
            ops.Cast("x", dtype="float32"),
            ops.Normalize("x", mean=rng.normal(0, 30, channels), std=1 + rng.random(channels)),
            ops.RandomBrightness("x", max_delta=30),
            ops.RandomContrast("x", lower=0.5, upper=1.5),
            ops.Standardize("x"),
            ops.RandomFlip("x"),
            ops.RandomCrop("x", size=shape[-3:][:2], padding=1),
            ops.CenterCrop("x", size=shape[-3:][:2]),
            ops.Transpose("x", axes=rng.permutation(len(shape))),
            ops.Reshape("x", shape=rng.permutation(shape)),
        ]
        yield (op := choices[rng.integers(len(choices))])
        if isinstance(op, ops.Transpose | ops.Reshape):
            shape = op.shape if isinstance(op, ops.Reshape) else [shape[axis] for axis in op.axes]


@pytest.mark.parametrize("shape", [(8, 7, 3), (8, 4), (7, 8, 1), (2, 5, 4, 3)])
def test_runs_of_value_ops(either_code, tmp_path, shape):
    rng, rows = np.random.default_rng(0), noise(4, *shape)
    for _ in range(20):
        run = list(random_run(rng, shape))
        fused, unfused = (
            through(tmp_path, rows, *(step for op in run for step in (op, Between(unfuses))))
            for unfuses in (False, True)
        )
        assert fused.dtype == unfused.dtype
        assert distance(fused, unfused).max() <= 1e-5 * np.abs(unfused).max(), run


def test_a_flip_takes_along_numbers_that_vary_with_the_column(tmp_path):
    transform = ops.Normalize("x", mean=(0, -1, -2, -3)), ops.RandomFlip("x")
    found = through(tmp_path, np.zeros((20, 8, 4), np.uint8), *transform)
    assert set(map(tuple, found.reshape(-1, 4).tolist())) == {(0, 1, 2, 3), (3, 2, 1, 0)}


def test_bytes_stay_narrow_on_the_wire_and_in_the_buffer(tmp_path, monkeypatch):
    pack, sizes = chunks.pack, set()

    def measuring(columns, count, empty):
        packed = pack(columns, count, empty)
        sizes.add((len(packed.data) / count, sum(c.has_variable_part for c in packed.layout)))
        return packed

    monkeypatch.setattr(chunks, "pack", measuring)
    transform = [
        ops.Cast("x", dtype="float32"),
        ops.RandomCrop("x", size=30),
        ops.RandomBrightness("x", max_delta=63),
        ops.RandomFlip("x"),
        ops.RandomContrast("x", lower=0.2, upper=1.8),
        ops.CenterCrop("x", size=24),
        ops.Standardize("x"),
        ops.Normalize("x", mean=(1, 2, 3)),
        ops.Transpose("x", axes=(2, 0, 1)),
    ]
    rows, limit = noise(200, 32, 32, 3), sl.Options(max_buffer_bytes=200 * 24 * 24 * 3 * 2)
    batch = whole(array_dataset(tmp_path, rows, *transform), shuffle=200, options=limit)
    assert (batch["x"].dtype, batch["x"].shape) == (np.float32, (200, 3, 24, 24))
    assert sizes == {(8 + 24 * 24 * 3 + 2 * 3 * 4, 0)}  # the id, the bytes and their coefficients
    with pytest.raises(sl.Error, match="max_buffer_bytes"):
        whole(array_dataset(tmp_path, rows, *transform, Between(True)), shuffle=200, options=limit)


PHOTO = photograph(403, 517)
JPEGS = {
    name: encoded(PHOTO, "JPEG", quality=90, subsampling=name)
    for name in ("4:4:4", "4:2:2", "4:2:0")
}
JPEGS["grey"] = encoded(PHOTO[..., 0], "JPEG", quality=90)
JPEGS["progressive"] = encoded(PHOTO, "JPEG", quality=90, progressive=True)


@cache
def decoded_whole(data, channels):
    return simplejpeg.decode_jpeg(data, {1: "GRAY", 3: "RGB", 4: "RGBA"}[channels])


def fused_and_unfused(folder, data, op, channels=3):
    fused = decoded(folder, [data] * 4, sl.Image(channels, PHOTO.shape[:2]), op)
    pixels = np.stack([decoded_whole(data, channels)] * 4)
    return fused, whole(sl.Dataset.from_arrays({"x": pixels}, transform=op))["x"]


@pytest.mark.parametrize("kind", JPEGS)
def test_regions_straight_from_jpeg_are_exact(either_code, tmp_path, kind):
    for channels, op in [
        (3, ops.RandomCrop("x", size=(61, 90))),
        (1, ops.RandomCrop("x", size=130, padding=150)),
        (4, ops.CenterCrop("x", size=(420, 33))),
        (3, ops.RandomFlip("x")),
        (3, ops.RandomResizedCrop("x", size=32, antialias=False)),
        (3, ops.RandomResizedCrop("x", size=120)),
    ]:
        fused, unfused = fused_and_unfused(tmp_path, JPEGS[kind], op, channels)
        assert plain(fused) == plain(unfused), op


@pytest.mark.parametrize("kind", JPEGS)
def test_shrinking_in_the_decoder_stays_close(tmp_path, kind):
    for op in [
        *(ops.Resize("x", size=side) for side in (100, 50, 25)),
        ops.RandomResizedCrop("x", size=24),
    ]:
        error = distance(*fused_and_unfused(tmp_path, JPEGS[kind], op))
        assert 0 < error.mean() < 1.5 and error.max() <= 16, op


@pytest.mark.parametrize(
    ("op", "given", "made"),
    [
        (ops.CenterCrop("x", size=100), 0.15, 0.1),
        (ops.RandomResizedCrop("x", size=64, scale=(0.2, 0.2), antialias=False), 0.35, 0.3),
        (ops.Resize("x", size=25), 1, 0.02),
    ],
)
def test_the_decoder_gets_and_makes_only_a_share(tmp_path, monkeypatch, op, given, made):
    decode, calls, data = simplejpeg.decode_jpeg, [], JPEGS["4:2:0"]

    def measuring(part, *arguments, **keywords):
        pixels = decode(part, *arguments, **keywords)
        calls.append((len(part) / len(data), pixels.size / PHOTO.size))
        return pixels

    monkeypatch.setattr(simplejpeg, "decode_jpeg", measuring)
    decoded(tmp_path, [data] * 4, sl.Image(), ops.Scale("id"), op, ops.Scale("x"))
    assert len(calls) >= 4 and (np.array(calls) <= (given, made)).all()


@pytest.mark.parametrize(
    "resize", [ops.Resize("x", size=(9, 14)), ops.RandomResizedCrop("x", size=(9, 14))]
)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_flip_after_a_resize_is_made_in_the_same_pass(tmp_path, resize, dtype):
    images, flip = noise(12, 20, 31, 3, dtype=dtype), ops.RandomFlip("x")
    fused = sl.Dataset.from_arrays({"x": images}, transform=[resize, flip])
    with sl.Loader(fused, 12, workers=0) as loader:
        (together,) = loader
        assert any("Resize" in s and "RandomFlip" in s for s in loader.stats()["stage_seconds"])
    # Only ops that move the same boxes are fused.
    columns = {"x": images, "boxes": np.zeros((12, 4), "float32")}
    transform = [replace(resize, boxes=[]), ops.RandomFlip("x", boxes="boxes")]
    apart = sl.Dataset.from_arrays(columns, transform=transform)
    unflipped = sl.Dataset.from_arrays({"x": images}, transform=resize)
    assert np.array_equal(together["x"], whole(apart)["x"])
    assert not np.array_equal(together["x"], whole(unflipped)["x"])
