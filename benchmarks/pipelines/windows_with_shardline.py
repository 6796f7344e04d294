"""The robotics benchmark's loader in Shardline."""

from importlib import metadata

import shardline as sl
from benchmarks.episodes import CROP_RATIO, CROP_SCALE, DIMENSIONS, FRAME_SIDE, KEYS, OFFSETS
from benchmarks.workloads import CROP_SIZE
from shardline import ops

VERSION = metadata.version("shardline")


def open_batches(
    paths: list[str], batch_size: int, shuffle: int, workers: int, index_cache: str
) -> sl.Loader:
    vector = sl.Fixed("float32", (DIMENSIONS,))
    features = {
        "image": sl.Steps(sl.Image(shape=(FRAME_SIDE, FRAME_SIDE)), key=KEYS["image"]),
        "state": sl.Steps(vector, key=KEYS["state"]),
        "action": sl.Steps(vector, key=KEYS["action"]),
        "instruction": sl.Steps(sl.Fixed("bytes"), key=KEYS["instruction"]),
        "episode": sl.Fixed("int64", key=KEYS["episode"]),
    }
    crop = ops.RandomResizedCrop(
        "image", size=CROP_SIZE, scale=CROP_SCALE, ratio=CROP_RATIO, antialias=False
    )
    return sl.Loader(
        sl.Dataset(paths, features, transform=[sl.Windows(OFFSETS), crop]),
        batch_size,
        shuffle=shuffle,
        repeat=True,
        workers=workers,
        rank=0,
        world_size=1,
        options=sl.Options(index_cache=index_cache, progress=False),
    )
