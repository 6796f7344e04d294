"""Computes the memory that a spec's shape and dtype require, however small the record is."""

import math

import numpy as np

from .base import FeatureSpec
from .fixed_varlen import Fixed, VarLen
from .image import Image
from .raw import Raw
from .tensor import Tensor


def declared_bytes(spec: FeatureSpec) -> int:
    """The bytes for one record or step. 0 if a size varies, or if the spec has no shape."""
    if not isinstance(spec, Fixed | VarLen | Raw | Image | Tensor):
        return 0
    shape = [size or 0 for size in spec.shape or ()]
    if isinstance(spec, VarLen):
        shape.append(0 if spec.pad is None else spec.length or 0)
    if isinstance(spec, Image):
        shape.append(spec.channels or 4)
    dtype = {"bytes": "O", "str": "O", "bfloat16": "float32"}.get(spec.dtype, spec.dtype)
    return math.prod(shape) * int(np.dtype(dtype).itemsize)
