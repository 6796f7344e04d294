"""The ops against TensorFlow's own. It runs in the Python that TENSORFLOW_PYTHON names."""

import numpy as np
import pytest
from launching import needs_tensorflow, run_tensorflow
from PIL import Image

import shardline as sl
from shardline import ops
from support.images import decoded, distance, encoded, noise, photograph, through

pytestmark = needs_tensorflow

EVALUATE = """
import sys
import numpy as np
import tensorflow as tf

names = dict(np.load(sys.argv[1])) | {"tf": tf}
np.savez(sys.argv[2], *(np.asarray(eval(code, names)) for code in sys.argv[3:]))
"""

X = noise(2, 37, 52, 3)
PHOTO = Image.fromarray(photograph(90, 120))
FILES = {
    "jpeg": encoded(PHOTO, "JPEG"),
    "grey": encoded(PHOTO.convert("L"), "JPEG"),
    "progressive": encoded(PHOTO, "JPEG", progressive=True),
    "cmyk": encoded(PHOTO.convert("CMYK"), "JPEG"),
    "png": encoded(noise(9, 8, 4)),
    "palette": encoded(PHOTO.quantize(16)),
}
DELTA = 63
FLOATS = ops.Cast("x", dtype="float32")

# TensorFlow's expression, in which x is float32: our ops on the bytes, and the tolerance.
CASES = {
    **{
        f"tf.image.resize(x, {size}, antialias={antialias})": (
            [FLOATS, ops.Resize("x", size=size, antialias=antialias)],
            0.002,
        )
        for size in [(16, 16), (80, 61), (5, 100), (1, 1)]
        for antialias in (True, False)
    },
    "tf.image.resize(x, (20, 21))": ([ops.Resize("x", size=(20, 21), antialias=False)], 0.502),
    **{
        f"tf.image.resize_with_crop_or_pad(x, *{size})": ([ops.CenterCrop("x", size=size)], 0)
        for size in [(24, 24), (40, 25), (30, 59)]
    },
    "tf.image.per_image_standardization(x)": ([ops.Standardize("x")], 1e-5),
    "tf.image.per_image_standardization(x * 1e-5)": (
        [ops.Scale("x", multiply=1e-5), ops.Standardize("x")],
        1e-6,
    ),
    "tf.image.adjust_contrast(x, 1.7)": ([ops.RandomContrast("x", lower=1.7, upper=1.7)], 0.001),
    "tf.image.convert_image_dtype(x.astype('uint8'), tf.float32)": (
        [ops.Scale("x", multiply=1 / 255)],
        0,
    ),
    "tf.cast(x * 0.7, tf.uint8)": ([ops.Scale("x", multiply=0.7), ops.Cast("x", dtype="uint8")], 0),
    "(tf.constant(x) - [9, 99, 199]) / [50, 60, 70]": (
        [ops.Normalize("x", mean=(9, 99, 199), std=(50, 60, 70))],
        1e-6,
    ),
    "tf.reshape(tf.transpose(x, (0, 3, 1, 2)), (2, 3, -1))": (
        [ops.Transpose("x", axes=(2, 0, 1)), ops.Reshape("x", shape=(3, -1))],
        0,
    ),
}
DECODE = "tf.io.decode_jpeg({}.tobytes(), 3, dct_method='INTEGER_ACCURATE')"
DEFAULT_DECODE = "tf.io.decode_jpeg(jpeg.tobytes(), 3)"
FLIP = "tf.image.flip_left_right(x)"
BRIGHTEN = "[tf.image.adjust_brightness(image, delta) for image, delta in zip(x, deltas)]"


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensorflow")
    deltas = through(folder, np.zeros(len(X)), ops.RandomBrightness("x", max_delta=DELTA))
    files = {name: np.frombuffer(data, np.uint8) for name, data in FILES.items()}
    np.savez(folder / "in.npz", x=X.astype(np.float32), deltas=deltas, **files)
    codes = [*CASES, *map(DECODE.format, FILES), DEFAULT_DECODE, FLIP, BRIGHTEN]
    run_tensorflow("-c", EVALUATE, folder / "in.npz", folder / "out.npz", *codes)
    with np.load(folder / "out.npz") as results:
        return {code: results[f"arr_{number}"] for number, code in enumerate(codes)}


@pytest.mark.parametrize("code", CASES)
def test_ops(tmp_path, theirs, code):
    transform, tolerance = CASES[code]
    assert distance(through(tmp_path, X, *transform), theirs[code]).max() <= tolerance


def test_brightness(tmp_path, theirs):
    found = through(tmp_path, X, ops.RandomBrightness("x", max_delta=DELTA))
    assert not distance(found, theirs[BRIGHTEN]).any()


def test_flip(tmp_path, theirs):
    found = through(tmp_path, X[[0] * 20], ops.RandomFlip("x"))
    expected = np.stack([X[0], theirs[FLIP][0]])
    assert not distance(np.unique(found, axis=0), np.unique(expected, axis=0)).any()


@pytest.mark.parametrize("name", FILES)
def test_decoding_equals_the_accurate_method(tmp_path, theirs, name):
    (found,) = decoded(tmp_path, [FILES[name]], sl.Image())
    assert distance(found, theirs[DECODE.format(name)]).max() <= (name == "cmyk")


def test_decoding_is_close_to_the_default_method(tmp_path, theirs):
    error = distance(decoded(tmp_path, [FILES["jpeg"]], sl.Image())[0], theirs[DEFAULT_DECODE])
    assert error.mean() < 1.5 and error.max() <= 8
