"""The robotics benchmark's job: what an episode stores, and what a batch of windows must hold."""

import numpy as np

from benchmarks.batches import Batch, require_layout
from benchmarks.workloads import CROP_SIZE, Column

STEPS = 100  # of each episode
FRAME_SIDE = 256
DIMENSIONS = 7  # of an action, and of a state

# By column, as RLDS names them.
KEYS = {
    "image": "steps/observation/image",
    "state": "steps/observation/state",
    "action": "steps/action",
    "instruction": "steps/language_instruction",
    "episode": "episode_metadata/episode_id",
}

HISTORY, ACTION_CHUNK = (-1, 0), (0, 1, 2, 3)
OFFSETS = {"image": HISTORY, "state": HISTORY, "action": ACTION_CHUNK}
CROP_SCALE, CROP_RATIO = (0.8, 1.0), (0.9, 1.1)

_COLUMNS: dict[str, Column] = {
    "image": ("uint8", (len(HISTORY), *CROP_SIZE, 3)),
    "state": ("float32", (len(HISTORY), DIMENSIONS)),
    "action": ("float32", (len(ACTION_CHUNK), DIMENSIONS)),
    "instruction": ("object", ()),
    "episode": ("int64", ()),
    **{f"{name}/valid": ("bool", (len(offsets),)) for name, offsets in OFFSETS.items()},
}


def require_windows(batch: Batch, batch_size: int) -> None:
    """Raises unless both loaders do the same work. Actions and states begin with their step."""
    require_layout(_COLUMNS, batch_size, batch)
    steps = np.asarray(batch["action"])[:, :1, 0]
    for name, offsets in OFFSETS.items():
        wanted = steps + offsets
        clamped = wanted.clip(0, STEPS - 1)
        if not np.array_equal(batch[f"{name}/valid"], clamped == wanted):
            raise ValueError(f"'{name}/valid' does not mark the steps within the episode.")
        if name != "image" and not np.array_equal(np.asarray(batch[name])[..., 0], clamped):
            raise ValueError(f"{name!r} does not have the steps at {offsets}.")
    # An episode's first row has one frame twice.
    firsts = np.asarray(batch["image"])[steps[:, 0] == 0]
    if not np.array_equal(firsts[:, 0], firsts[:, 1]):
        raise ValueError("The frames of a row are not cropped alike.")
