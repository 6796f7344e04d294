"""ops.Encode writes files that other decoders read, and sl.save stores them as images."""

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from support import batches, plain
from support.images import (
    by_pillow,
    dataset_of,
    decoded,
    distance,
    encoded,
    noise,
    photograph,
    through,
    whole,
)

PNG = ops.Encode("x", format="png")


def saved(folder, dataset, **arguments):
    sl.save(dataset, folder / "saved" / "train", workers=0, **arguments)
    return sl.Dataset(folder / "saved" / "train")


def arrays(rows, *transform, name="x"):
    return sl.Dataset.from_arrays({name: rows}, transform=transform)


@pytest.mark.parametrize("quality", [30, 90])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_jpeg_has_the_pixels_of_pillows_at_that_quality(tmp_path, mode, quality):
    image = photograph(32, 48) if mode == "RGB" else photograph(32, 48)[..., 0]
    (file,) = through(tmp_path, image[None], ops.Encode("x", quality=quality))
    assert type(file) is bytes
    expected = by_pillow(encoded(image, "JPEG", quality=quality), mode)
    assert distance(by_pillow(file, mode), expected).max() == 0


def test_smaller_images_are_stored_as_jpegs_and_cropped_later(tmp_path):
    files = [encoded(photograph(*size)) for size in [(64, 96), (128, 64)]]
    resize = ops.Resize("x", size=32)
    small = saved(tmp_path, dataset_of(tmp_path, files, sl.Image(), resize, ops.Encode("x")))
    assert small.features == {"id": sl.Fixed("int64"), "x": sl.Image()}
    pixels = decoded(tmp_path, files, sl.Image(), resize)
    for found, expected in zip(whole(small)["x"], pixels, strict=True):
        assert 0 < distance(found, expected).mean() < 6
    path, crop = tmp_path / "saved" / "train", ops.RandomResizedCrop("x", size=16)
    assert whole(sl.Dataset(path, transform=crop))["x"].shape == (2, 16, 16, 3)


@pytest.mark.parametrize(
    ("format", "dtype", "channels"),
    [
        *(("png", dtype, n) for dtype in ("uint8", "uint16") for n in (1, 2, 3, 4)),
        *(("webp", "uint8", n) for n in (1, 2, 3, 4)),
        ("png", "float32", 1),
    ],
)
def test_lossless_formats_give_the_same_array(tmp_path, format, dtype, channels):
    rows = noise(2, 5, 7, channels, dtype=dtype)
    rows[0, 0, :, -1] = 0  # transparent
    dataset = saved(tmp_path, arrays(rows, ops.Encode("x", format=format)))
    assert dataset.features == {"x": sl.Image(channels, (5, 7), dtype=dtype)}
    assert plain(whole(dataset)) == plain({"x": rows})


@pytest.mark.parametrize("dtype", ["uint16", "int64"])
def test_masks_stay_masks(tmp_path, dtype):
    files = [encoded(noise(4, 6)), encoded(noise(5, 3, dtype="uint16"))]
    expected = whole(dataset_of(tmp_path, files, sl.Mask(dtype)))
    dataset = saved(tmp_path, dataset_of(tmp_path, files, sl.Mask(dtype), PNG))
    assert dataset.features["x"] == sl.Mask(dtype)
    assert plain(whole(dataset)) == plain(expected)


def test_grey_rows_that_are_no_masks_gain_a_channel_axis(tmp_path):
    rows = noise(2, 5, 7)
    assert plain(whole(saved(tmp_path, arrays(rows, PNG)))) == plain({"x": rows[..., None]})


@pytest.mark.parametrize("shape", [None, (5, 7)])
def test_steps_of_images_stay_steps(tmp_path, shape):
    files = [None, [encoded(noise(5, 7, 3, seed=n)) for n in range(3)], None]
    spec, apart = sl.Steps(sl.Image(3, shape)), sl.Options(prefetch_bytes=1)
    dataset = saved(tmp_path, dataset_of(tmp_path, files, spec, PNG), options=apart)
    assert dataset.features["x"] == spec
    assert plain(whole(dataset)) == plain(whole(dataset_of(tmp_path, files, spec)))


def test_clips_become_steps(tmp_path):
    clips = noise(2, 4, 5, 7, 3)
    found = whole(saved(tmp_path, arrays(clips, PNG)))["x"]
    assert np.array_equal(np.stack(list(found)), clips)


def test_a_function_may_come_first(tmp_path):
    images = [noise(5, 7, 3), noise(4, 2, 3), noise(3, 3, 3)]
    odd = sl.Filter(lambda row: row["id"] != 1)
    dataset = saved(tmp_path, dataset_of(tmp_path, map(encoded, images), sl.Image(), odd, PNG))
    assert dataset.features["x"] == sl.Image()
    assert [image.tolist() for image in whole(dataset)["x"]] == [i.tolist() for i in images[::2]]


@pytest.mark.parametrize("shape", [(2, 5, 7, 3), (2, 4, 5, 7, 3)])
@pytest.mark.parametrize(
    "function",
    [dict, sl.Filter(bool), sl.FlatMap(lambda row: [row]), sl.Batched(dict), sl.AfterShuffle(dict)],
)
def test_a_function_may_pass_the_files_on(tmp_path, function, shape):
    rows = noise(*shape)
    found = whole(saved(tmp_path, arrays(rows, PNG, function)))["x"]
    assert np.array_equal(np.stack(list(found)), rows)


def test_files_that_a_function_changes_are_plain_bytes(tmp_path):
    cut = arrays(noise(2, 5, 7, 3), PNG, lambda row: {"x": row["x"][:8]})
    assert saved(tmp_path, cut).features == {"x": sl.Fixed("bytes")}


@pytest.mark.parametrize("functions", [[], [dict]])
def test_padding_is_not_encoded(tmp_path, functions):
    spec = sl.VarLen("uint8", (5, 7, 3), pad=0, length=3)
    files = decoded(tmp_path, [noise(2, 5, 7, 3), None], spec, *functions, PNG)
    assert files.lengths.tolist() == [2, 0]


@pytest.mark.parametrize(
    ("rows", "format", "message"),
    [
        (noise(1, 5, 7, 4), "jpeg", r"uint8 of the shape \(5, 7, 4\).*format='png'"),
        (noise(1, 5, 7, 3, dtype="uint16"), "jpeg", "uint16.*format='png'"),
        (noise(1, 5, 7, 3, dtype="uint16"), "webp", "uint16.*format='png'"),
        (noise(1, 5, 7, 3, dtype="float32"), "png", "normalize them after loading"),
        (noise(1, 5, 7, 5), "png", "1 to 4 channels"),
        (noise(1, 2, 2, 5, 7, 3), "png", "height by width"),
        (noise(1, 5), "png", "needs images"),
        (noise(1, 1, 65_501), "jpeg", "65,500 pixels"),
        (noise(1, 1, 16_384), "webp", "16,383 pixels"),
        (np.array([b"file"], object), "png", "holds bytes"),
    ],
)
def test_what_a_format_cant_hold_is_an_error(rows, format, message):
    with pytest.raises(sl.TransformError, match=message):
        whole(arrays(rows, ops.Encode("x", format=format)))


def test_a_mask_is_never_a_jpeg(tmp_path):
    declared = dataset_of(tmp_path, [encoded(noise(5, 7))], sl.Mask(), ops.Encode("x"))
    named = arrays(noise(1, 5, 7), ops.Encode("mask"), name="mask")
    for dataset in (declared, named):
        with pytest.raises(sl.TransformError, match="seems to be a mask"):
            whole(dataset)


def test_a_mask_past_16_bits_is_a_bad_record():
    masks = np.int32([-1, 2**16 - 1, 2**16]).reshape(3, 1, 1)
    dataset = arrays(masks, ops.Encode("mask", format="png"), name="mask")
    assert [len(batch["mask"]) for batch in batches(dataset, 3, skip_errors=2)] == [1]


def test_images_of_differing_channels_cant_be_saved_in_one_column(tmp_path):
    files = [encoded(noise(5, 7, 3)), encoded(noise(5, 7))]
    with pytest.raises(sl.SchemaError, match="in some rows"):
        saved(tmp_path, dataset_of(tmp_path, files, sl.Image(None), PNG))


@pytest.mark.parametrize(
    "arguments",
    [{"format": "gif"}, {"quality": 0}, {"quality": 101}, {"format": "webp", "quality": 50}],
)
def test_bad_arguments(arguments):
    with pytest.raises(ValueError, match=r"format|quality"):
        ops.Encode("x", **arguments)
