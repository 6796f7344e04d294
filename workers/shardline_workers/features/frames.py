"""The stage that turns Picked columns into arrays, and so decodes the frames that rows have.

Steps of images stay encoded until here, so that Windows and clips can pick from them first.
"""

import math
from dataclasses import dataclass

import numpy as np

from shardline_loader.data import (
    Array,
    Column,
    Ints,
    Marked,
    Padded,
    Picked,
    Ragged,
    offsets_of,
    padded_like,
    take,
)
from shardline_loader.errors import SchemaError

from ..chunk import Chunk, Op, image_template, varying_image_column
from .image import EncodedImages
from .sizes import declared_bytes


@dataclass(frozen=True)
class Resolve(Op):
    """Resolves the column `name`, or else all that are Picked, but for those to `leave`."""

    name: str | None = None
    leave: frozenset[str] = frozenset()  # for a geometric op, which decodes only what it needs
    last: bool = False  # whether no op follows, so that the marks of padding can be dropped

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        names = [name for name, column in chunk.columns.items() if isinstance(column, Picked)]
        for name in names if self.name is None else [self.name]:
            chunk = chunk if name in self.leave else resolved(chunk, name)
        marked = {n: c.rows for n, c in chunk.columns.items() if isinstance(c, Marked)}
        return chunk.replaced(dict(marked)) if self.last else chunk


def resolved(chunk: Chunk, name: str) -> Chunk:
    """The chunk with this Picked column as an array or a Ragged. It may lose bad rows."""
    if isinstance(_picked(chunk, name).items, EncodedImages):
        _reject_too_large(_picked(chunk, name), chunk)
    chunk = chunk.without_faults()
    column = _picked(chunk, name)
    (index, counts), items = flat_index(column), column.items
    if isinstance(items, EncodedImages):
        values = take(items, index).decoded(chunk.items(counts))
    else:
        assert isinstance(items, np.ndarray)
        if column.like is not None:
            return chunk.replaced({name: _as_lists(items[index], column.like, chunk, name)})
        chunk.records.reserve(name, len(index) * items[:1].nbytes)
        values = items[index]
        if values.dtype.hasobject:  # a function may change its row's arrays in place
            for place, item in enumerate(values):
                values[place] = item.copy() if isinstance(item, np.ndarray) else item
    return chunk.replaced({name: as_rows(values, column.index, chunk, name)})


def _as_lists(lists: Array, like: Ragged | Padded, chunk: Chunk, name: str) -> Column:
    chunk.records.reserve(name, sum(each.nbytes for each in lists))
    none = like.rows if isinstance(like, Padded) else like
    rows = Ragged(np.concatenate([none.values, *lists]), offsets_of(list(map(len, lists))))
    return padded_like(like, rows)


def all_frames(column: Picked, chunk: Chunk) -> Ragged:
    """Decode a column of steps while it is being parsed. A bad record gets no frames."""
    _reject_too_large(column, chunk)
    (index, counts), good = flat_index(column), ~np.isin(chunk.origins, list(chunk.records.faults))
    images = take(column.items, index[np.repeat(good, counts)])
    return Ragged(images.decoded(chunk.items(counts * good)), offsets_of(counts * good))


def flat_index(column: Picked) -> tuple[Ints, Ints]:
    """All rows' item numbers, end to end, and how many each row has."""
    if isinstance(index := column.index, Ragged):
        return index.values, index.lengths
    return index.reshape(-1), np.full(len(index), math.prod(index.shape[1:]))


def _picked(chunk: Chunk, name: str) -> Picked:
    column = chunk.columns[name]
    assert isinstance(column, Picked)
    return column


def _reject_too_large(column: Picked, chunk: Chunk) -> None:
    """Check each record against its memory limit, since a small file can hold many pixels."""
    index, counts = flat_index(column)
    images, frames = take(column.items, index), chunk.items(counts)
    sizes = np.full(len(index), float(declared_bytes(images.spec)))
    if images.spec.shape is None:  # then only the headers tell
        for frame, decoder in images.decoders(frames).items():
            sizes[frame] *= decoder.height * decoder.width
    limit = chunk.records.settings.max_record_bytes
    for origin in np.flatnonzero(np.bincount(frames.origins, sizes) > limit).tolist():
        chunk.records.fail(
            origin,
            SchemaError,
            f"feature {images.key!r} decodes to more than {limit:,} bytes. Pick frames first, with "
            "ops.RandomClip or sl.Windows, or raise Options(max_record_bytes=).",
        )


def as_rows(values: Array, index: Array | Ragged, chunk: Chunk, name: str) -> Column:
    """Give the values of all rows' items, end to end, the form of a Picked's `index`."""
    if isinstance(index, Ragged):
        return Ragged(values, index.offsets)
    rows = values.reshape(*index.shape, *values.shape[1:])
    template = image_template(values[:0])
    if template is None or index.ndim == 1:
        return rows
    # Images of varying size: each row's frames become one array.
    stacked = []
    for row, frames in enumerate(rows):
        if len(shapes := {frame.shape for frame in frames}) > 1:
            problem = (
                f"the frames of {name!r} differ in shape: {sorted(shapes)}. Resize them first."
            )
            chunk.fail(row, SchemaError, problem)
        stacked.append(np.stack(frames if len(shapes) == 1 else frames[:1]))
    shape = (0, index.shape[1], *template.shape[1:])
    return varying_image_column(stacked, template.reshape(shape))
