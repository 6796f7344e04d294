"""Moves bounding boxes along with their image when it is cropped, resized or flipped.

Boxes are clipped to the cropped region and never removed, so that they stay aligned with their
labels. A box that lies outside the region is left with no area.
"""

import numpy as np

from shardline_loader.data import Array, Column, Ints, Ragged, padded_like, unpadded
from shardline_loader.errors import TransformError
from shardline_workers.chunk import Chunk

from ..values import numbers, widened
from .regions import Regions

_TOLERANCE = 0.5  # beyond the image's edges; boxes further out are surely in pixels


def move_boxes(
    names: str | tuple[str, ...], sizes: Ints, regions: Regions, chunk: Chunk, user: object
) -> dict[str, Column]:
    """The moved box columns, for images of these sizes. `user` is the op that errors name."""
    listed = [names] if isinstance(names, str) else list(names)
    columns = [chunk.column(name, user) for name in listed]
    values, counts = zip(*(_flat(column, user) for column in columns), strict=True)
    if len(listed) == 1 and values[0].shape[1:][-1:] != (4,):
        raise TransformError(
            f"{user!r} needs boxes of four values, but {names!r} has items of the shape "
            f"{values[0].shape[1:]}. Use a spec like sl.VarLen('float32', (4,))."
        )
    even = (np.array(counts) == counts[0]).all(axis=0)
    for row in np.flatnonzero(~even).tolist():
        message = "differ in length. They must hold the four sides of the same boxes."
        chunk.fail(row, TransformError, f"the columns of {user!r} {message}")
    # Leave out the uneven rows, and lay the others' boxes end to end as pairs of corners.
    masks = [np.repeat(even, n).reshape(v.shape) for v, n in zip(values, counts, strict=True)]
    sides = [side[mask] for side, mask in zip(values, masks, strict=True)]
    boxes = np.stack(sides, axis=-1).reshape(-1, 2, 2).astype(np.float64)
    owners = np.repeat(np.arange(len(chunk)), even * counts[0] * len(listed) // 4)
    for row in np.unique(
        owners[(np.abs(boxes - 0.5) > 0.5 + _TOLERANCE).any(axis=(1, 2))]
    ).tolist():
        message = f"{user!r} needs boxes as fractions of the image. Divide them by its size."
        chunk.fail(row, TransformError, message)
    moved, results = _moved(boxes, owners, sizes, regions).reshape(-1, len(listed)), {}
    for name, column, mask, side in zip(listed, columns, masks, moved.T, strict=True):
        changed = np.zeros(mask.shape, np.float32)
        changed[mask] = side
        results[name] = _with_values(column, changed)
    return results


def _moved(boxes: Array, owners: Ints, sizes: Ints, regions: Regions) -> Array:
    """Move boxes of shape [boxes, 2 corners, (y, x)]. `owners` has each box's image."""
    pixels = boxes * sizes[owners, None] - regions.corners[owners, None]
    moved: Array = (pixels / regions.extents[owners, None]).clip(0, 1)
    if regions.flips is not None:
        flipped = regions.flips[owners]
        moved[flipped, :, 1] = 1 - moved[flipped, ::-1, 1]
    return moved


def _flat(column: Column, user: object) -> tuple[Array, Array]:
    """The column's values without padding, and how many each row has."""
    rows = unpadded(column)
    values = widened(numbers(rows.values if isinstance(rows, Ragged) else rows, user))
    items = rows.lengths if isinstance(rows, Ragged) else np.ones(len(values), np.int64)
    return values, items * np.prod(values.shape[1:], dtype=np.int64)


def _with_values(column: Column, values: Array) -> Column:
    rows = unpadded(column)
    return padded_like(column, Ragged(values, rows.offsets)) if isinstance(rows, Ragged) else values
