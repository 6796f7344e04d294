"""Transforms. Each is an Op: a chunk in, a chunk out."""

from .base import ColumnOp
from .image import (
    CenterCrop,
    GeometricOp,
    Normalize,
    RandomBrightness,
    RandomContrast,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
    ResizeAndFlip,
    Standardize,
)
from .shapes import Reshape, Transpose
from .values import Cast, Scale, cast, require_pad, widened

__all__ = [
    "Cast",
    "CenterCrop",
    "ColumnOp",
    "GeometricOp",
    "Normalize",
    "RandomBrightness",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Reshape",
    "Resize",
    "ResizeAndFlip",
    "Scale",
    "Standardize",
    "Transpose",
    "cast",
    "require_pad",
    "widened",
]
