"""Moves segmentation masks along with their image, by nearest neighbour.

A mask has its image's frame axes, if any, then height and width, and may end in a channel axis. A
mask of two axes serves all frames. A ragged column holds a mask for each frame of a ragged column
of images, or else any number of masks for the row's image, such as one for each object.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from shardline_loader.data import Array, Column, Ints, Ragged, padded_like, runs, unpadded
from shardline_loader.errors import TransformError
from shardline_workers.chunk import Chunk, varying_image_column
from shardline_workers.features import EncodedImages

from ..base import ColumnOp
from ..values import numbers, widened
from .regions import Axes, Images, Regions, image_axes, images_of, take_or_ones


class ImageOp(ColumnOp):
    """An op on a column of images, which must treat a column of masks differently."""

    _on_mask = False  # whether the column `name` is itself a mask

    def _for_mask(self) -> Self:
        """A copy that treats its own column as a mask."""
        marked = copy(self)
        marked._set(_on_mask=True)
        return marked


def with_masks_decoded(chunk: Chunk, names: tuple[str, ...], user: object) -> Chunk:
    """Decode these columns if they are still encoded. Masks are always decoded whole."""
    columns = {name: chunk.column(name, user) for name in names}
    return chunk.replaced(
        {name: c.decoded(chunk) for name, c in columns.items() if isinstance(c, EncodedImages)}
    )


def lone_mask_axes(shape: tuple[int, ...], user: object) -> Axes:
    """The axes of a mask that an op is applied to directly, with no image to compare it with."""
    if len(shape) > 2 and shape[-1] != 1:
        raise TransformError(
            f"{user!r} can't tell the height and width of a mask of the shape {shape}. Name it in "
            "masks= of an op on its image, or add a last axis of 1 with ops.Reshape."
        )
    return image_axes(shape, user)


def _mask_axes(frame_axes: int, shape: tuple[int, ...], user: object) -> Axes:
    if len(shape) < 2 or 0 in shape:
        raise TransformError(
            f"{user!r} needs masks of height by width, but one has the shape {shape}. "
            "Read it with sl.Mask, or give the feature a shape."
        )
    if len(shape) in (2, frame_axes + 2):
        return shape[:-2], shape[-2:], ()
    return shape[:-3], shape[-3:-1], shape[-1:]


@dataclass(frozen=True)
class MaskMover:
    """Gives masks the regions that the op `user` has picked for `images`."""

    images: Images
    regions: Regions
    frames: Ragged | None  # the images' column, if it is ragged; each item then has a region
    chunk: Chunk
    user: object

    def moved(self, name: str, fill: Any) -> Column:
        """The moved column. `fill` is the value for padding, or None if that is a bad record."""
        column = self.chunk.column(name, self.user)
        rows = unpadded(column)
        if isinstance(rows, Ragged):
            items = self.chunk.items(rows.lengths)
            values = self._render(name, rows.values, self._owners(name, rows), fill, items)
            return padded_like(column, Ragged(values, rows.offsets))
        if self.frames is not None:
            raise TransformError(
                f"{self.user!r} has a ragged column of images, so {name!r} must be ragged too, "
                "with a mask for each frame. Read it with sl.Steps(sl.Mask())."
            )
        return self._render(name, rows, np.arange(len(self.chunk)), fill, self.chunk)

    def _owners(self, name: str, masks: Ragged) -> Ints:
        """For each of a ragged column's masks, the index of its image, or -1 if it has none."""
        if self.frames is None:
            return np.repeat(np.arange(len(masks)), masks.lengths)
        uneven = masks.lengths != self.frames.lengths
        for row in np.flatnonzero(uneven).tolist():
            counts = f"{self.frames.lengths[row]:,} frames and {masks.lengths[row]:,} masks"
            message = f"{self.user!r} finds {counts} in {name!r}. Each frame needs one mask."
            self.chunk.fail(row, TransformError, message)
        owners = runs(self.frames.offsets[:-1], masks.lengths)
        return np.where(np.repeat(uneven, masks.lengths), -1, owners)

    def _render(self, name: str, column: Column, owners: Ints, fill: Any, chunk: Chunk) -> Array:
        """Render the masks, of which `chunk` has the rows and `owners` the images."""
        regions, sizes = self.regions.take(owners), take_or_ones(self.images.sizes, owners)
        is_varying = isinstance(column, np.ndarray) and column.dtype == object and column.ndim == 1
        if not isinstance(regions.size, tuple) and not is_varying:
            array = widened(numbers(column, self.user))  # results vary in size, as the images' do
            column = varying_image_column(list(array), array[:0])
        masks = images_of(column, chunk, self.user, partial(_mask_axes, self.images.frame_axes))
        for row in np.flatnonzero((masks.sizes != sizes).any(axis=1)).tolist():
            own, wanted = tuple(masks.sizes[row].tolist()), tuple(sizes[row].tolist())
            message = (
                f"{self.user!r} finds a mask of the height and width {own} in {name!r}, but its "
                f"image has {wanted}. Give them one size, and put any channels last."
            )
            chunk.fail(row, TransformError, message)
        if fill is None and regions.may_pad:
            outside = (regions.corners < 0) | (regions.corners + regions.extents > sizes)
            for row in np.flatnonzero(outside.any(axis=1)).tolist():
                chunk.fail(row, TransformError, needs_fill(self.user, name))
        nearest = regions.interpolation and "nearest"
        return widened(masks.render(replace(regions, interpolation=nearest, fill=fill or 0)))


def needs_fill(user: object, name: str) -> str:
    """The error message for an op that pads the mask `name`, and has no value to pad it with."""
    return (
        f"{user!r} pads the mask {name!r}, and no class suits every dataset. Give it mask_fill=, "
        "such as the class that your loss ignores."
    )
