"""Produces the pixels of the regions that a geometric op picked: crops, resizes and flips.

A column of images may be one array, an object array of varying sizes, or still encoded. Each form
has a subclass of `Images`. Of an encoded JPEG, only the region is decoded where possible.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from shardline_loader.checks import holds
from shardline_loader.data import Array, Column, Ints, Scaled, as_array, contiguous_rows, objects
from shardline_loader.errors import TransformError
from shardline_loader.native import _core
from shardline_workers.chunk import Chunk, image_template, varying_image_column
from shardline_workers.features import EncodedImages
from shardline_workers.image_decoding import Box, ImageDecoder

from ..values import channels_last, numbers, widened

# When a JPEG is downscaled during decoding, at least this factor is left to the resize filter.
_SHRINK_MARGIN = 2
_MAX_SHRINK = 8

FLIPS = {"horizontal": 1, "vertical": 2}  # the bits of a flip, as the C core takes them
INTERPOLATIONS = ("bilinear", "bicubic", "nearest")

Axes: TypeAlias = tuple[tuple[int, ...], ...]  # a row's frames, (height, width) and channels
AxesRule: TypeAlias = Callable[[tuple[int, ...], object], Axes]  # from a row's shape and the op


@dataclass(frozen=True)
class Regions:
    """The part of each image to keep, and the size to give it. Arrays have one row per image."""

    corners: Ints  # (top, left)
    extents: Ints  # (height, width)
    size: tuple[int, ...] | Ints  # of the results; a tuple if it is the same in every chunk
    interpolation: str | None = None  # None if the regions have that size already: no resampling
    antialias: bool = False
    flips: Ints | None = None  # bits of FLIPS
    may_pad: bool = False  # whether a region may reach past its image
    fill: float = 0  # the value out there

    def take(self, rows: Ints) -> "Regions":
        """The regions of these images. The index -1 gives an arbitrary one, for a bad record."""
        size = self.size if isinstance(self.size, tuple) else take_or_ones(self.size, rows)
        corners, extents = take_or_ones(self.corners, rows), take_or_ones(self.extents, rows)
        flips = None if self.flips is None else take_or_ones(self.flips, rows)
        return replace(self, corners=corners, extents=extents, size=size, flips=flips)

    def size_of(self, row: int) -> tuple[int, ...]:
        return self.size if isinstance(self.size, tuple) else tuple(self.size[row].tolist())

    @cached_property
    def rows(self) -> list[tuple[Box, int]]:
        """Each image's box, and its flip."""
        boxes = map(Box, *self.corners.T.tolist(), *self.extents.T.tolist())
        flips = [0] * len(self.corners) if self.flips is None else self.flips.tolist()
        return list(zip(boxes, flips, strict=True))


def take_or_ones(values: Ints, rows: Ints) -> Ints:
    """These rows of the values, with ones for the index -1."""
    padded: Ints = np.concatenate([values, np.ones((1, *values.shape[1:]), values.dtype)])
    return padded[rows]


class Images(ABC):
    """A column of images in any of its forms."""

    sizes: Ints  # each one's height and width
    size: tuple[int, ...] | None = None  # set if all images of the column must have one size
    frame_axes = 0  # how many axes of a row come before its height

    @abstractmethod
    def render(self, regions: Regions) -> Array | Scaled:
        """The column of each image's region, resized and flipped as `regions` says."""


def images_of(column: Column, chunk: Chunk, user: object, axes: AxesRule) -> Images:
    """Wrap the column in the right kind of Images. `user` is the op that errors name."""
    if isinstance(column, EncodedImages):
        if column.spec.channels:
            return _EncodedImages(column, chunk)
        column = column.decoded(chunk)
    if (template := image_template(column)) is not None:
        return _NoImages(template, user, axes)
    if isinstance(column, np.ndarray) and column.dtype == object and column.ndim == 1:
        return _SeparateImages(
            [numbers(as_array(image)[None], user) for image in column], chunk, user, axes
        )
    return _ImageArray(numbers(column, user), user, axes)


class _ImageArray(Images):
    """Images of one size in a single array, whose rows may each hold several frames."""

    def __init__(self, column: Array | Scaled, user: object, axes: AxesRule) -> None:
        self._column, self._user = column, user
        count, *shape = column.shape
        self._frames, self._size, self._channels = axes(tuple(shape), user)
        self.frame_axes = len(self._frames)
        self.size, self.sizes = self._size, np.tile(self._size, (count, 1))

    def render(self, regions: Regions) -> Array | Scaled:
        column = self._column
        # A Scaled column is uint8 with a multiply-add still to apply. That can wait only if pixels
        # are just moved: resizing would round them, and zero padding would not stay zero.
        exact = regions.interpolation is None and not regions.may_pad
        if isinstance(column, Scaled) and exact and self._same_for_each_pixel(column):
            return Scaled(self._render(column.values, regions), column.factor, column.term)
        return self._render(widened(column), regions)

    def _same_for_each_pixel(self, column: Scaled) -> bool:
        return channels_last(column) and (bool(self._channels) or column.factor.shape[-1] == 1)

    def _render(self, values: Array, regions: Regions) -> Array:
        count, frames = len(values), math.prod(self._frames)
        size = regions.size_of(0)
        images = values.reshape(count * frames, *self._size, math.prod(self._channels))
        if regions.interpolation is None:
            flips = np.zeros(count, np.int64) if regions.flips is None else regions.flips
            places = np.column_stack([regions.corners, flips])
            out = _crop(images, np.repeat(places, frames, 0), size)
            if regions.fill:
                self._fill_outside(out, np.repeat(regions.corners, frames, 0), regions.fill)
        else:
            out = np.empty((len(images), *size, images.shape[-1]), images.dtype)
            for number, image in enumerate(images):
                box, flip = regions.rows[number // frames]
                _resize(image, box, regions, flip, out[number])
        return out.reshape(count, *self._frames, *size, *self._channels)

    def _fill_outside(self, crops: Array, corners: Ints, fill: float) -> None:
        if not holds(crops.dtype, fill):
            raise TransformError(
                f"{self._user!r} has masks of {crops.dtype}, which can't hold {fill}. "
                "Use another mask_fill, or a wider dtype."
            )
        for axis, lines in enumerate((crops, crops.swapaxes(1, 2))):
            places = corners[:, axis, None] + np.arange(lines.shape[1])
            lines[(places < 0) | (places >= self._size[axis])] = fill


class _NoImages(Images):
    """An empty column of varying images, whose result must still get the right dtype and axes."""

    def __init__(self, template: Array, user: object, axes: AxesRule) -> None:
        self._template, self._images = template, _ImageArray(template, user, axes)
        self.sizes, self.frame_axes = self._images.sizes, self._images.frame_axes

    def render(self, regions: Regions) -> Array | Scaled:
        one_size = isinstance(regions.size, tuple)
        return (
            self._images.render(regions) if one_size else varying_image_column([], self._template)
        )


class _SeparateImages(Images):
    """Images that may differ in size, which are rendered one at a time."""

    def __init__(
        self, images: list[Array | Scaled], chunk: Chunk, user: object, axes: AxesRule
    ) -> None:
        self._images = [_ImageArray(image, user, axes) for image in images]
        self.frame_axes = self._images[0].frame_axes if images else 0
        self._chunk, self._user = chunk, user
        self.sizes = np.array([image.size for image in self._images], np.int64).reshape(-1, 2)

    def render(self, regions: Regions) -> Array:
        results = []
        for row, image in enumerate(self._images):
            one = slice(row, row + 1)
            flips = None if regions.flips is None else regions.flips[one]
            own = replace(regions, corners=regions.corners[one], extents=regions.extents[one])
            own = replace(own, size=regions.size_of(row), flips=flips)
            results.append(widened(image.render(own))[0])
        if not isinstance(regions.size, tuple) or not results:
            return varying_image_column(results)
        for row, result in enumerate(results):
            if (result.shape, result.dtype) != (results[0].shape, results[0].dtype):
                where = self._chunk.records.place(self._chunk.origins[row])
                raise TransformError(
                    f"{where}: {self._user!r} gives {result.dtype} of shape {result.shape} here, "
                    f"and {results[0].dtype} of shape {results[0].shape} elsewhere. Match them."
                )
        return np.stack(results)


class _EncodedImages(Images):
    """Images that are not decoded yet, so that decoding can be limited to the regions."""

    def __init__(self, column: EncodedImages, chunk: Chunk) -> None:
        self._column, self._chunk = column, chunk
        self._decoders = column.decoders(chunk)
        self.size = column.spec.shape
        self.sizes = np.full((len(column), 2), self.size or 1, np.int64)
        for row, decoder in self._decoders.items():
            self.sizes[row] = decoder.height, decoder.width

    def render(self, regions: Regions) -> Array:
        spec, count = self._column.spec, len(self._column)
        assert spec.channels
        if isinstance(regions.size, tuple):
            new = np.zeros if regions.may_pad else np.empty  # a bad image's row is dropped
            images = new((count, *regions.size_of(0), spec.channels), spec.dtype)
        else:
            self._column.reserve(self._chunk, int(regions.size.prod(axis=1).sum()))
            shapes = [(*regions.size_of(row), spec.channels) for row in range(count)]
            images = objects([np.zeros(shape, spec.dtype) for shape in shapes])

        def decode(row: int) -> None:
            _decode_region(self._decoders[row], regions, row, images[row])

        self._column.for_each(self._chunk, self._decoders, decode)
        return images


def _decode_region(decoder: ImageDecoder, regions: Regions, row: int, out: Array) -> None:
    """Decode one row's region into `out`."""
    box, flip = regions.rows[row]
    if regions.interpolation is None:
        top, left = max(box.top, 0), max(box.left, 0)
        bottom = min(box.top + box.height, decoder.height)
        right = min(box.left + box.width, decoder.width)
        if bottom > top and right > left:
            pixels, part = decoder.decode_part(Box(top, left, bottom - top, right - left))
            region = [part.top + box.top - top, part.left + box.left - left, flip]
            out[...] = _crop(pixels[None], np.array([region], np.int64), out.shape[:2])[0]
        return
    shrink = 1
    # The decoder's shrinking would blur a filter that is sharper, or that samples single pixels.
    if regions.antialias and regions.interpolation == "bilinear":
        spare = min(box.height / out.shape[0], box.width / out.shape[1]) / _SHRINK_MARGIN
        while shrink < _MAX_SHRINK and 2 * shrink <= spare:
            shrink *= 2
    _resize(*decoder.decode_part(box, shrink), regions, flip, out)


def image_axes(shape: tuple[int, ...], user: object) -> Axes:
    """Split a row's shape into its frame axes, its (height, width) and its channel axis."""
    if len(shape) < 2 or 0 in shape:
        raise TransformError(
            f"{user!r} needs images, but a row has the shape {shape}. "
            "Give the feature a shape, or put ops.Reshape first."
        )
    if len(shape) == 2:
        return (), shape, ()
    if shape[-3] in (1, 3) and min(shape[-2:]) > 2 * Scaled.MAX_CHANNELS:
        raise TransformError(
            f"{user!r} needs height by width by channels, but the shape {shape} has its channels "
            "first. Put it before the ops.Transpose that made it so, or after one to (1, 2, 0)."
        )
    return shape[:-3], shape[-3:-1], shape[-1:]


def _crop(images: Array, regions: Array, size: tuple[int, ...]) -> Array:
    """Crop each image to `size`. Each row of `regions` is (top, left, flip)."""
    out = np.empty((len(images), *size, images.shape[-1]), images.dtype)
    pixel_bytes = images.shape[-1] * images.itemsize
    _core.crop_images(contiguous_rows(images), images.shape[1:3], pixel_bytes, regions, size, out)
    return out


def _resize(image: Array, box: Box, regions: Regions, flip: int, out: Array) -> None:
    if regions.interpolation == "nearest":
        rows = _nearest(box.top, box.height, out.shape[0], flip & FLIPS["vertical"])
        columns = _nearest(box.left, box.width, out.shape[1], flip & FLIPS["horizontal"])
        # A mask of the wrong size is a bad record, but is still rendered.
        image.take(rows, 0, mode="clip").take(columns, 1, out, mode="clip")
        return
    floats, cubic = image.dtype != np.uint8, regions.interpolation == "bicubic"
    result = out if not floats or out.dtype == np.float32 else np.empty(out.shape, np.float32)
    image = np.require(image, np.float32, ("C", "A")) if floats else np.ascontiguousarray(image)
    size = out.shape[:2]
    _core.resize_image(
        image, image.shape, box, floats, regions.antialias, size, result, flip, cubic
    )
    if result is out:
        return
    if cubic and out.dtype.kind != "f":  # it overshoots at sharp edges
        limits = None if out.dtype == bool else np.iinfo(out.dtype)
        result = result.astype(np.float64).clip(*((limits.min, limits.max) if limits else (0, 1)))
    out[...] = result if out.dtype.kind == "f" else np.rint(result)


def _nearest(start: float, length: float, count: int, mirrored: int) -> Ints:
    """For each of `count` output pixels, the source pixel that lies under its centre."""
    places = int(start) + np.arange(1, 2 * count, 2) * int(length) // (2 * count)
    return places[::-1] if mirrored else places
