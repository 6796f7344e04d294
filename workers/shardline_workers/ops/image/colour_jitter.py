"""The ColorJitter op."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline_loader.checks import finite_number
from shardline_loader.data import Array, Scaled
from shardline_loader.errors import TransformError
from shardline_loader.native import _core
from shardline_workers.chunk import Chunk

from ..values import ValueOp, widened
from .regions import image_axes

# By argument, in the order of the C core's numbers: the amount that changes nothing, and limits.
_AMOUNTS = {
    "brightness": (1.0, 0.0, math.inf),
    "contrast": (1.0, 0.0, math.inf),
    "saturation": (1.0, 0.0, math.inf),
    "hue": (0.0, -0.5, 0.5),
}
_WHITE = {"uint8": 255, "uint16": 65535, "float16": 1, "float32": 1, "float64": 1}
_OVERSHOOT = 0.25  # floats may lie this far outside 0 to 1, as after bicubic resizing


@dataclass(frozen=True, repr=False, kw_only=True)
class ColorJitter(ValueOp):
    """Changes brightness, contrast, saturation and hue by random amounts, as torchvision does.

    The four changes come in a random order, and each result is clipped. The dtype is kept.

    Args:
        name: The column of grey or RGB images, as uint8, uint16, or floats from 0 to 1.
        brightness, contrast, saturation: The (low, high) bounds of a factor, which is drawn
            uniformly. One number `x` means `(max(0, 1 - x), 1 + x)`.
        hue: The (low, high) bounds of a shift, as a fraction of a turn from -0.5 to 0.5. One number
            `x` means `(-x, x)`.

    Example:
        >>> images = {"image": np.uint8([[[[200, 0, 0]]]])}
        >>> op = ops.ColorJitter("image", brightness=(0.5, 0.5), hue=(1 / 3, 1 / 3))
        >>> sl.Dataset.from_arrays(images, transform=op).head(1)[0]["image"].tolist()
        [[[0, 100, 0]]]
    """

    brightness: Any = 0.0
    contrast: Any = 0.0
    saturation: Any = 0.0
    hue: Any = 0.0

    _draws = 2 * len(_AMOUNTS)  # an amount and a place in the order for each

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (_, least, most) in _AMOUNTS.items():
            given = getattr(self, name)
            if np.shape(given) == (2,):
                self._set(**{name: tuple(finite_number(name, bound) for bound in given)})
            else:
                self._set(**{name: finite_number(name, given)})
            low, high = self._bounds(name)
            if not least <= low <= high <= most:
                raise ValueError(
                    f"{name} must be a number from 0 to {most}, or (low, high) with "
                    f"{least} <= low <= high <= {most}, not {given!r}"
                )

    def _bounds(self, name: str) -> tuple[float, float]:
        given, (neutral, least, _) = getattr(self, name), _AMOUNTS[name]
        return given if isinstance(given, tuple) else (max(least, neutral - given), neutral + given)

    def _steps(self, draws: Array) -> list[list[tuple[int, float]]]:
        """Each row's changes in order, as a number in `_AMOUNTS` and an amount."""
        low, high = np.array([self._bounds(name) for name in _AMOUNTS]).T
        neutral = [amount for amount, _, _ in _AMOUNTS.values()]
        amounts, places = np.hsplit(draws, 2)
        rows = zip((low + amounts * (high - low)).tolist(), places.argsort().tolist(), strict=True)
        return [[(n, own[n]) for n in order if own[n] != neutral[n]] for own, order in rows]

    def _change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array:
        values = widened(values)
        frames, size, last = image_axes(values.shape[1:], self)
        channels, white = math.prod(last), _WHITE.get(values.dtype.name)
        if channels not in (1, 3) or white is None:
            raise TransformError(
                f"{self!r} needs 1 or 3 channels of uint8, uint16 or floats, but the images have "
                f"{channels} of {values.dtype}. Use sl.Image(channels=3), or ops.Cast."
            )
        if white == 1:
            self._check_range(values, chunk)
        clips = values.reshape(len(values), math.prod(frames), math.prod(size), channels)
        out = np.empty(clips.shape, values.dtype)
        for row, steps in enumerate(self._steps(draws)):
            for frame, image in enumerate(clips[row]):
                pixels = np.divide(image, white, dtype=np.float32, order="C")
                for adjustment, amount in steps:
                    _core.adjust_colours(pixels, len(pixels), channels, adjustment, amount)
                out[row, frame] = pixels if white == 1 else np.rint(pixels * white)
        return out.reshape(values.shape)

    def _check_range(self, values: Array, chunk: Chunk) -> None:
        within = (values >= -_OVERSHOOT) & (values <= 1 + _OVERSHOOT)
        for row in np.flatnonzero(~within.all(axis=tuple(range(1, values.ndim)))).tolist():
            message = "needs floats from 0 to 1. Put it before the ops that scale or normalize."
            chunk.fail(row, TransformError, f"{self!r} {message}")
