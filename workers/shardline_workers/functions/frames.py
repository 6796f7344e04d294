"""Clips whose frames have no declared size, on their way from a function to the ops after it.

A function sees a row of `Steps(Image())` as *frames*: an object array with an array for each step.
Ops take such frames as the items of a Ragged, and give all those of one row the same draws.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardline_loader.data import Array, Column, Ragged, objects, offsets_of

from ..chunk import Chunk, Op
from .outputs import ragged_of


def is_frames(array: Array) -> bool:
    """Whether this row is an object array of one or more arrays."""
    return array.dtype == object and array.ndim == 1 and _starts_with_array(array)


def is_clip(array: Array) -> bool:
    """Whether this row is several images, as frames or in one array."""
    return is_frames(array) or (array.ndim == 4 and array.dtype != object)


def ragged_frames(clips: Sequence[Array]) -> Ragged:
    """The clips as rows of frames, which may differ in number and size."""
    frames = objects([frame for clip in clips for frame in clip])
    return Ragged(frames, offsets_of(list(map(len, clips))))


@dataclass(frozen=True)
class OnFrames(Op):
    """Wraps an op that follows a function, whose rows may each be the same number of frames.

    Such a column is an object array [rows, frames]. The op gets it as a Ragged, and its result
    becomes a plain array again.
    """

    op: Op
    names: Sequence[str]  # the columns that the op changes

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        clips: dict[str, Column] = {
            name: ragged_of(column)
            for name in self.names
            if isinstance(column := chunk.columns.get(name), np.ndarray)
            if column.dtype == object and column.ndim == 2 and _starts_with_array(column)
        }
        chunk = self.op._apply(chunk.replaced(clips), stage)
        return chunk.replaced({name: _plain(chunk.columns[name]) for name in clips})


def _starts_with_array(array: Array) -> bool:
    return isinstance(next(array.flat, None), np.ndarray)


def _plain(column: Column) -> Column:
    if not isinstance(column, Ragged):
        return column
    return column.values.reshape(len(column), int(column.lengths[0]), *column.values.shape[1:])
