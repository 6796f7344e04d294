"""Ops that crop, resize or flip images. Each picks a region, which `regions.py` renders."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from shardline_loader.checks import finite_number, true_or_false, whole_number
from shardline_loader.data import Array, Column, Ints, Picked, Ragged, padded_like, take, unpadded
from shardline_loader.errors import TransformError
from shardline_workers.chunk import Chunk
from shardline_workers.features import as_rows, flat_index

from ..values import widened
from .boxes import box_columns, move_boxes
from .masks import ImageOp, MaskMover, lone_mask_axes, with_masks_decoded
from .regions import FLIPS, INTERPOLATIONS, Images, Regions, image_axes, images_of

_ATTEMPTS = 10


class GeometricOp(ImageOp):
    """An op that picks a region of each image. Subclasses write `_regions`.

    An image is a row's last three axes (height, width, channels), or its only two. All images of
    one row, such as the frames of a clip, get the same region. `boxes` names a column of (ymin,
    xmin, ymax, xmax) as fractions of the image, or four columns in that order. `masks` names
    columns that get the image's region too.
    """

    boxes: Any
    masks: Any = None
    _draws: ClassVar[int] = 0  # how many random numbers `_regions` needs for each row

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.boxes is not None:
            self._set(boxes=box_columns(self.boxes))
        if isinstance(self.masks, list):
            self._set(masks=tuple(self.masks))
        names = self._masks if isinstance(self.masks, str | tuple | None) else (None,)
        others = {name for name in names if isinstance(name, str)} - {self.name, *self._boxes}
        if len(others) != len(names):
            raise ValueError(
                f"masks names one column or a list of them, other than the image and its boxes, "
                f"not {self.masks!r}"
            )

    @property
    def _boxes(self) -> tuple[str, ...]:
        return _names(self.boxes)

    @property
    def _masks(self) -> tuple[str, ...]:
        return _names(self.masks)

    def _fill(self, mask: str) -> float | None:
        """The value that pads this column of masks, if one was given."""
        fill = getattr(self, "mask_fill", None)
        return fill.get(mask) if isinstance(fill, dict) else fill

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
        masks = (self.name, *self._masks) if self._on_mask else self._masks
        chunk = with_masks_decoded(chunk, masks, self) if masks else chunk
        column, draws = chunk.column(self.name, self), self._draw(chunk, stage)
        if isinstance(column, Picked):
            return chunk.replaced({self.name: self._of_picked(column, draws, chunk)})
        frames = rows if isinstance(rows := unpadded(column), Ragged) else None
        if frames is None:
            images, regions = self._pick(column, draws, chunk)
        elif self._boxes:
            raise TransformError(f"{self!r} can't match boxes to a ragged column of images.")
        else:
            draws = np.repeat(draws, frames.lengths, 0)
            images, regions = self._pick(frames.values, draws, chunk.items(frames.lengths))
        columns: dict[str, Column] = {}
        if not self._on_mask:
            columns[self.name] = changed = images.render(regions)
            if frames is not None:
                columns[self.name] = padded_like(column, Ragged(widened(changed), frames.offsets))
        if self._boxes:
            columns |= move_boxes(self.boxes, images.sizes, regions, chunk, self)
        for name in masks:
            mover = MaskMover(images, regions, frames, chunk, self)
            columns[name] = mover.moved(name, self._fill(name))
        return chunk.replaced(columns)

    def _of_picked(self, column: Picked, draws: Array, chunk: Chunk) -> Column:
        """The result for frames that are still encoded. The op gives them one size."""
        index, counts = flat_index(column)
        frames = take(column.items, index)
        images, regions = self._pick(frames, np.repeat(draws, counts, 0), chunk.items(counts))
        frames.reserve(chunk, len(frames) * math.prod(regions.size_of(0)))
        return as_rows(widened(images.render(regions)), column.index, chunk, self.name)

    def _pick(self, column: Column, draws: Array, chunk: Chunk) -> tuple[Images, Regions]:
        images = images_of(column, chunk, self, lone_mask_axes if self._on_mask else image_axes)
        regions = self._regions(images.sizes, draws, chunk)
        if images.size and not isinstance(regions.size, tuple):
            # Images of one size give results of one size, even where the chunk has none of them.
            alike = regions.size if len(regions.size) else self._resized(np.array([images.size]))
            regions = replace(regions, size=tuple(alike[0].tolist()))
        return images, regions


def _names(columns: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else columns or ()


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _mask_fill(fill: Any, masks: tuple[str, ...]) -> Any:
    """Check `mask_fill=`, which is None, a number, or a dict with numbers for some of `masks`."""
    if not isinstance(fill, Mapping):
        if fill is not None:
            finite_number("mask_fill", fill)
        return np.asarray(fill).item()
    if others := [name for name in fill if name not in masks]:
        raise ValueError(f"mask_fill has a value for {others[0]!r}, which masks= doesn't name")
    return {name: _mask_fill(value, ()) for name, value in fill.items()}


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
    """Resizes images, and keeps their dtype.

    Args:
        name: The column of images, each of shape (height, width, channels) or (height, width).
        size: The new (height, width). One number sets the shorter side and keeps the aspect ratio.
        antialias: Whether to average over all the source pixels when shrinking.
        interpolation: "bilinear", "bicubic" or "nearest". A mask always gets "nearest".
        boxes: Bounding boxes to move with the image: one column of (ymin, xmin, ymax, xmax) as
            fractions of the image, or a list of four columns in that order.
        masks: One column of masks or a list of them, to move with the image by nearest neighbour.

    Example:
        >>> images = {"image": np.zeros((1, 40, 60, 3), "uint8")}
        >>> op = ops.Resize("image", size=20)
        >>> sl.Dataset.from_arrays(images, transform=op).head(1)[0]["image"].shape
        (20, 30, 3)
    """

    size: Any
    antialias: bool = True
    interpolation: str = "bilinear"
    boxes: Any = None
    masks: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        size = _size(self.size)
        self._set(size=size if np.ndim(self.size) else size[0])
        self._set(antialias=true_or_false("antialias", self.antialias))
        _check_choice("interpolation", self.interpolation, INTERPOLATIONS)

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
        return Regions(np.zeros_like(sizes), sizes, size, self.interpolation, self.antialias)


@dataclass(frozen=True, repr=False, kw_only=True)
class CenterCrop(GeometricOp):
    """Crops the middle of each image. An image that is too small is padded with zeros.

    Args:
        name: The column of images, each of shape (height, width, channels) or (height, width).
        size: The crop's (height, width), or one number for a square.
        boxes: Bounding boxes to move with the image: one column of (ymin, xmin, ymax, xmax) as
            fractions of the image, or a list of four columns in that order.
        masks: One column of masks or a list of them, to move with the image by nearest neighbour.
        mask_fill: The class that pads masks, or a dict with one for each column. Without it, a mask
            that needs padding makes a bad record.

    Example:
        >>> images = {"image": np.arange(16).reshape(1, 4, 4)}
        >>> op = ops.CenterCrop("image", size=2)
        >>> sl.Dataset.from_arrays(images, transform=op).head(1)[0]["image"].tolist()
        [[5, 6], [9, 10]]
    """

    size: Any
    boxes: Any = None
    masks: Any = None
    mask_fill: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(size=_size(self.size), mask_fill=_mask_fill(self.mask_fill, self._masks))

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
        masks: One column of masks or a list of them, to move with the image by nearest neighbour.
        mask_fill: The class that pads masks, or a dict with one for each column. Masks need it if
            there is `padding`.

    Example:
        >>> images = {"image": np.zeros((1, 32, 32, 3), "uint8")}
        >>> op = ops.RandomCrop("image", size=32, padding=4)
        >>> sl.Dataset.from_arrays(images, transform=op).head(1)[0]["image"].shape
        (32, 32, 3)
    """

    size: Any
    padding: int = 0
    boxes: Any = None
    masks: Any = None
    mask_fill: Any = None

    _draws = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(size=_size(self.size), padding=whole_number("padding", self.padding))
        self._set(mask_fill=_mask_fill(self.mask_fill, self._masks))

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
        interpolation: "bilinear", "bicubic" or "nearest". A mask always gets "nearest".
        boxes: Bounding boxes to move with the image: one column of (ymin, xmin, ymax, xmax) as
            fractions of the image, or a list of four columns in that order.
        masks: One column of masks or a list of them, to move with the image by nearest neighbour.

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
    interpolation: str = "bilinear"
    boxes: Any = None
    masks: Any = None

    _draws = 2 + 2 * _ATTEMPTS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(size=_size(self.size), antialias=true_or_false("antialias", self.antialias))
        _check_choice("interpolation", self.interpolation, INTERPOLATIONS)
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
        return Regions(corners, parts, self.size, self.interpolation, self.antialias)


@dataclass(frozen=True, repr=False, kw_only=True)
class RandomFlip(GeometricOp):
    """Mirrors each image with a given probability.

    Args:
        name: The column of images, each of shape (height, width, channels) or (height, width).
        p: The probability.
        axis: "horizontal" swaps left and right, and "vertical" swaps top and bottom.
        boxes: Bounding boxes to move with the image: one column of (ymin, xmin, ymax, xmax) as
            fractions of the image, or a list of four columns in that order.
        masks: One column of masks or a list of them, to move with the image by nearest neighbour.

    Example:
        >>> images = {"image": np.tile([1, 2], (50, 1, 1))}
        >>> dataset = sl.Dataset.from_arrays(images, transform=ops.RandomFlip("image"))
        >>> sorted({tuple(row["image"][0].tolist()) for row in dataset.head(50)})
        [(1, 2), (2, 1)]
    """

    p: float = 0.5
    axis: str = "horizontal"
    boxes: Any = None
    masks: Any = None

    _draws = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(p=finite_number("p", self.p))
        if not 0 <= self.p <= 1:
            raise ValueError(f"p must be from 0 to 1, not {self.p!r}")
        _check_choice("axis", self.axis, tuple(FLIPS))

    def _regions(self, sizes: Ints, draws: Array, chunk: Chunk) -> Regions:
        flips = np.where(draws[:, 0] < self.p, FLIPS[self.axis], 0)
        return Regions(np.zeros_like(sizes), sizes, sizes, flips=flips)


@dataclass(frozen=True, repr=False, kw_only=True)
class ResizeAndFlip(GeometricOp):
    """A resizing op fused with the RandomFlip that follows it: one pass, with the same result."""

    resize: Resize | RandomResizedCrop
    flip: RandomFlip

    def __post_init__(self) -> None:
        self._set(boxes=self.resize.boxes, masks=self.resize.masks, _on_mask=self.resize._on_mask)

    def __repr__(self) -> str:
        return repr(self.resize)  # any error is the resize's, since a flip can't fail

    def _resized(self, sizes: Ints) -> Ints:
        return self.resize._resized(sizes)

    def _draw(self, chunk: Chunk, stage: int) -> Array:
        return np.hstack([self.flip._draw(chunk, stage + 1), self.resize._draw(chunk, stage)])

    def _regions(self, sizes: Ints, draws: Array, chunk: Chunk) -> Regions:
        flips = self.flip._regions(sizes, draws[:, :1], chunk).flips
        return replace(self.resize._regions(sizes, draws[:, 1:], chunk), flips=flips)
