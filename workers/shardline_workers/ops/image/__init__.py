"""Ops for images: crops, resizing, flips and colour changes.

`geometry.py` has the ops that pick a region of each image. `regions.py` produces that region's
pixels, and `boxes.py` moves bounding boxes to match. `photometric.py` has the ops that change pixel
values.
"""

from .geometry import (
    CenterCrop,
    GeometricOp,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
    ResizeAndFlip,
)
from .photometric import Normalize, RandomBrightness, RandomContrast, Standardize

__all__ = [
    "CenterCrop",
    "GeometricOp",
    "Normalize",
    "RandomBrightness",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "ResizeAndFlip",
    "Standardize",
]
