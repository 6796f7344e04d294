"""Ops that are a multiply-add for each image and channel. On bytes, a run of them costs one."""

import math
from dataclasses import dataclass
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
    """One uniform number per row, shaped to go with the values."""
    return (low + draws * (high - low)).reshape(-1, *[1] * (len(values.shape) - 1))


def _moments(values: Array | Scaled) -> tuple[Array, Array]:
    """The mean and variance of each image's channels. A row of under three axes is one channel."""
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
        pixels, sums = math.prod(shape) // channels, np.empty((count, 2, channels))
        _core.sum_channels(contiguous_rows(values.values), count, pixels, channels, sums)
        per_row = (count, *[1] * (len(shape) - 1), channels)
        mean, square = sums.swapaxes(0, 1).reshape(2, *per_row) / pixels
        factor = values.factor.astype(np.float64)
        return mean * factor + values.term, np.maximum(square - mean**2, 0) * factor**2
    wide = widened(values)
    axes = (-3, -2) if len(shape) >= 3 else tuple(range(1, wide.ndim))
    return wide.mean(axes, np.float64, keepdims=True), wide.var(axes, np.float64, keepdims=True)


def _recentred(values: Array | Scaled, centre: Array, factor: Array, onto: Any) -> Array | Scaled:
    """(values - centre) * factor + onto. Floats are centred first, which keeps their precision."""
    if isinstance(values, Scaled) or values.dtype == np.uint8:
        factor = np.asarray(factor, np.float32)  # as it will be used, so that the centre cancels
        return multiply_add(values, factor, onto - centre * factor)
    return multiply_add(values - centre.astype(np.result_type(values, np.float32)), factor, onto)


@dataclass(frozen=True, repr=False, kw_only=True)
class Normalize(ValueOp):
    """`(value - mean) / std`. Each is a number, or one for each entry of the last axis."""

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
    """Adds one number, uniform from `-max_delta` to `max_delta` in the values' own units."""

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
    """Stretches each channel about its mean by one factor, uniform from `lower` to `upper`."""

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
            image_axes(values.shape[1:], self)  # which refuses channels first
        mean, _ = _moments(values)
        return _recentred(values, mean, _uniform(self.lower, self.upper, draws, values), mean)


@dataclass(frozen=True, repr=False, kw_only=True)
class Standardize(ValueOp):
    """Gives each image mean 0 and deviation 1. It divides by at least 1 / sqrt(its values)."""

    _whole_rows = True

    def _change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        mean, variance = _moments(values)
        shape = values.shape[1:]
        if len(shape) >= 3:
            variance = variance.mean(-1, keepdims=True) + mean.var(-1, keepdims=True)
            mean = mean.mean(-1, keepdims=True)
        deviation = np.maximum(np.sqrt(variance), 1 / math.sqrt(math.prod(shape[-3:])))
        return _recentred(values, mean, 1 / deviation, 0)
