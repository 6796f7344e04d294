"""Writes the robotics benchmark's episodes as TFRecord shards, in the layout of RLDS."""

from itertools import islice
from pathlib import Path

import numpy as np

import shardline as sl
from benchmarks import records
from benchmarks.episodes import DIMENSIONS, FRAME_SIDE, KEYS, STEPS
from benchmarks.errors import BenchmarkError

SHARDS = 16
# Frames are drawn from this many, since encoding each one would take longer than the benchmark.
_DISTINCT_FRAMES = 300


def paths_in(folder: Path) -> list[Path]:
    return [folder / f"episodes-{number:05}-of-{SHARDS:05}" for number in range(SHARDS)]


def write_episodes(folder: Path, count: int) -> None:
    if not records.PHOTOS.exists():
        raise BenchmarkError(
            f"The frames are made from {records.PHOTOS}, which is missing. "
            "Install Debian's package: sudo apt-get install mate-backgrounds"
        )
    pool = list(islice(records.frames(FRAME_SIDE), min(count, _DISTINCT_FRAMES)))
    rng = np.random.default_rng(0)
    with sl.Writer(folder / "episodes", SHARDS) as writer:
        for number in range(count):
            action, state = vectors = rng.normal(size=(2, STEPS, DIMENSIONS)).astype(np.float32)
            vectors[..., 0] = np.arange(STEPS)
            episode = {
                "image": [pool[drawn] for drawn in rng.integers(len(pool), size=STEPS)],
                "state": state.ravel(),
                "action": action.ravel(),
                "instruction": [f"put block {number} in the bowl on the left"] * STEPS,
                "episode": number,
            }
            writer.write({KEYS[name]: value for name, value in episode.items()})


def mean_frame_bytes(path: Path) -> float:
    """The mean encoded size of the frames in a shard."""
    dataset = sl.Dataset(path, {"image": sl.Steps(sl.Fixed("bytes"), key=KEYS["image"])})
    return float(np.mean([len(frame) for episode in dataset for frame in episode["image"]]))
