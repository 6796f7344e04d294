"""Sets that sl.save wrote in each format version keep their columns. Never record one again."""

from pathlib import Path

import numpy as np

import shardline as sl
from support import batches, plain
from support.commands import run_json

VERSION_1 = Path(__file__).parent / "saved-v1" / "train"
IMAGES_OF_VERSION_1 = Path(__file__).parent / "saved-v1-images" / "train"


def images(*shapes):
    return np.fromiter((np.full(shape, 200, np.uint8) for shape in shapes), object)


def test_version_1():
    expected = {
        "label": np.int8([-1, 2]),
        "double": np.float64([[0.1], [0.2]]),
        "tokens": sl.Ragged(np.uint16([7, 50_000]), np.array([0, 0, 2])),
        "words": np.array([[b"a", b"\xff"], [b"b", b"c"]], object),
        "scores": np.float16([[0.5, -np.inf], [1, 2]]),
        "text": np.array(["é", ""], object),
        "image": images((1, 2, 3), (2, 1, 3)),
        "frames": sl.Ragged(images((1, 1, 3)), np.array([0, 1, 1])),
    }
    (batch,) = batches(sl.Dataset(VERSION_1), 2)
    assert list(plain(batch).items()) == list(plain(expected).items())
    assert not any(shard["built"] for shard in run_json("index", VERSION_1)[0]["shards"])


def test_encoded_images_of_version_1():
    expected = {
        "photo": images((1, 2, 3), (2, 1, 3)),
        "depth": np.full((2, 1, 2, 1), 1_000, np.uint16),
        "mask": np.full((2, 1, 2), 300, np.int32),
        "frames": sl.Ragged(np.full((2, 1, 1, 4), 200, np.uint8), np.array([0, 1, 2])),
    }
    (batch,) = batches(sl.Dataset(IMAGES_OF_VERSION_1), 2)
    assert list(plain(batch).items()) == list(plain(expected).items())
