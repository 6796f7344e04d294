"""Each op against Pillow or its formula, its random draws, and its arguments."""

from itertools import product

import numpy as np
import pytest
from PIL import Image

import shardline as sl
from shardline import ops
from shardline_loader.native import _core
from support import batches, plain
from support.framed import code_paths
from support.images import array_dataset, decoded, distance, encoded, noise, through, whole
from support.transforms import check_resume

either_code = code_paths()


def resized_by_pillow(image, size, kernel=Image.Resampling.BILINEAR):
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(image, -1, 0)]
    return np.dstack([plane.resize(size[::-1], kernel) for plane in planes])


def resized_by_formula(image, size):
    for axis, out in enumerate(size):
        side = image.shape[axis]
        at = (np.arange(out) + 0.5) * side / out - 0.5
        low, high = (
            np.take(image, f(at).astype(int), axis, mode="clip") for f in (np.floor, np.ceil)
        )
        image = low + (high - low.astype(float)) * (at % 1).reshape(-1, *[1] * (2 - axis))
    return image


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_resize(either_code, tmp_path, dtype, antialias):
    reference = resized_by_pillow if antialias else resized_by_formula
    shapes = [(1, 1, 3), (2, 37, 1), (41, 29, 3), (64, 200, 4), (9, 8, 5)]
    for shape, size in product(shapes, [(1, 1), (7, 50), (41, 29), (32, 11)]):
        (image,) = rows = noise(1, *shape, dtype=dtype)
        (found,) = through(tmp_path, rows, ops.Resize("x", size=size, antialias=antialias))
        assert found.dtype == dtype
        assert distance(found, reference(image, size)).max() < 1e-3 + (dtype == "uint8") / 2


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_bicubic_resize(either_code, tmp_path, dtype):
    shapes = [(1, 1, 3), (2, 2, 3), (2, 37, 1), (41, 29, 3), (9, 8, 5)]
    for shape, size in product(shapes, [(1, 1), (7, 50), (41, 29), (32, 11)]):
        (image,) = rows = noise(1, *shape, dtype=dtype)
        (found,) = through(tmp_path, rows, ops.Resize("x", size=size, interpolation="bicubic"))
        expected = resized_by_pillow(image, size, Image.Resampling.BICUBIC)
        if dtype != "float32":
            expected = expected.clip(0, np.iinfo(dtype).max)
        assert found.dtype == dtype
        assert distance(found, expected).max() < (1e-3 if dtype == "float32" else 0.53)


@pytest.mark.parametrize("interpolation", ["bicubic", "nearest"])
def test_only_bilinear_lets_the_jpeg_decoder_shrink(tmp_path, interpolation):
    files = [encoded(noise(200, 300, 3), "JPEG")] * 3
    op = ops.RandomResizedCrop("x", size=12, interpolation=interpolation)
    pixels = decoded(tmp_path, files, sl.Image(3, (200, 300)))
    assert np.array_equal(decoded(tmp_path, files, sl.Image(), op), through(tmp_path, pixels, op))


def test_nearest_takes_the_pixel_under_each_centre(tmp_path):
    rows = np.arange(15).reshape(1, 3, 5) + 2**60
    (found,) = through(tmp_path, rows, ops.Resize("x", size=(4, 2), interpolation="nearest"))
    assert (found - 2**60).tolist() == [[1, 3], [6, 8], [6, 8], [11, 13]]


@pytest.mark.parametrize(("axis", "number"), [("vertical", 1), ("horizontal", 2)])
@pytest.mark.parametrize("p", [0, 0.2, 1])
def test_a_flip_has_a_probability_and_an_axis(tmp_path, axis, number, p):
    rows = noise(500, 3, 4, 3)
    found = through(tmp_path, rows, ops.RandomFlip("x", p=p, axis=axis))
    flipped = (found == np.flip(rows, number)).all(axis=(1, 2, 3))
    assert np.array_equal(found[~flipped], rows[~flipped])
    assert abs(flipped.mean() - p) <= 0.3 * p * (1 - p)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize(("axis", "number"), [("vertical", 1), ("horizontal", 2)])
def test_a_fused_flip_mirrors_the_resized_image(tmp_path, interpolation, axis, number):
    rows, resize = (
        noise(3, 20, 30, 3),
        ops.RandomResizedCrop("x", size=12, interpolation=interpolation),
    )
    found = through(tmp_path, rows, resize, ops.RandomFlip("x", p=1, axis=axis))
    assert np.array_equal(found, np.flip(through(tmp_path, rows, resize), number))


@pytest.mark.parametrize(
    ("make", "arguments"),
    [
        (ops.RandomFlip, {"p": 1.5}),
        (ops.RandomFlip, {"axis": 1}),
        (ops.Resize, {"interpolation": "lanczos", "size": 4}),
        (ops.RandomResizedCrop, {"interpolation": None, "size": 4}),
    ],
)
def test_wrong_choices(make, arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} must be"):
        make("x", **arguments)


@pytest.mark.parametrize("channels", [1, 3])
def test_every_cpu_resizes_to_the_same_bytes(tmp_path, channels):
    rows = noise(2, 23, 45, channels)
    for width in [*range(8, 28), 100]:
        op, found = ops.RandomResizedCrop("x", size=(9, width), antialias=False), []
        for portable in (True, False):
            _core.use_portable_code(portable)
            found.append(plain(through(tmp_path, rows, op)))
        assert found[0] == found[1]


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(30, 64), (17, 32), (12, 25), (10, 19), (3, 8)])
def test_every_cpu_antialiases_to_the_same_bytes(size, interpolation):
    rows = noise(1, 23, 45, 3) // 128 * 255  # sharp edges, at which bicubic overshoots
    op, found = ops.Resize("x", size=size, interpolation=interpolation), []
    for portable in (True, False):
        _core.use_portable_code(portable)
        found.append(sl.Dataset.from_arrays({"x": rows}, transform=op).head(1)[0]["x"].tobytes())
    assert found[0] == found[1]


def test_resize_of_bytes_is_within_one_of_pillows(tmp_path):
    (image,) = rows = noise(1, 100, 70, 3)
    expected = np.array(Image.fromarray(image).resize((31, 45), Image.Resampling.BILINEAR))
    assert distance(through(tmp_path, rows, ops.Resize("x", size=(45, 31)))[0], expected).max() <= 1


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("uint16", 0.55), ("int32", 0.501), ("float16", 0.07), ("float64", 1e-3)],
)
def test_resize_keeps_other_dtypes(tmp_path, dtype, tolerance):
    rows = noise(1, 20, 30, 3, dtype=dtype)
    (found,) = through(tmp_path, rows, ops.Resize("x", size=(9, 41)))
    assert found.dtype == dtype
    assert distance(found, resized_by_pillow(rows[0], (9, 41))).max() < tolerance


@pytest.mark.parametrize(("shape", "expected"), [((30, 47), (8, 12)), ((47, 30), (12, 8))])
def test_one_number_is_the_shorter_side(tmp_path, shape, expected):
    rows = noise(2, *shape)
    found = through(tmp_path, rows, ops.Resize("x", size=8))
    assert plain(found) == plain(through(tmp_path, rows, ops.Resize("x", size=expected)))


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((2, 2), [[2, 3], [7, 8]]),
        ((1, 8), [[0, 6, 7, 8, 9, 10, 0, 0]]),
        ((6, 1), [[0], [3], [8], [13], [0], [0]]),
    ],
)
def test_center_crop_rounds_both_offsets_down(tmp_path, size, expected):
    rows = np.arange(1, 16).reshape(1, 3, 5)
    assert through(tmp_path, rows, ops.CenterCrop("x", size=size))[0].tolist() == expected


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("shape", [(3, 1, 3), (2, 2, 3), (5, 7, 3), (4, 9, 1), (2, 33, 4), (6, 5)])
def test_flip(tmp_path, shape, dtype):
    rows = noise(12, *shape, dtype=dtype)
    probes = through(tmp_path, np.tile(np.uint8([[0, 1]]), (12, 1, 1)), ops.RandomFlip("x"))
    flipped = probes[:, 0, 0] == 1
    assert 0 < flipped.sum() < 12
    expected = rows.copy()
    expected[flipped] = rows[flipped, :, ::-1]
    assert plain(through(tmp_path, rows, ops.RandomFlip("x"))) == plain(expected)


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("axes", [(2, 0, 1), (1, 2, 0), (1, 0, 2), (0, 1, 2)])
def test_transpose_and_reshape(either_code, tmp_path, axes, dtype):
    for shape in [(37, 5, 3), (3, 11, 13), (4, 1, 2)]:
        rows = noise(3, *shape, dtype=dtype)
        found = through(
            tmp_path, rows, ops.Transpose("x", axes=axes), ops.Reshape("x", shape=(-1, shape[0]))
        )
        expected = np.stack([row.transpose(axes).reshape(-1, shape[0]) for row in rows])
        assert plain(found) == plain(expected)


SHAPES = [(70,), (9, 7), (1, 2, 3), (17, 5, 1), (70, 67, 3), (6, 5, 4), (4, 4, 6), (2, 5, 6, 3)]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_value_ops_follow_their_formulas(either_code, tmp_path, dtype):
    stretch = ops.RandomContrast("x", lower=0.2, upper=1.8)
    factors = np.diff(through(tmp_path, np.tile(np.float32([0, 1]), (3, 1)), stretch))
    deltas = through(tmp_path, np.zeros(3, np.float32), ops.RandomBrightness("x", max_delta=63))
    for shape in SHAPES:
        rows = noise(3, *shape, dtype=dtype)
        x, each = rows.astype(float), (3, *[1] * len(shape))
        image = tuple(range(-min(3, len(shape)), 0))
        mean = x.mean(image[:2], keepdims=True)
        centre, spread = np.arange(shape[-1]) + 100, np.arange(shape[-1]) + 50
        for op, expected in [
            (ops.Normalize("x", mean=centre, std=spread), (x - centre) / spread),
            (ops.RandomBrightness("x", max_delta=63), x + deltas.reshape(each)),
            (stretch, (x - mean) * factors.reshape(each) + mean),
            (
                ops.Standardize("x"),
                (x - x.mean(image, keepdims=True)) / x.std(image, keepdims=True),
            ),
        ]:
            found = through(tmp_path, rows, op)
            assert found.dtype == np.float32
            assert distance(found, expected).max() < 1e-6 * np.abs(expected).max(), (op, shape)


def test_standardize_of_flat_images(either_code, tmp_path):
    rows = np.full((3, 150, 150, 3), 255, np.uint8)
    rows[1], rows[2, 0, 0, 0] = 201, 254
    found = through(tmp_path, rows, ops.Standardize("x"))
    assert not found[:2].any()
    assert distance(found[2], (rows[2] - rows[2].mean()) * rows[2].size ** 0.5).max() < 0.02


COUNT = 4000


def gap(one, other):
    """The Kolmogorov-Smirnov statistic. Chance exceeds 0.035 once in 10,000 tries at COUNT."""
    points = np.union1d(one, other)
    ours, theirs = (np.searchsorted(np.sort(s), points, "right") / len(s) for s in (one, other))
    return np.abs(ours - theirs).max()


def test_brightness_and_contrast_are_uniform_and_independent(tmp_path):
    rows = np.tile(np.uint8([0, 2]), (COUNT, 8))
    found = through(
        tmp_path,
        rows,
        ops.RandomBrightness("x", max_delta=5),
        ops.RandomContrast("x", lower=0.5, upper=2),
    )
    deltas, factors = found.mean(axis=1) - 1, (found[:, 1] - found[:, 0]) / 2
    assert gap(deltas, np.linspace(-5, 5, 10**5)) < 0.035
    assert gap(factors, np.linspace(0.5, 2, 10**5)) < 0.035
    assert abs(np.corrcoef(deltas, factors)[0, 1]) < 0.06
    assert abs(np.corrcoef(deltas[1:], deltas[:-1])[0, 1]) < 0.06


def test_every_crop_and_flip_is_as_likely(tmp_path):
    image = np.arange(1, 21, dtype=np.uint8).reshape(4, 5)
    transform = ops.RandomCrop("x", size=(3, 4), padding=1), ops.RandomFlip("x")
    found = through(tmp_path, np.tile(image, (COUNT, 1, 1)), *transform)
    crops = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1), (3, 4)).reshape(-1, 3, 4)
    counts = np.array(
        [(found == crop).all(axis=(1, 2)).sum() for crop in [*crops, *crops[..., ::-1]]]
    )
    assert len(counts) == 32 and counts.sum() == COUNT
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 61  # chi-squared at 0.999


def crop_by_the_book(rng, height, width):
    for _ in range(10):
        area, ratio = height * width * rng.uniform(0.08, 1), (4 / 3) ** rng.uniform(-1, 1)
        h, w = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
        if 0 < h <= height and 0 < w <= width:
            return rng.integers(height - h + 1), rng.integers(width - w + 1), h, w
    h, w = min(height, round(width * 4 / 3)), min(width, round(height * 4 / 3))
    return (height - h) // 2, (width - w) // 2, h, w


@pytest.mark.parametrize("size", [(20, 24), (8, 50), (50, 8)])
def test_random_resized_crops_have_the_usual_distribution(tmp_path, size):
    places = np.dstack(np.indices(size, np.uint8))
    # Enlarged, the corners of the result are the crop's own.
    found = through(
        tmp_path, np.tile(places, (COUNT, 1, 1, 1)), ops.RandomResizedCrop("x", size=24)
    )
    first, last = found[:, 0, 0].astype(int), found[:, -1, -1].astype(int)
    rng = np.random.default_rng(0)
    expected = np.array([crop_by_the_book(rng, *size) for _ in range(2 * COUNT)])
    for weights in [*np.eye(4), (0, 0, 1, 1), (0, 0, 1, -1), (1, 1, 0, 0)]:
        assert gap(np.hstack([first, last - first + 1]) @ weights, expected @ weights) < 0.04


def test_draws_differ_by_record_sibling_op_epoch_and_seed(tmp_path):
    twice = sl.FlatMap(lambda row: [{"a": row["x"], "b": row["x"]}] * 2)
    transform = (
        twice,
        ops.RandomBrightness("a", max_delta=1),
        ops.RandomBrightness("b", max_delta=1),
    )
    dataset, drawn = array_dataset(tmp_path, np.zeros(10), *transform), []
    for seed in (0, 1):
        with sl.Loader(dataset, 20, seed=seed, workers=0) as loader:
            drawn += [column for _ in range(2) for batch in loader for column in batch.values()]
    assert len(np.unique(drawn)) == 160


def test_draws_are_the_same_in_every_release(tmp_path):
    dataset = array_dataset(tmp_path, np.zeros(4), ops.RandomBrightness("x", max_delta=1))
    expected = [-0.02911557, 0.34361643, 0.56598127, -0.6392805]
    assert whole(dataset, seed=7)["x"].tolist() == pytest.approx(expected)


def test_draws_do_not_depend_on_workers_ranks_order_or_a_resume(tmp_path):
    transform = [
        ops.RandomResizedCrop("x", size=6),
        ops.RandomCrop("x", size=5, padding=1),
        ops.RandomFlip("x"),
        ops.RandomBrightness("x", max_delta=9),
        ops.RandomContrast("x", lower=0.5, upper=2),
    ]
    dataset = array_dataset(tmp_path, noise(40, 9, 8, 3), *transform)
    expected, shuffled = whole(dataset)["x"], check_resume(dataset, 7, 6, shuffle=16)
    assert plain(batches(dataset, 7, shuffle=16, workers=2)) == plain(shuffled)
    for batch in shuffled + batches(dataset, 3, rank=1, world_size=3):
        assert plain(batch["x"]) == plain(expected[batch["id"]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.RandomFlip(0.5), "RandomFlip takes one column's name first"),
        (lambda: ops.Scale(["x", "y"]), "Scale takes one column's name first"),
        (lambda: ops.Scale("x", multiply=(1, 2, 3)), "multiply must be one number"),
        (lambda: ops.Scale("x", add=np.nan), "add must be finite"),
        (lambda: ops.RandomBrightness("x", max_delta=None), "max_delta must be one number"),
        (lambda: ops.RandomContrast("x", lower=0, upper=np.inf), "upper must be finite"),
        (lambda: ops.Reshape("x", shape=(None, 3)), "each of shape must be a whole number"),
        (lambda: ops.Transpose("x", axes=(-1, 0, 1)), "each of axes must be at least 0"),
        (lambda: ops.Resize("x", size=0), "size must be at least 1"),
        (lambda: ops.Resize("x", size=0.5), "size must be a whole number"),
        (lambda: ops.Resize("x", size=(8, 8, 3)), r"\(height, width\) or one number"),
        (lambda: ops.Resize("x", size=8, antialias=None), "True or False"),
        (lambda: ops.RandomResizedCrop("x", size=8, antialias=0), "True or False"),
        (lambda: ops.CenterCrop("x", size=(8, -1)), "size must be at least 1"),
        (lambda: ops.RandomCrop("x", size=8, padding=-1), "padding must be at least 0"),
        (lambda: ops.RandomResizedCrop("x", size=8, scale=0.5), r"scale must be \(low, high\)"),
        (lambda: ops.RandomResizedCrop("x", size=8, ratio=(2, 1)), "0 < low <= high"),
        (lambda: ops.RandomFlip("x", boxes=["a", "b"]), "a list of four"),
        (lambda: ops.RandomFlip("x", boxes=set("abcd")), "a list of four"),
        (lambda: ops.RandomFlip("x", boxes=list("abab")), "a list of four"),
        (lambda: ops.Normalize("x", std=(1, 0, 1)), "std positive"),
        (lambda: ops.RandomBrightness("x", max_delta=-1), "at least 0"),
        (lambda: ops.RandomContrast("x", lower=2, upper=1), "lower <= upper"),
        (lambda: ops.Reshape("x", shape=(-1, -1)), "at most one -1"),
        (lambda: ops.Transpose("x", axes=(1, 2, 3)), "each of 0 to 2 once"),
    ],
)
def test_wrong_arguments(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(
    ("shape", "op", "message"),
    [
        ((784,), ops.RandomFlip("x"), "needs images.*ops.Reshape"),
        ((3, 32, 32), ops.CenterCrop("x", size=8), "channels first"),
        ((3, 32, 32), ops.RandomContrast("x", lower=1, upper=2), "channels first"),
        ((3, 32, 32), ops.Normalize("x", mean=(1, 2, 3)), "along the last axis"),
        (
            (5, 9),
            ops.RandomCrop("x", size=8, padding=1),
            r"record 0 .*larger than the image, \(5, 9\)",
        ),
        ((5, 9), ops.RandomFlip("x", boxes=""), "finds no column ''"),
        ((5, 9), ops.Reshape("x", shape=(-1, 2)), "does not fit"),
        ((5, 9), ops.Transpose("x", axes=(0, 2, 1)), "Omit the batch's axis"),
    ],
)
def test_an_op_that_does_not_suit_its_rows(tmp_path, shape, op, message):
    with pytest.raises(sl.TransformError, match=message):
        through(tmp_path, noise(2, *shape), op)
