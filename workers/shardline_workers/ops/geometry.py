"""Ops that crop, resize or flip images. Each only chooses a window; windows.py renders it."""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from shardline_loader.columns import Array, Column, Ints, Padded, Ragged
from shardline_loader.errors import TransformError

from ..chunk import Chunk
from ..specs import Spec, whole_number
from .base import Op
from .boxes import move_boxes
from .values import widened
from .windows import Windows, images_of

_ATTEMPTS = 10


class GeometricOp(Spec, Op):
    """An image is the last three axes of a row, height by width by channels, or its only two.

    All the images of one row, such as the frames of a clip, get the same window. `boxes` names a
    column of (ymin, xmin, ymax, xmax) as fractions of the image, or four columns in that order.
    """

    name: str
    boxes: Any
    draws: ClassVar[int] = 0

    def __post_init__(self) -> None:
        if self.boxes is not None and not isinstance(self.boxes, str):
            names = self.boxes if isinstance(self.boxes, list | tuple) else ()
            if len(names) != 4 or len({name for name in names if isinstance(name, str)}) != 4:
                raise ValueError(f"boxes names one column, or a list of four, not {self.boxes!r}")
            self._set(boxes=tuple(names))
        if not isinstance(antialias := getattr(self, "antialias", True), bool | np.bool_):
            raise TypeError(f"antialias must be True or False, not {antialias!r}")

    @property
    def gives_one_size(self) -> bool:
        return isinstance(getattr(self, "size", None), tuple)

    def resized(self, sizes: Ints) -> Ints:
        """The results' sizes, unless it gives one size."""
        return sizes

    @abstractmethod
    def windows(self, sizes: Ints, draws: Array, chunk: Chunk) -> Windows:
        """For images of these heights and widths, given uniform draws for each."""

    def draw(self, chunk: Chunk, stage: int) -> Array:
        return chunk.draws(stage, self.draws)

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        column, draws = chunk.column(self.name, self), self.draw(chunk, stage)
        rows = column.rows if isinstance(column, Padded) else column
        if not isinstance(rows, Ragged):
            changed, sizes, windows = self._render(column, draws, chunk)
            moved = move_boxes(self.boxes, sizes, windows, chunk, self) if self.boxes else {}
            return chunk.replaced({self.name: changed} | moved)
        if self.boxes:
            raise TransformError(f"{self!r} can't match boxes to a ragged column of images.")
        lengths = rows.lengths
        changed, *_ = self._render(rows.values, np.repeat(draws, lengths, 0), chunk.items(lengths))
        rows = Ragged(widened(changed), rows.offsets)
        return chunk.replaced(
            {self.name: replace(column, rows=rows) if isinstance(column, Padded) else rows}
        )

    def _render(self, column: Column, draws: Array, chunk: Chunk) -> tuple[Any, Ints, Windows]:
        images = images_of(column, chunk, self)
        windows = self.windows(images.sizes, draws, chunk)
        if images.size and not isinstance(windows.size, tuple):
            alike = windows.size if len(windows.size) else self.resized(np.array([images.size]))
            windows = replace(windows, size=tuple(alike[0].tolist()))
        return images.render(windows), images.sizes, windows


def _size(size: Any) -> tuple[int, ...]:
    if np.shape(size) not in ((), (2,)):
        raise ValueError(f"size must be (height, width) or one number, not {size!r}")
    return tuple(whole_number("size", side, 1) for side in (size if np.ndim(size) else [size] * 2))


def _interval(name: str, pair: Any) -> tuple[float, float]:
    low, high = map(float, pair) if np.shape(pair) == (2,) else (0.0, 0.0)
    if not 0 < low <= high < math.inf:
        raise ValueError(f"{name} must be (low, high) with 0 < low <= high, not {pair!r}")
    return low, high


def _anywhere(room: Ints, draws: Array) -> Ints:
    """Each of the offsets from 0 to `room` is as likely."""
    return (draws * (room + 1)).astype(np.int64)


@dataclass(frozen=True, repr=False)
class Resize(GeometricOp):
    """Bilinearly to (height, width). One number is the shorter side, and keeps the proportions."""

    name: str
    size: Any
    _: KW_ONLY
    antialias: bool = True
    boxes: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            size=_size(self.size) if np.ndim(self.size) else whole_number("size", self.size, 1)
        )

    def resized(self, sizes: Ints) -> Ints:
        resized: Ints = sizes * self.size // sizes.min(axis=1, keepdims=True)
        return resized

    def windows(self, sizes: Ints, draws: Array, chunk: Chunk) -> Windows:
        size = self.size
        if not self.gives_one_size:
            size, limit = self.resized(sizes), chunk.records.settings.max_image_pixels
            for row in np.flatnonzero(size.prod(axis=1) > limit).tolist():
                message = (
                    f"would give the shape {tuple(size[row].tolist())}, and the limit is {limit:,} "
                    "pixels. Give it (height, width), or raise Options(max_image_pixels=)."
                )
                chunk.fail(row, TransformError, f"{self!r} {message}")
                size[row] = 1
        return Windows(np.zeros_like(sizes), sizes, size, antialias=self.antialias)


@dataclass(frozen=True, repr=False)
class CenterCrop(GeometricOp):
    """The middle of the image. One that is too small is padded with zeros."""

    name: str
    size: Any
    _: KW_ONLY
    boxes: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(size=_size(self.size))

    def windows(self, sizes: Ints, draws: Array, chunk: Chunk) -> Windows:
        spare = sizes - self.size
        corners = np.sign(spare) * (np.abs(spare) // 2)
        return Windows(corners, sizes - spare, self.size, may_pad=bool((spare < 0).any()))


@dataclass(frozen=True, repr=False)
class RandomCrop(GeometricOp):
    """Any part of the image, once `padding` zeros are added on each side."""

    name: str
    size: Any
    padding: int = 0
    _: KW_ONLY
    boxes: Any = None

    draws = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(size=_size(self.size), padding=whole_number("padding", self.padding))

    def windows(self, sizes: Ints, draws: Array, chunk: Chunk) -> Windows:
        room = sizes + 2 * self.padding - self.size
        for row in np.flatnonzero((room < 0).any(axis=1)).tolist():
            message = f"is larger than the image, {tuple(sizes[row].tolist())}. Resize it first."
            chunk.fail(row, TransformError, f"{self!r} {message}")
        corners = _anywhere(room, draws) - self.padding
        return Windows(corners, np.full_like(sizes, self.size), self.size, may_pad=self.padding > 0)


@dataclass(frozen=True, repr=False)
class RandomResizedCrop(GeometricOp):
    """A part with a uniform share `scale` of the area and a log-uniform `ratio` of width to height.

    If ten such parts don't fit in the image, it takes the largest central one that has the ratio.
    """

    name: str
    size: Any
    _: KW_ONLY
    scale: Any = (0.08, 1.0)
    ratio: Any = (3 / 4, 4 / 3)
    antialias: bool = True
    boxes: Any = None

    draws = 2 + 2 * _ATTEMPTS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(size=_size(self.size))
        self._set(scale=_interval("scale", self.scale), ratio=_interval("ratio", self.ratio))

    def windows(self, sizes: Ints, draws: Array, chunk: Chunk) -> Windows:
        (least, most), (narrowest, widest) = self.scale, self.ratio
        areas = sizes.prod(axis=1, keepdims=True) * (least + draws[:, 2::2] * (most - least))
        ratios = narrowest * (widest / narrowest) ** draws[:, 3::2]
        tried = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], axis=2))).astype(
            np.int64
        )
        fits = ((tried > 0) & (tried <= sizes[:, None])).all(axis=2)
        found = fits.any(axis=1, keepdims=True)
        largest = np.rint(sizes[:, ::-1] * (1 / narrowest, widest)).astype(np.int64).clip(1, sizes)
        parts = np.where(found, tried[np.arange(len(sizes)), fits.argmax(axis=1)], largest)
        corners = np.where(found, _anywhere(sizes - parts, draws[:, :2]), (sizes - parts) // 2)
        return Windows(corners, parts, self.size, antialias=self.antialias)


@dataclass(frozen=True, repr=False)
class RandomFlip(GeometricOp):
    """Mirrors left and right in half of the rows."""

    name: str
    _: KW_ONLY
    boxes: Any = None

    draws = 1

    def windows(self, sizes: Ints, draws: Array, chunk: Chunk) -> Windows:
        return Windows(np.zeros_like(sizes), sizes, sizes, flips=draws[:, 0] < 0.5)


class ResizeAndFlip(GeometricOp):
    """A resizing op and the RandomFlip of the next stage, in one pass with the same result."""

    def __init__(self, first: Resize | RandomResizedCrop, flip: RandomFlip) -> None:
        self._first, self._flip = first, flip
        self.name, self.boxes, self.size = first.name, first.boxes, first.size

    def __repr__(self) -> str:
        return repr(self._first)  # a flip has no faults of its own

    def resized(self, sizes: Ints) -> Ints:
        return self._first.resized(sizes)

    def draw(self, chunk: Chunk, stage: int) -> Array:
        return np.hstack([self._flip.draw(chunk, stage + 1), self._first.draw(chunk, stage)])

    def windows(self, sizes: Ints, draws: Array, chunk: Chunk) -> Windows:
        flips = self._flip.windows(sizes, draws[:, :1], chunk).flips
        return replace(self._first.windows(sizes, draws[:, 1:], chunk), flips=flips)
