"""Ops that change pixel values with one multiply-add per image and channel.

On uint8 images, consecutive ones fold into a single multiply-add (see `ops/values.py`).
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardline_loader.checks import finite_number
from shardline_loader.data import Array, Scaled, contiguous_rows
from shardline_loader.errors import TransformError
from shardline_loader.native import _core
from shardline_workers.chunk import Chunk

from ..values import ValueOp, channels_last, multiply_add, widened
from .regions import image_axes


def _uniform(low: float, high: float, draws: Array, values: Array | Scaled) -> Array:
    """One uniform number per row, shaped to broadcast against the values."""
    return (low + draws * (high - low)).reshape(-1, *[1] * (len(values.shape) - 1))


def _moments(values: Array | Scaled) -> tuple[Array, Array, Array | None]:
    """The mean and variance of each image's channels, and any `sums` for a Scaled of its bytes.

    A row of under three axes is one channel.
    """
    count, *shape = values.shape
    channels = shape[-1] if len(shape) >= 3 else 1
    if isinstance(values, np.ndarray) and values.dtype == np.uint8 and shape:
        values = Scaled.of(values)
    if (
        isinstance(values, Scaled)
        and len(shape) <= 3
        and channels <= Scaled.MAX_CHANNELS
        and channels_last(values)
        and values.factor.shape[-1] in (1, channels)
    ):
        pixels, sums = math.prod(shape) // channels, values.sums
        if sums is None:
            sums = np.empty((count, 2, channels))
            _core.sum_channels(contiguous_rows(values.values), count, pixels, channels, sums)
        per_row = (count, *[1] * (len(shape) - 1), channels)
        mean, square = sums.swapaxes(0, 1).reshape(2, *per_row) / pixels
        factor = values.factor.astype(np.float64)
        return mean * factor + values.term, np.maximum(square - mean**2, 0) * factor**2, sums
    wide = widened(values)
    axes = (-3, -2) if len(shape) >= 3 else tuple(range(1, wide.ndim))
    mean = wide.mean(axes, np.float64, keepdims=True)
    return mean, wide.var(axes, np.float64, keepdims=True), None


def _recentred(values: Array | Scaled, centre: Array, factor: Array, onto: Any) -> Array | Scaled:
    """(values - centre) * factor + onto. Floats are centred first, which keeps their precision."""
    if isinstance(values, Scaled) or values.dtype == np.uint8:
        factor = np.asarray(factor, np.float32)  # as it will be used, so that the centre cancels
        return multiply_add(values, factor, onto - centre * factor)
    return multiply_add(values - centre.astype(np.result_type(values, np.float32)), factor, onto)


@dataclass(frozen=True, repr=False, kw_only=True)
class Normalize(ValueOp):
    """Computes `(value - mean) / std`, as float32.

    Args:
        name: The column to change.
        mean, std: Each is one number, or one for each entry of the last axis, such as a channel.
            They are in the values' own units, so 0 to 255 for uint8 images.

    Example:
        >>> op = ops.Normalize("x", mean=(10, 20), std=2)
        >>> sl.Dataset.from_arrays({"x": [[12, 16]]}, transform=op).head(1)[0]["x"].tolist()
        [1.0, -2.0]
    """

    mean: Any = 0.0
    std: Any = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        mean, std = np.asarray(self.mean, float), np.asarray(self.std, float)
        if not (np.isfinite(mean).all() and np.isfinite(std).all() and (std > 0).all()):
            raise ValueError(
                f"mean must be finite and std positive, not {self.mean!r} and {self.std!r}"
            )
        self._set(mean=mean.tolist(), std=std.tolist())

    def _change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        shape, mean, std = values.shape[1:], np.array(self.mean), np.array(self.std)
        for given in (mean.shape, std.shape):
            if len(given) > len(shape) or any(
                a not in (1, b) for a, b in zip(given[::-1], shape[::-1], strict=False)
            ):
                raise TransformError(
                    f"{self!r} does not fit rows of the shape {shape}. Its numbers go along the "
                    "last axis, so put it before any ops.Transpose that moves the channels."
                )
        return _recentred(values, mean, 1 / std, 0)


@dataclass(frozen=True, repr=False, kw_only=True)
class RandomBrightness(ValueOp):
    """Adds one random number to all the values of each row. The result is float32, unclipped.

    Args:
        name: The column to change.
        max_delta: The number is uniform from `-max_delta` to `max_delta`, in the values' own units.

    Example:
        >>> images = {"image": np.full((1, 4, 4, 3), 100, "uint8")}
        >>> op = ops.RandomBrightness("image", max_delta=20)
        >>> image = sl.Dataset.from_arrays(images, transform=op).head(1)[0]["image"]
        >>> bool(80 <= image.min() == image.max() <= 120)
        True
    """

    max_delta: float

    _draws = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(max_delta=finite_number("max_delta", self.max_delta))
        if self.max_delta < 0:
            raise ValueError(f"max_delta must be at least 0, not {self.max_delta!r}")

    def _change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        return multiply_add(values, 1, _uniform(-self.max_delta, self.max_delta, draws, values))


@dataclass(frozen=True, repr=False, kw_only=True)
class RandomContrast(ValueOp):
    """Scales each channel around its mean, by one random factor for each row.

    The result is `(value - mean) * factor + mean` as float32, unclipped.

    Args:
        name: The column of images, with channels last.
        lower, upper: The bounds of the factor, which is drawn uniformly.

    Example:
        >>> images = {"image": [[[10, 30], [10, 30]]]}
        >>> op = ops.RandomContrast("image", lower=2, upper=2)
        >>> sl.Dataset.from_arrays(images, transform=op).head(1)[0]["image"].tolist()
        [[0.0, 40.0], [0.0, 40.0]]
    """

    lower: float
    upper: float

    _draws = 1
    _whole_rows = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(lower=finite_number("lower", self.lower))
        self._set(upper=finite_number("upper", self.upper))
        if not 0 <= self.lower <= self.upper:
            raise ValueError(
                f"RandomContrast needs 0 <= lower <= upper, not {self.lower} and {self.upper}"
            )

    def _change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        if len(values.shape) > 3:
            image_axes(values.shape[1:], self)  # raises if the channels come first
        mean, _, sums = _moments(values)
        result = _recentred(values, mean, _uniform(self.lower, self.upper, draws, values), mean)
        return replace(result, sums=sums) if isinstance(result, Scaled) else result


@dataclass(frozen=True, repr=False, kw_only=True)
class Standardize(ValueOp):
    """Scales each image to mean 0 and standard deviation 1, as float32.

    Like `tf.image.per_image_standardization`, it divides by at least `1 / sqrt(N)` for an image of
    N values, so that a uniform image is not divided by zero.

    Args:
        name: The column of images.

    Example:
        >>> images = {"image": [[[1, 5], [1, 5]]]}
        >>> op = ops.Standardize("image")
        >>> sl.Dataset.from_arrays(images, transform=op).head(1)[0]["image"].tolist()
        [[-1.0, 1.0], [-1.0, 1.0]]
    """

    _whole_rows = True

    def _change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        mean, variance, _ = _moments(values)
        shape = values.shape[1:]
        if len(shape) >= 3:
            variance = variance.mean(-1, keepdims=True) + mean.var(-1, keepdims=True)
            mean = mean.mean(-1, keepdims=True)
        deviation = np.maximum(np.sqrt(variance), 1 / math.sqrt(math.prod(shape[-3:])))
        return _recentred(values, mean, 1 / deviation, 0)
