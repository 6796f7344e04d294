"""Ops that crop, resize or flip images. Each picks a region, which `regions.py` renders."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from shardline_loader.checks import true_or_false, whole_number
from shardline_loader.data import Array, Column, Ints, Ragged, padded_like, unpadded
from shardline_loader.errors import TransformError
from shardline_workers.chunk import Chunk

from ..base import ColumnOp
from ..values import widened
from .boxes import move_boxes
from .regions import Regions, images_of

_ATTEMPTS = 10


class GeometricOp(ColumnOp):
    """An op that picks a region of each image. Subclasses write `_regions`.

    An image is a row's last three axes (height, width, channels), or its only two. All images of
    one row, such as the frames of a clip, get the same region. `boxes` names a column of (ymin,
    xmin, ymax, xmax) as fractions of the image, or four columns in that order.
    """

    boxes: Any
    _draws: ClassVar[int] = 0  # how many random numbers `_regions` needs for each row

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.boxes is not None and not isinstance(self.boxes, str):
            names = self.boxes if isinstance(self.boxes, list | tuple) else ()
            if len(names) != 4 or len({name for name in names if isinstance(name, str)}) != 4:
                raise ValueError(f"boxes names one column, or a list of four, not {self.boxes!r}")
            self._set(boxes=tuple(names))

    @property
    def _gives_one_size(self) -> bool:
        """Whether all results have the same size, whatever the inputs' sizes."""
        return isinstance(getattr(self, "size", None), tuple)

    def _resized(self, sizes: Ints) -> Ints:
        """The output size for each input size. Only used if the op has no fixed output size."""
        return sizes

    @abstractmethod
    def _regions(self, sizes: Ints, draws: Array, chunk: Chunk) -> Regions:
        """Pick the regions. Each image has a (height, width) in `sizes`, and a row of `draws`."""

    def _draw(self, chunk: Chunk, stage: int) -> Array:
        return chunk.draws(stage, self._draws)

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        column, draws = chunk.column(self.name, self), self._draw(chunk, stage)
        rows = unpadded(column)
        if not isinstance(rows, Ragged):
            changed, sizes, regions = self._render(column, draws, chunk)
            columns = {self.name: changed}
            if self.boxes is not None:
                columns |= move_boxes(self.boxes, sizes, regions, chunk, self)
            return chunk.replaced(columns)
        if self.boxes is not None:
            raise TransformError(f"{self!r} can't match boxes to a ragged column of images.")
        lengths = rows.lengths
        changed, *_ = self._render(rows.values, np.repeat(draws, lengths, 0), chunk.items(lengths))
        rows = Ragged(widened(changed), rows.offsets)
        return chunk.replaced({self.name: padded_like(column, rows)})

    def _render(self, column: Column, draws: Array, chunk: Chunk) -> tuple[Any, Ints, Regions]:
        images = images_of(column, chunk, self)
        regions = self._regions(images.sizes, draws, chunk)
        if images.size and not isinstance(regions.size, tuple):
            # Images of one size give results of one size, even where the chunk has none of them.
            alike = regions.size if len(regions.size) else self._resized(np.array([images.size]))
            regions = replace(regions, size=tuple(alike[0].tolist()))
        return images.render(regions), images.sizes, regions


def _size(size: Any) -> tuple[int, ...]:
    if np.shape(size) not in ((), (2,)):
        raise ValueError(f"size must be (height, width) or one number, not {size!r}")
    return tuple(whole_number("size", side, 1) for side in (size if np.ndim(size) else [size] * 2))


def _interval(name: str, pair: Any) -> tuple[float, float]:
    low, high = map(float, pair) if np.shape(pair) == (2,) else (0.0, 0.0)
    if not 0 < low <= high < math.inf:
        raise ValueError(f"{name} must be (low, high) with 0 < low <= high, not {pair!r}")
    return low, high


def _random_offsets(slack: Ints, draws: Array) -> Ints:
    """Uniform integers from 0 to `slack` inclusive."""
    return (draws * (slack + 1)).astype(np.int64)


@dataclass(frozen=True, repr=False, kw_only=True)
class Resize(GeometricOp):
    """Resizes images with bilinear interpolation, and keeps their dtype.

    Args:
        name: The column of images, each of shape (height, width, channels) or (height, width).
        size: The new (height, width). One number sets the shorter side and keeps the aspect ratio.
        antialias: Whether to average over all the source pixels when shrinking.
        boxes: Bounding boxes to move with the image: one column of (ymin, xmin, ymax, xmax) as
            fractions of the image, or a list of four columns in that order.

    Example:
        >>> images = {"image": np.zeros((1, 40, 60, 3), "uint8")}
        >>> op = ops.Resize("image", size=20)
        >>> sl.Dataset.from_arrays(images, transform=op).head(1)[0]["image"].shape
        (20, 30, 3)
    """

    size: Any
    antialias: bool = True
    boxes: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        size = _size(self.size)
        self._set(size=size if np.ndim(self.size) else size[0])
        self._set(antialias=true_or_false("antialias", self.antialias))

    def _resized(self, sizes: Ints) -> Ints:
        resized: Ints = sizes * self.size // sizes.min(axis=1, keepdims=True)
        return resized

    def _regions(self, sizes: Ints, draws: Array, chunk: Chunk) -> Regions:
        size = self.size
        if not self._gives_one_size:
            size, limit = self._resized(sizes), chunk.records.settings.max_image_pixels
            for row in np.flatnonzero(size.prod(axis=1) > limit).tolist():
                message = (
                    f"would give the shape {tuple(size[row].tolist())}, and the limit is {limit:,} "
                    "pixels. Give it (height, width), or raise Options(max_image_pixels=)."
                )
                chunk.fail(row, TransformError, f"{self!r} {message}")
                size[row] = 1
        return Regions(np.zeros_like(sizes), sizes, size, antialias=self.antialias)


@dataclass(frozen=True, repr=False, kw_only=True)
class CenterCrop(GeometricOp):
    """Crops the middle of each image. An image that is too small is padded with zeros.

    Args:
        name: The column of images, each of shape (height, width, channels) or (height, width).
        size: The crop's (height, width), or one number for a square.
        boxes: Bounding boxes to move with the image: one column of (ymin, xmin, ymax, xmax) as
            fractions of the image, or a list of four columns in that order.

    Example:
        >>> images = {"image": np.arange(16).reshape(1, 4, 4)}
        >>> op = ops.CenterCrop("image", size=2)
        >>> sl.Dataset.from_arrays(images, transform=op).head(1)[0]["image"].tolist()
        [[5, 6], [9, 10]]
    """

    size: Any
    boxes: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(size=_size(self.size))

    def _regions(self, sizes: Ints, draws: Array, chunk: Chunk) -> Regions:
        spare = sizes - self.size
        corners = np.sign(spare) * (np.abs(spare) // 2)
        return Regions(corners, sizes - spare, self.size, may_pad=bool((spare < 0).any()))


@dataclass(frozen=True, repr=False, kw_only=True)
class RandomCrop(GeometricOp):
    """Crops each image at a uniformly random position. An image that is too small is an error.

    Args:
        name: The column of images, each of shape (height, width, channels) or (height, width).
        size: The crop's (height, width), or one number for a square.
        padding: How many pixels of zeros to add on each side before cropping.
        boxes: Bounding boxes to move with the image: one column of (ymin, xmin, ymax, xmax) as
            fractions of the image, or a list of four columns in that order.

    Example:
        >>> images = {"image": np.zeros((1, 32, 32, 3), "uint8")}
        >>> op = ops.RandomCrop("image", size=32, padding=4)
        >>> sl.Dataset.from_arrays(images, transform=op).head(1)[0]["image"].shape
        (32, 32, 3)
    """

    size: Any
    padding: int = 0
    boxes: Any = None

    _draws = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(size=_size(self.size), padding=whole_number("padding", self.padding))

    def _regions(self, sizes: Ints, draws: Array, chunk: Chunk) -> Regions:
        slack = sizes + 2 * self.padding - self.size
        for row in np.flatnonzero((slack < 0).any(axis=1)).tolist():
            message = f"is larger than the image, {tuple(sizes[row].tolist())}. Resize it first."
            chunk.fail(row, TransformError, f"{self!r} {message}")
        corners = _random_offsets(slack, draws) - self.padding
        return Regions(corners, np.full_like(sizes, self.size), self.size, may_pad=self.padding > 0)


@dataclass(frozen=True, repr=False, kw_only=True)
class RandomResizedCrop(GeometricOp):
    """Crops a region of random area and aspect ratio, and resizes it, as torchvision does.

    If ten attempts don't fit in the image, it takes the largest central region within `ratio`.

    Args:
        name: The column of images, each of shape (height, width, channels) or (height, width).
        size: The result's (height, width), or one number for a square.
        scale: The (low, high) bounds of the region's fraction of the area, drawn uniformly.
        ratio: The (low, high) bounds of the region's width over its height, drawn log-uniformly.
        antialias: Whether to average over all the source pixels when shrinking.
        boxes: Bounding boxes to move with the image: one column of (ymin, xmin, ymax, xmax) as
            fractions of the image, or a list of four columns in that order.

    Example:
        >>> images = {"image": np.zeros((1, 40, 60, 3), "uint8")}
        >>> op = ops.RandomResizedCrop("image", size=24)
        >>> sl.Dataset.from_arrays(images, transform=op).head(1)[0]["image"].shape
        (24, 24, 3)
    """

    size: Any
    scale: Any = (0.08, 1.0)
    ratio: Any = (3 / 4, 4 / 3)
    antialias: bool = True
    boxes: Any = None

    _draws = 2 + 2 * _ATTEMPTS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(size=_size(self.size), antialias=true_or_false("antialias", self.antialias))
        self._set(scale=_interval("scale", self.scale), ratio=_interval("ratio", self.ratio))

    def _regions(self, sizes: Ints, draws: Array, chunk: Chunk) -> Regions:
        (least, most), (narrowest, widest) = self.scale, self.ratio
        areas = sizes.prod(axis=1, keepdims=True) * (least + draws[:, 2::2] * (most - least))
        ratios = narrowest * (widest / narrowest) ** draws[:, 3::2]
        sides = np.sqrt(np.stack([areas / ratios, areas * ratios], axis=2))
        tried = np.rint(sides).astype(np.int64)  # by image and attempt, a height and a width
        fits = ((tried > 0) & (tried <= sizes[:, None])).all(axis=2)
        found = fits.any(axis=1, keepdims=True)
        largest = np.rint(sizes[:, ::-1] * (1 / narrowest, widest)).astype(np.int64).clip(1, sizes)
        parts = np.where(found, tried[np.arange(len(sizes)), fits.argmax(axis=1)], largest)
        corners = np.where(
            found, _random_offsets(sizes - parts, draws[:, :2]), (sizes - parts) // 2
        )
        return Regions(corners, parts, self.size, antialias=self.antialias)


@dataclass(frozen=True, repr=False, kw_only=True)
class RandomFlip(GeometricOp):
    """Mirrors each image left to right with probability 0.5.

    Args:
        name: The column of images, each of shape (height, width, channels) or (height, width).
        boxes: Bounding boxes to move with the image: one column of (ymin, xmin, ymax, xmax) as
            fractions of the image, or a list of four columns in that order.

    Example:
        >>> images = {"image": np.tile([1, 2], (50, 1, 1))}
        >>> dataset = sl.Dataset.from_arrays(images, transform=ops.RandomFlip("image"))
        >>> sorted({tuple(row["image"][0].tolist()) for row in dataset.head(50)})
        [(1, 2), (2, 1)]
    """

    boxes: Any = None

    _draws = 1

    def _regions(self, sizes: Ints, draws: Array, chunk: Chunk) -> Regions:
        return Regions(np.zeros_like(sizes), sizes, sizes, flips=draws[:, 0] < 0.5)


@dataclass(frozen=True, repr=False, kw_only=True)
class ResizeAndFlip(GeometricOp):
    """A resizing op fused with the RandomFlip that follows it: one pass, with the same result."""

    resize: Resize | RandomResizedCrop
    flip: RandomFlip

    def __post_init__(self) -> None:
        self._set(boxes=self.resize.boxes)

    def __repr__(self) -> str:
        return repr(self.resize)  # any error is the resize's, since a flip can't fail

    def _resized(self, sizes: Ints) -> Ints:
        return self.resize._resized(sizes)

    def _draw(self, chunk: Chunk, stage: int) -> Array:
        return np.hstack([self.flip._draw(chunk, stage + 1), self.resize._draw(chunk, stage)])

    def _regions(self, sizes: Ints, draws: Array, chunk: Chunk) -> Regions:
        flips = self.flip._regions(sizes, draws[:, :1], chunk).flips
        return replace(self.resize._regions(sizes, draws[:, 1:], chunk), flips=flips)
