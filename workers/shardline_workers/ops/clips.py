"""Ops that pick some frames of a video, or steps of any sequence, before any is decoded."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline_loader.checks import true_or_false, whole_number
from shardline_loader.data import Ints, Marked, Picked, Ragged, Scaled, offsets_of, unpadded
from shardline_loader.errors import TransformError

from ..chunk import Chunk, varying_image_column
from ..features import resolved
from .base import ColumnOp

_MAX_SPAN = 2**31
_VIEWS = 2**32  # keys a clip's draw, in place of its stage


def steps_of(chunk: Chunk, name: str, user: object) -> tuple[Any, Ragged]:
    """A column's steps, end to end and maybe still encoded, and each row's numbers among them."""
    column: Any = unpadded(chunk.column(name, user))
    if isinstance(column, Marked) and column.marks.values.any():
        raise TransformError(
            f"{user!r:.200} would take the padding of column {name!r} for steps. Read it without "
            "pad=."
        )
    column = column.widened() if isinstance(column, Scaled) else getattr(column, "rows", column)
    if isinstance(column, Picked):
        items, index = column.items, column.index
    elif isinstance(column, Ragged):
        items, index = column.values, Ragged(np.arange(len(column.values)), column.offsets)
    elif isinstance(column, np.ndarray) and column.ndim > 1:
        items = column.reshape(len(column) * column.shape[1], *column.shape[2:])
        index = np.arange(len(items)).reshape(column.shape[:2])
    elif isinstance(column, np.ndarray) and all(np.ndim(row) for row in column):
        items = varying_image_column([np.asarray(step) for row in column for step in row])
        index = Ragged(np.arange(len(items)), offsets_of(list(map(len, column))))
    else:
        raise TransformError(
            f"{user!r:.200} needs a sequence in each row, and column {name!r} has one value. "
            "Read it as sl.Steps."
        )
    if not isinstance(index, Ragged):
        index = Ragged(index.reshape(-1), np.arange(len(index) + 1) * index.shape[1])
    return items, index


@dataclass(frozen=True, repr=False, kw_only=True)
class Clip(ColumnOp):
    """Picks `length` steps, `stride` apart. Subclasses say where the first is."""

    length: int
    stride: int = 1
    repeat_last: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(length=whole_number("length", self.length, 1))
        self._set(stride=whole_number("stride", self.stride, 1))
        self._set(repeat_last=true_or_false("repeat_last", self.repeat_last))
        if self.length * self.stride > _MAX_SPAN:
            raise ValueError(f"length times stride must be at most {_MAX_SPAN:,}")

    @abstractmethod
    def _starts(self, spare: Ints, chunk: Chunk) -> Ints:
        """Each row's first step, from 0 to its number of `spare` steps."""

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        lengths, span = (
            steps_of(chunk, self.name, self)[1].lengths,
            (self.length - 1) * self.stride + 1,
        )
        for row in np.flatnonzero(lengths < (1 if self.repeat_last else span)).tolist():
            remedy = "Set repeat_last=True, or" if lengths[row] else "To leave it out,"
            chunk.fail(
                row,
                TransformError,
                f"{self!r} spans {span:,} steps, and this record has {lengths[row]:,}. "
                f"{remedy} use skip_errors=.",
            )
        chunk = chunk.without_faults()
        chunk.records.reserve(self.name, 8 * len(chunk) * self.length)
        items, index = steps_of(chunk, self.name, self)
        starts = self._starts(np.maximum(index.lengths - span, 0), chunk)
        steps = starts[:, None] + np.arange(self.length) * self.stride
        places = index.offsets[:-1, None] + np.minimum(steps, index.lengths[:, None] - 1)
        clipped = chunk.replaced({self.name: Picked(items, index.values[places])})
        encoded = isinstance(chunk.columns[self.name], Picked)  # then a later stage decodes it
        return clipped if encoded else resolved(clipped, self.name)


@dataclass(frozen=True, repr=False, kw_only=True)
class RandomClip(Clip):
    """Picks a clip at a uniformly random place in each video. Only its frames are decoded.

    Args:
        name: The column of sequences, such as one of `sl.Steps(sl.Image())`.
        length: The number of frames in a clip.
        stride: The distance from one to the next.
        repeat_last: Whether a video that is too short repeats its last frame. Otherwise it is a bad
            record.
        view: A row's clips with the same number share their draw, so that frames, masks and labels
            of one length stay together. Give another number for an independent clip.

    Example:
        >>> op = ops.RandomClip("frames", length=3, stride=2)
        >>> row = sl.Dataset.from_arrays({"frames": [range(10)]}, transform=op).head(1)[0]
        >>> np.diff(row["frames"]).tolist()
        [2, 2]
    """

    view: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(view=whole_number("view", self.view))

    def _starts(self, spare: Ints, chunk: Chunk) -> Ints:
        draws = chunk.draws((_VIEWS + self.view) % 2**64, 1)
        return (draws[:, 0] * (spare + 1)).astype(np.int64)


@dataclass(frozen=True, repr=False, kw_only=True)
class CenterClip(Clip):
    """Picks the clip in the middle of each video. Only its frames are decoded.

    Args:
        name, length, stride, repeat_last: As in `RandomClip`.

    Example:
        >>> op = ops.CenterClip("frames", length=2)
        >>> sl.Dataset.from_arrays({"frames": [range(10)]}, transform=op).head(1)[0]["frames"]
        array([4, 5])
    """

    def _starts(self, spare: Ints, chunk: Chunk) -> Ints:
        return spare // 2
