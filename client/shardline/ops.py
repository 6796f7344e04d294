"""Built-in transforms, for a Dataset's `transform=`. Each takes a column's name first.

They run in the workers, and are faster than Python functions that are called on each row.

- Values: `Cast`, `Scale`, `Normalize`, `Standardize`.
- Shapes: `Reshape`, `Transpose`.
- Tables, with a list of names: `Hash`, `Stack`.
- Image sizes: `Resize`, `CenterCrop`, `RandomCrop`, `RandomResizedCrop`.
- Other augmentation: `RandomFlip`, `ColorJitter`, `RandomBrightness`, `RandomContrast`.
- Image files, for `sl.save`: `Encode`.

Example:
    >>> import numpy as np
    >>> import shardline as sl
    >>> from shardline import ops
    >>> images = {"image": np.zeros((2, 8, 8, 3), np.uint8)}
    >>> dataset = sl.Dataset.from_arrays(images, transform=ops.CenterCrop("image", size=4))
    >>> dataset.head(1)[0]["image"].shape
    (4, 4, 3)
"""

from shardline_workers.ops import (
    Cast,
    CenterClip,
    CenterCrop,
    ColorJitter,
    Encode,
    Hash,
    Normalize,
    RandomBrightness,
    RandomClip,
    RandomContrast,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Reshape,
    Resize,
    Scale,
    Stack,
    Standardize,
    Transpose,
)
from shardline_workers.pipeline import publish as _publish

__all__ = [
    "Cast",
    "CenterClip",
    "CenterCrop",
    "ColorJitter",
    "Encode",
    "Hash",
    "Normalize",
    "RandomBrightness",
    "RandomClip",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Reshape",
    "Resize",
    "Scale",
    "Stack",
    "Standardize",
    "Transpose",
]

_publish(__name__)
