"""Ops for images: crops, resizing, flips, colour changes and encoding.

`geometry.py` has the ops that pick a region of each image. `regions.py` produces that region's
pixels, and `boxes.py` and `masks.py` move bounding boxes and masks to match. `alignment.py` checks
that a dataset's ops agree about those. `photometric.py` and `colour_jitter.py` have the ops that
change pixel values. `encode.py` has Encode, which writes files with `file_formats.py`.
"""

from .alignment import check_alignment, with_masks_marked
from .colour_jitter import ColorJitter
from .encode import Encode, ImageFile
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
    "ColorJitter",
    "Encode",
    "GeometricOp",
    "ImageFile",
    "Normalize",
    "RandomBrightness",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "ResizeAndFlip",
    "Standardize",
    "check_alignment",
    "with_masks_marked",
]
