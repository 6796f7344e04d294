"""The steps that are the same in the workers of every peer that runs in PyTorch's DataLoader."""

import io
import random
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from benchmarks.workloads import CROP_SIZE

SHARED_FROM_BYTES = 2**20

Batch = dict[str, NDArray[Any]]


def random_crop(file: bytes) -> NDArray[np.uint8]:
    picture = Image.open(io.BytesIO(file))
    area = random.uniform(0.08, 1) * picture.width * picture.height
    aspect = random.uniform(3 / 4, 4 / 3)
    across = min(int((area * aspect) ** 0.5), picture.width)
    down = min(int((area / aspect) ** 0.5), picture.height)
    left, top = random.randint(0, picture.width - across), random.randint(0, picture.height - down)
    # Pillow has no bilinear resize without antialiasing.
    crop = picture.resize(
        CROP_SIZE, Image.Resampling.BILINEAR, (left, top, left + across, top + down)
    )
    if random.getrandbits(1):
        crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(crop)


def for_trainer(batch: Batch, pinned: bool = False) -> dict[str, Any]:
    """Tensors reach the trainer in shared memory, which repays its set-up only for large ones.

    DataLoader pins only tensors, so with `pinned` the small columns become tensors too.
    """
    return {
        key: torch.from_numpy(column) if pinned or column.nbytes > SHARED_FROM_BYTES else column
        for key, column in batch.items()
    }
