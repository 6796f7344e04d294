"""Moves bounding boxes along with their image when it is cropped, resized or flipped.

Boxes are clipped to the cropped region and never removed, so that they stay aligned with their
labels. A box that lies outside the region is left with no area.
"""

import numpy as np

from shardline_loader.data import Array, Column, Ints, Ragged, padded_like, unpadded
from shardline_loader.errors import TransformError
from shardline_workers.chunk import Chunk
from shardline_workers.names import words_of

from ..values import numbers, widened
from .regions import FLIPS, Regions

_TOLERANCE = 0.5  # beyond the image's edges; boxes further out are surely in pixels
# For ymin, xmin, ymax and xmax, the words that may stand in the name of that side's column.
_SIDE_WORDS = (
    {"y", "min", "ymin", "miny", "top"},
    {"x", "min", "xmin", "minx", "left"},
    {"y", "max", "ymax", "maxy", "bottom"},
    {"x", "max", "xmax", "maxx", "right"},
)
_OTHER_WORDS = {"w", "h", "width", "height", "cx", "cy", "center", "centre"}
_OTHER_LAYOUTS = {"xyxy", "xywh", "cxcywh", "ltrb", "ltwh"}


def box_columns(boxes: object) -> str | tuple[str, ...]:
    """Check an op's `boxes=`, including that the names don't suggest another order of the sides."""
    if isinstance(boxes, str):
        if words_of(boxes) & _OTHER_LAYOUTS:
            raise ValueError(
                f"boxes must be (ymin, xmin, ymax, xmax), but the name {boxes!r} says otherwise. "
                "Reorder the values in a function, and return them under another name."
            )
        return boxes
    if not isinstance(boxes, list | tuple) or not (
        len(boxes) == len({name for name in boxes if isinstance(name, str)}) in (0, 4)
    ):
        raise ValueError(f"boxes names one column, or a list of four, not {boxes!r}")
    words = [words_of(name) for name in boxes]
    for name, own, fitting in zip(boxes, words, _SIDE_WORDS, strict=False):
        # A word that all four names have is a prefix, and says nothing about the side.
        if (own - own.intersection(*words) - fitting) & _OTHER_WORDS.union(*_SIDE_WORDS):
            raise ValueError(
                f"boxes lists its columns in the order ymin, xmin, ymax, xmax, but {name!r} is "
                f"out of place in {list(boxes)!r}. Reorder them, or compute those in a function."
            )
    return tuple(boxes)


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
        for axis, bit in enumerate((FLIPS["vertical"], FLIPS["horizontal"])):
            flipped = regions.flips[owners] & bit > 0
            moved[flipped, :, axis] = 1 - moved[flipped, ::-1, axis]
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
