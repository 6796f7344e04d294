"""Built-in transforms. Each takes a column's name, then keywords."""

from shardline_workers.ops.geometry import (
    CenterCrop,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)
from shardline_workers.ops.photometric import (
    Normalize,
    RandomBrightness,
    RandomContrast,
    Standardize,
)
from shardline_workers.ops.shapes import Reshape, Transpose
from shardline_workers.ops.values import Cast, Scale

__all__ = [
    "Cast",
    "CenterCrop",
    "Normalize",
    "RandomBrightness",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Reshape",
    "Resize",
    "Scale",
    "Standardize",
    "Transpose",
]
