"""Ops that are a multiply-add for each image and channel. On bytes, a run of them costs one."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardline_loader.columns import Array, Scaled, contiguous_rows
from shardline_loader.errors import TransformError
from shardline_loader.native import _core

from ..chunk import Chunk
from .values import ValueOp, channels_last, multiply_add, widened
from .windows import image_axes


def _shape(values: Array | Scaled) -> tuple[int, ...]:
    return (values.values if isinstance(values, Scaled) else values).shape


def _between(low: float, high: float, draws: Array, values: Array | Scaled) -> Array:
    """One uniform number per row, shaped to go with the values."""
    return (low + draws * (high - low)).reshape(-1, *[1] * (len(_shape(values)) - 1))


def _moments(values: Array | Scaled) -> tuple[Array, Array]:
    """The mean and variance of each image's channels. A row of under three axes is one channel."""
    count, *shape = _shape(values)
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
        mean, square = (
            sums.swapaxes(0, 1).reshape(2, count, *[1] * (len(shape) - 1), channels) / pixels
        )
        factor = values.factor.astype(np.float64)
        return mean * factor + values.term, np.maximum(square - mean**2, 0) * factor**2
    wide = widened(values)
    axes = (-3, -2) if len(shape) >= 3 else tuple(range(1, wide.ndim))
    return wide.mean(axes, np.float64, keepdims=True), wide.var(axes, np.float64, keepdims=True)


def _around(values: Array | Scaled, centre: Array, factor: Array, onto: Any) -> Array | Scaled:
    """(values - centre) * factor + onto. Floats are centred first, which keeps their precision."""
    if isinstance(values, Scaled) or values.dtype == np.uint8:
        factor = np.asarray(factor, np.float32)  # as it will be used, so that the centre cancels
        return multiply_add(values, factor, onto - centre * factor)
    return multiply_add(values - centre.astype(np.result_type(values, np.float32)), factor, onto)


@dataclass(frozen=True, repr=False)
class Normalize(ValueOp):
    """`(value - mean) / std`. Each is a number, or one for each entry of the last axis."""

    name: str
    _: KW_ONLY
    mean: Any = 0.0
    std: Any = 1.0

    def __post_init__(self) -> None:
        mean, std = np.asarray(self.mean, float), np.asarray(self.std, float)
        if not (np.isfinite(mean).all() and np.isfinite(std).all() and (std > 0).all()):
            raise ValueError(
                f"mean must be finite and std positive, not {self.mean!r} and {self.std!r}"
            )
        self._set(mean=mean.tolist(), std=std.tolist())

    def change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        shape, mean, std = _shape(values)[1:], np.array(self.mean), np.array(self.std)
        for given in (mean.shape, std.shape):
            if len(given) > len(shape) or any(
                a not in (1, b) for a, b in zip(given[::-1], shape[::-1], strict=False)
            ):
                raise TransformError(
                    f"{self!r} does not fit rows of the shape {shape}. Its numbers go along the "
                    "last axis, so put it before any ops.Transpose that moves the channels."
                )
        return _around(values, mean, 1 / std, 0)


@dataclass(frozen=True, repr=False)
class RandomBrightness(ValueOp):
    """Adds one number, uniform from `-max_delta` to `max_delta` in the values' own units."""

    name: str
    max_delta: float

    draws = 1

    def __post_init__(self) -> None:
        self._set(max_delta=float(self.max_delta))
        if not 0 <= self.max_delta < math.inf:
            raise ValueError(f"max_delta must be finite and at least 0, not {self.max_delta!r}")

    def change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        return multiply_add(values, 1, _between(-self.max_delta, self.max_delta, draws, values))


@dataclass(frozen=True, repr=False)
class RandomContrast(ValueOp):
    """Stretches each channel about its mean by one factor, uniform from `lower` to `upper`."""

    name: str
    lower: float
    upper: float

    draws = 1
    whole_rows = True

    def __post_init__(self) -> None:
        self._set(lower=float(self.lower), upper=float(self.upper))
        if not 0 <= self.lower <= self.upper < math.inf:
            raise ValueError(f"it takes 0 <= lower <= upper, not {self.lower} and {self.upper}")

    def change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        if len(_shape(values)) > 3:
            image_axes(_shape(values)[1:], self)
        mean, _ = _moments(values)
        return _around(values, mean, _between(self.lower, self.upper, draws, values), mean)


@dataclass(frozen=True, repr=False)
class Standardize(ValueOp):
    """Gives each image mean 0 and deviation 1. It divides by at least 1 / sqrt(its values)."""

    name: str

    whole_rows = True

    def change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        mean, variance = _moments(values)
        shape = _shape(values)[1:]
        if len(shape) >= 3:
            variance = variance.mean(-1, keepdims=True) + mean.var(-1, keepdims=True)
            mean = mean.mean(-1, keepdims=True)
        deviation = np.maximum(np.sqrt(variance), 1 / math.sqrt(math.prod(shape[-3:])))
        return _around(values, mean, 1 / deviation, 0)
