"""The image ops against torchvision, and the example that uses it."""

import re
from itertools import permutations, product

import numpy as np
import pytest
import torch

import shardline as sl
from shardline import ops
from support import batches, plain
from support.examples import run, write_class_folders
from support.images import distance, noise, photograph, whole

v2 = pytest.importorskip("torchvision.transforms.v2", reason="`make test-torchvision` runs these")
F, MODES = v2.functional, v2.InterpolationMode

SHAPES = [(1, 1, 3), (2, 3, 3), (3, 37, 1), (41, 29, 3), (64, 100, 4)]
SIZES = [(1, 1), (7, 50), (41, 29), (32, 11), (90, 130)]
CHANGES = {
    "brightness": F.adjust_brightness,
    "contrast": F.adjust_contrast,
    "saturation": F.adjust_saturation,
    "hue": F.adjust_hue,
}


def ours(rows, *transform):
    return whole(sl.Dataset.from_arrays({"x": rows}, transform=transform))["x"]


def theirs(function, image, *arguments, **more):
    tensor = torch.from_numpy(np.moveaxis(image, -1, -3).copy())
    return np.moveaxis(function(tensor, *arguments, **more).numpy(), -3, -1)


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_smooth_resizing(interpolation, dtype, antialias):
    for shape, size in product(SHAPES, SIZES):
        (image,) = rows = noise(1, *shape, dtype=dtype)
        op = ops.Resize("x", size=size, interpolation=interpolation, antialias=antialias)
        mode = MODES(interpolation)
        expected = theirs(F.resize, image.astype("float32"), size, mode, antialias=antialias)
        expected = expected.clip(0, 255) if dtype == "uint8" else expected
        assert distance(ours(rows, op)[0], expected).max() < 0.01 + (dtype == "uint8") / 2


def test_nearest_resizing():
    for shape, size in product(SHAPES, SIZES):
        (image,) = rows = noise(1, *shape)
        (found,) = ours(rows, ops.Resize("x", size=size, interpolation="nearest"))
        # Where a centre lies exactly between two pixels, torch's choice depends on rounding.
        clear = [np.arange(1, 2 * n, 2) * shape[a] % (2 * n) > 0 for a, n in enumerate(size)]
        expected = theirs(F.resize, image, size, MODES.NEAREST_EXACT)
        assert np.array_equal(found[np.ix_(*clear)], expected[np.ix_(*clear)])


def test_a_random_bicubic_crop_and_its_mask():
    image, places = noise(40, 50, 3, dtype="float32"), np.dstack(np.mgrid[:40, :50])
    op = ops.RandomResizedCrop("x", size=64, interpolation="bicubic", masks="m")
    batch = whole(sl.Dataset.from_arrays({"x": [image] * 8, "m": [places] * 8}, transform=op))
    for found, mask in zip(batch["x"], batch["m"], strict=True):
        box = *mask[0, 0].tolist(), *(mask[-1, -1] - mask[0, 0] + 1).tolist(), (64, 64)
        assert distance(found, theirs(F.resized_crop, image, *box, MODES.BICUBIC)).max() < 0.01
        assert np.array_equal(mask, theirs(F.resized_crop, places, *box, MODES.NEAREST_EXACT))


@pytest.mark.parametrize(
    ("axis", "flip"), [("horizontal", v2.RandomHorizontalFlip), ("vertical", v2.RandomVerticalFlip)]
)
@pytest.mark.parametrize("p", [0, 1])
def test_flips(axis, flip, p):
    clips = noise(3, 2, 5, 7, 3)
    assert np.array_equal(ours(clips, ops.RandomFlip("x", p=p, axis=axis)), theirs(flip(p), clips))


@pytest.mark.parametrize("channels", [1, 3])
def test_colour_jitter_makes_torchvisions_changes_in_some_order(channels):
    clip = (np.stack([noise(16, 16, 3), photograph(16, 16)]) / np.float32(255))[..., :channels]
    amounts = {"brightness": 1.4, "contrast": 0.6, "saturation": 1.7, "hue": -0.2}
    expected = []
    for order in permutations(amounts):
        expected.append(clip)
        for name in order:
            expected[-1] = theirs(CHANGES[name], expected[-1], amounts[name])
    op = ops.ColorJitter("x", **{name: (amount, amount) for name, amount in amounts.items()})
    found = ours(np.stack([clip] * 200), op)
    close = np.array([[distance(row, each).max() < 1e-5 for each in expected] for row in found])
    assert close.any(axis=1).all() and close.any(axis=0).all()


@pytest.mark.parametrize("name", CHANGES)
def test_each_change_of_bytes(name):
    rows, amount = noise(1, 16, 16, 3), 0.3 if name == "hue" else 1.3
    found = ours(rows, ops.ColorJitter("x", **{name: (amount, amount)}))
    assert distance(found, theirs(CHANGES[name], rows, amount)).max() <= 1


@pytest.mark.parametrize(("name", "given"), [*product(CHANGES, [0.3]), ("brightness", 1.5)])
def test_one_number_gives_torchvisions_range(name, given):
    bounds, rows = getattr(v2.ColorJitter(**{name: given}), name), noise(9, 4, 4, 3)
    found, expected = (ours(rows, ops.ColorJitter("x", **{name: x})) for x in (given, bounds))
    assert np.array_equal(found, expected) and not np.array_equal(found, rows)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_class_folders(tmp_path_factory.mktemp("photos"), ["red", "blue"], 24)


def test_the_example_learns(photos):
    output = run("torchvision_mixup", photos, "--size=16", "--batch-size=8", "--workers=0")
    losses = [float(loss) for loss in re.findall(r"training loss ([\d.]+)", output)]
    assert losses[-1] < 0.55  # guessing gives 0.69


def test_the_example_mixes_and_gives_the_same_batches_on_a_worker(photos):
    from torchvision_mixup import augmented, mixup

    here, there = (
        batches(augmented(photos, 16), 8, shuffle=True, batch_transform=mixup(2), workers=workers)
        for workers in (0, 1)
    )
    assert plain(here) == plain(there)
    targets = np.concatenate([batch["target"] for batch in here])
    assert np.allclose(targets.sum(axis=1), 1) and (targets.min(axis=1) > 0.05).any()
