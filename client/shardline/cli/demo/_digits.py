"""The demo's images: seven-segment digits, randomly rotated, stretched, shifted and noised."""

from functools import cache

import numpy as np

from shardline_loader.data import Array

SIDE = 28
CLASSES = 10

# Each segment's centre, then its half width and half height, where the image spans -1 to 1.
_SEGMENTS = {
    "a": (0.0, -0.55, 0.3, 0.0),
    "b": (0.3, -0.275, 0.0, 0.275),
    "c": (0.3, 0.275, 0.0, 0.275),
    "d": (0.0, 0.55, 0.3, 0.0),
    "e": (-0.3, 0.275, 0.0, 0.275),
    "f": (-0.3, -0.275, 0.0, 0.275),
    "g": (0.0, 0.0, 0.3, 0.0),
}
# The segments that are lit in each digit, from 0 to 9.
_LIT = ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg")
_STROKE = 0.08
_GLYPH_SIDE = 96


def draw(count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Returns uint8 images of shape `[count, SIDE, SIDE]`, and the digit that each one shows."""

    def per_image(low: float, high: float) -> Array:
        return rng.uniform(low, high, (count, 1, 1)).astype(np.float32)

    labels = rng.integers(CLASSES, size=count)
    x, y = _grid(SIDE)
    x, y, angle = x + per_image(-0.2, 0.2), y + per_image(-0.2, 0.2), per_image(-0.35, 0.35)
    across = (x * np.cos(angle) - y * np.sin(angle)) * per_image(0.8, 1.2)
    down = (x * np.sin(angle) + y * np.cos(angle)) * per_image(0.8, 1.2)
    ink = _glyphs()[labels[:, None, None], _glyph_pixel(down), _glyph_pixel(across)]
    images = ink * per_image(100, 160) + 95 * rng.random(ink.shape, np.float32)
    return images.astype(np.uint8), labels


def _grid(side: int) -> tuple[Array, Array]:
    line = np.linspace(-1, 1, side, dtype=np.float32)
    return line[None, :], line[:, None]


def _glyph_pixel(coordinate: Array) -> Array:
    pixel: Array = ((coordinate + 1) * (_GLYPH_SIDE / 2)).clip(0, _GLYPH_SIDE - 1)
    return pixel.astype(np.intp)


@cache
def _glyphs() -> Array:
    """Returns an upright, high-resolution template of each digit, with values from 0 to 1."""
    x, y = _grid(_GLYPH_SIDE)
    distances = {
        name: np.hypot((abs(x - x0) - width).clip(0), (abs(y - y0) - height).clip(0))
        for name, (x0, y0, width, height) in _SEGMENTS.items()
    }
    nearest = np.array([np.min([distances[name] for name in lit], axis=0) for lit in _LIT])
    glyphs: Array = np.exp(-((nearest / _STROKE) ** 2))
    return glyphs
