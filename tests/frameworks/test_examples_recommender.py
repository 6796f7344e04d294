"""examples/recommender.py."""

import re

import torch

import recommender
import shardline as sl
from support import batches
from support.examples import run


def test_it_learns_the_clicks(tmp_path):
    output = run("recommender", tmp_path / "clicks", "--records=4000", "--epochs=3", "--workers=0")
    assert float(re.findall(r"accuracy ([\d.]+)%", output)[-1]) > 82


def test_each_bag_sums_its_own_rows_tags(tmp_path):
    recommender.write_clicks(tmp_path / "train", 20, seed=0)
    (batch,) = batches(recommender.clicks(tmp_path / "train"), 20, collate=sl.to_torch)
    bag, tags = recommender.ClickModel().tags, batch["tags"]
    assert set(tags.lengths.tolist()) == {0, 1, 2, 3}
    expected = torch.stack([bag.weight[row].sum(0) for row in tags])
    assert torch.allclose(bag(tags.values, tags.offsets), expected)
