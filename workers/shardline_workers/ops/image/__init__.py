"""Ops for images: crops, resizing, flips and colour changes."""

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
