"""Built-in transforms. Each takes a column's name, then keywords."""

from shardline_workers.ops import (
    Cast,
    CenterCrop,
    Normalize,
    RandomBrightness,
    RandomContrast,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Reshape,
    Resize,
    Scale,
    Standardize,
    Transpose,
)
from shardline_workers.pipeline import publish as _publish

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

_publish(__name__)
