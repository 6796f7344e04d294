"""Masks are protected where the user gave no Mask spec: inferred ones, arrays and saved ones."""

import numpy as np
import pytest

import shardline as sl
from shardline import ops
from support import batches, write_file
from support.images import encoded

MASK = np.tile(np.uint8([0, 200]), (12, 6))
IMAGE = np.stack([MASK] * 3, -1)


@pytest.fixture(params=["inferred", "arrays", "saved"])
def make(request, tmp_path):
    path = write_file(
        tmp_path / "a", [{"image": encoded(IMAGE, "PNG"), "mask": encoded(MASK, "PNG")}]
    )
    if request.param == "arrays":
        columns = {"image": IMAGE[None], "mask": MASK[None]}
        return lambda transform: sl.Dataset.from_arrays(columns, transform=transform)
    if request.param == "saved":
        sl.save(sl.Dataset(path), saved := tmp_path / "saved", workers=0)
        path = saved
    return lambda transform: sl.Dataset(path, transform=transform)


def test_a_random_op_can_not_leave_the_mask_behind(make):
    with pytest.raises(ValueError, match="away from the mask 'mask'"):
        batches(make(ops.RandomFlip("image")), 1)
    (batch,) = batches(make(ops.RandomFlip("image", p=1, masks="mask")), 1)
    assert (batch["mask"][0] == MASK[:, ::-1]).all()
    (batch,) = batches(make(ops.RandomFlip("image", p=1, masks=[])), 1)
    assert (batch["mask"][0] == MASK).all()


def test_a_resize_can_not_blend_an_array_s_classes():
    def resized(**arguments):
        op = ops.Resize("mask", size=(5, 5), **arguments)
        return set(sl.Dataset.from_arrays({"mask": MASK[None]}, transform=op)[0]["mask"].flat)

    with pytest.raises(ValueError, match="would blend the classes"):
        resized()
    assert resized(interpolation="nearest") == {0, 200} != resized(masks=[])
