"""examples/segmentation.py."""

import re

import segmentation
from support import batches
from support.examples import run


def test_it_learns_the_shapes(tmp_path):
    output = run("segmentation", tmp_path / "shapes", "--images=160", "--epochs=3", "--workers=0")
    assert float(re.findall(r"mean IoU ([\d.]+)%", output)[-1]) > 85


def test_the_training_masks_have_only_the_classes_and_the_padding(tmp_path):
    segmentation.write_shapes(tmp_path / "train", 16, seed=0)
    (batch,) = batches(segmentation.shapes(tmp_path / "train", augment=True), 16)
    assert set(batch["mask"].flat) == {0, 1, 2, segmentation.IGNORED}
