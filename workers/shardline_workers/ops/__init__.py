"""The built-in transforms, which users get from `shardline.ops`.

An op changes one column for a whole chunk of rows at once. `values.py` has the arithmetic ops and
Cast, `shapes.py` has Reshape and Transpose, `clips.py` picks frames, and `image/` has the ops for
images. Hash (`hashing.py`) and Stack (`stack.py`) take several columns.

To add an op, write a frozen dataclass on one of these bases:

- `ValueOp` (`values.py`): write `_change`, from values to values.
- `GeometricOp` (`image/geometry.py`): write `_regions`, which picks a region of each image.
- `ColumnOp` (`base.py`): write `_apply`, from chunk to chunk.
- `ManyColumnsOp` (`base.py`): the same, for a list of columns.

For random numbers, set `_draws` and use the `draws` argument, or call `chunk.draws`. Export the op
here and from `shardline/ops.py`. docs/extending.md has an example.
"""

from .base import ColumnOp, ManyColumnsOp
from .clips import CenterClip, Clip, RandomClip, steps_of
from .hashing import Hash
from .image import (
    CenterCrop,
    ColorJitter,
    Encode,
    GeometricOp,
    ImageFile,
    Normalize,
    RandomBrightness,
    RandomContrast,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
    ResizeAndFlip,
    Standardize,
    check_alignment,
    with_masks_marked,
)
from .shapes import Reshape, Transpose
from .stack import Stack
from .values import Cast, Scale, cast, require_pad, widened

__all__ = [
    "Cast",
    "CenterClip",
    "CenterCrop",
    "Clip",
    "ColorJitter",
    "ColumnOp",
    "Encode",
    "GeometricOp",
    "Hash",
    "ImageFile",
    "ManyColumnsOp",
    "Normalize",
    "RandomBrightness",
    "RandomClip",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Reshape",
    "Resize",
    "ResizeAndFlip",
    "Scale",
    "Stack",
    "Standardize",
    "Transpose",
    "cast",
    "check_alignment",
    "require_pad",
    "steps_of",
    "widened",
    "with_masks_marked",
]
