"""ColorJitter against its formulas. tests/frameworks compares it with torchvision."""

import colorsys

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from shardline_loader.native import _core
from support.images import array_dataset, distance, noise, through, whole

LUMA = [0.2989, 0.587, 0.114]


def turned(image, shift):
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3)]
    return np.reshape([colorsys.hsv_to_rgb((h + shift) % 1, s, v) for h, s, v in hsv], image.shape)


FORMULAS = {
    "brightness": lambda image, factor: image * factor,
    "contrast": lambda image, factor: image * factor + (1 - factor) * (image @ LUMA).mean(),
    "saturation": lambda image, factor: image * factor + (1 - factor) * (image @ LUMA)[..., None],
    "hue": turned,
}


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
@pytest.mark.parametrize("name", FORMULAS)
def test_each_change(tmp_path, name, dtype, white):
    image = noise(9, 11, 3) / 255
    image[0, :4] = [[0, 0, 0], [1, 1, 1], [1, 1, 0], [1, 0, 1]]
    rows = (image * white).round(0 if white > 1 else 9).astype(dtype)[None]
    for amount in (-0.5, -0.1, 0.3, 0.5) if name == "hue" else (0, 0.6, 1.7):
        (found,) = through(tmp_path, rows, ops.ColorJitter("x", **{name: (amount, amount)}))
        expected = FORMULAS[name](image, amount).clip(0, 1) * white
        assert found.dtype == dtype
        assert distance(found, expected).max() < (white > 1) / 2 + 2e-6 * white


def test_the_amounts_and_the_order_are_random(tmp_path):
    grey = np.full((400, 1, 1), 100, "uint8")
    found = through(tmp_path, grey, ops.ColorJitter("x", brightness=0.5, saturation=1, hue=0.5))
    assert 50 <= found.min() < 53 and 147 < found.max() <= 150 and abs(found.mean() - 100) < 5
    # Clipping makes the order visible: the mean is 100 before the brightening, and 127.5 after it.
    op = ops.ColorJitter("x", brightness=(2, 2), contrast=(0, 0))
    found = through(tmp_path, np.tile(np.uint8([0, 200]), (400, 1, 1)), op)
    assert set(found.flat) == {128, 200} and 0.4 < (found == 200).mean() < 0.6


def test_every_cpu_gives_the_same_bits(tmp_path):
    op, found = ops.ColorJitter("x", brightness=0.4, contrast=0.4, saturation=0.4, hue=0.5), []
    for portable in (True, False):
        _core.use_portable_code(portable)
        found.append(through(tmp_path, (noise(4, 23, 45, 3) / 255).astype("float32"), op))
    assert np.array_equal(*found)


def test_floats_must_be_from_0_to_1(tmp_path):
    rows = np.float32([0.5, 200, np.nan, -1]).reshape(4, 1, 1)
    dataset = array_dataset(tmp_path, rows, ops.ColorJitter("x", brightness=0.1))
    with pytest.raises(sl.TransformError, match=r"record 1 .*floats from 0 to 1"):
        whole(dataset)
    assert whole(dataset, skip_errors=3)["id"].tolist() == [0]


@pytest.mark.parametrize("rows", [noise(1, 5, 5, 4), noise(1, 5, 5, 3, dtype="int64")])
def test_images_that_it_cannot_change(tmp_path, rows):
    with pytest.raises(sl.TransformError, match="needs 1 or 3 channels of uint8"):
        through(tmp_path, rows, ops.ColorJitter("x", hue=0.1))


@pytest.mark.parametrize(
    "arguments",
    [
        {"brightness": -0.1},
        {"contrast": (2, 1)},
        {"saturation": (-1, 1)},
        {"hue": 0.6},
        {"hue": "a"},
    ],
)
def test_wrong_arguments(arguments):
    with pytest.raises((ValueError, TypeError), match=next(iter(arguments))):
        ops.ColorJitter("x", **arguments)
