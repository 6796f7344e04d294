"""The op that packs documents into rows."""

import copy
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np

from shardline_loader.checks import holds, true_or_false, whole_number
from shardline_loader.data import (
    Array,
    Column,
    Ints,
    Marked,
    Numbered,
    Ragged,
    offsets_of,
    take,
    unpadded,
)
from shardline_loader.errors import TransformError
from shardline_loader.native import _core
from shardline_loader.plan import derive, permutation

from ..chunk import Chunk
from ..functions import as_plain, ragged_of
from . import arrangement
from .arrangement import Segments
from .row_maker import RowMaker, made_chunk

_ADDED: tuple[Literal["segment_ids", "positions"], ...] = "segment_ids", "positions"
_MAX_LENGTH = 2**24


@dataclass(frozen=True, repr=False)
class Pack(RowMaker):
    """A transform that fills rows of `length` items with several documents each.

    It adds two int32 columns: "segment_ids" numbers a row's documents from 1, and "positions"
    numbers each one's items from 0. Both are 0 on padding. Every other column becomes a Ragged with
    one item for each document in the row. Empty documents are left out.

    The rows are counted once before the first batch, so the loader keeps `len()`, even steps and
    resuming at any world size. After a function, `Pack` has the limits of `FlatMap` instead.

    Args:
        names: The column to pack, or a list of columns that are equally long in each record.
        length: The number of items in a row.
        split: Whether to concatenate the documents, and cut them at the ends of rows. By default
            documents stay whole, and one that is longer than `length` is a bad record.
        truncate: Whether to cut off a whole document that is longer than `length`.
        max_segments: The most documents in one row.
        pad: The value to pad with, or a dict with one for each column.

    Example:
        >>> columns = {"tokens": sl.Ragged(np.arange(1, 8), np.array([0, 3, 5, 7]))}
        >>> dataset = sl.Dataset.from_arrays(columns, transform=sl.Pack("tokens", length=6))
        >>> [(row["tokens"].tolist(), row["segment_ids"].tolist()) for row in dataset.head()]
        [([1, 2, 3, 4, 5, 0], [1, 1, 1, 2, 2, 0]), ([6, 7, 0, 0, 0, 0], [1, 1, 0, 0, 0, 0])]
    """

    names: str | Sequence[str]
    length: int = 2048
    _: KW_ONLY
    split: bool = False
    truncate: bool = False
    max_segments: int | None = None
    pad: Any = 0

    def __post_init__(self) -> None:
        names = self._names if isinstance(self.names, str | Sequence) else []
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError(
                f"Pack takes a column's name, or a list of them, not {self.names!r:.80}"
            )
        if len(set(names)) < len(names):
            raise ValueError(f"Pack has a column twice in {names}")
        self._set(
            names=names if len(names) > 1 else names[0],
            length=whole_number("length", self.length, 1),
            split=true_or_false("split", self.split),
            truncate=true_or_false("truncate", self.truncate),
        )
        if self.length > _MAX_LENGTH:
            raise ValueError(f"length must be at most {_MAX_LENGTH:,}, not {self.length:,}")
        if self.max_segments is not None:
            self._set(max_segments=whole_number("max_segments", self.max_segments, 1))
        if self.split and self.truncate:
            raise ValueError("split=True keeps every item, so there is nothing to truncate")
        if isinstance(self.pad, Mapping):
            self._set(pad=dict(self.pad))
            if self.pad.keys() != set(names):
                raise ValueError(f"pad= has values for {list(self.pad)}, and Pack packs {names}")
        if any(np.ndim(pad) or not holds("float64", pad) for pad in map(self._pad, names)):
            raise TypeError(f"pad must be a number, or a dict of numbers, not {self.pad!r:.80}")

    @property
    def _names(self) -> list[str]:
        return [self.names] if isinstance(self.names, str) else list(self.names)

    def _pad(self, name: str) -> Any:
        return self.pad[name] if isinstance(self.pad, dict) else self.pad

    @property
    def _settings(self) -> str:
        return repr(replace(self, pad=0))

    def _as_last_stage(self) -> Self:
        """With no stage to read them, the segment ids and positions can wait for the batch."""
        last = copy.copy(self)
        last._set(_is_last=True)
        return last

    def _made(self, chunk: Chunk) -> Ints:
        return self._arranged(chunk, 0)[2]

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        chunk, segments, _ = self._arranged(chunk, stage)
        bounds = np.searchsorted(segments.rows, np.arange(segments.row_count + 1))
        made = made_chunk(chunk, Ragged(segments.documents, bounds))
        return made.replaced(self._columns(chunk, segments, bounds)) if len(made) else made

    def _arranged(self, chunk: Chunk, stage: int) -> tuple[Chunk, Segments, Ints]:
        """The good and wanted documents, their segments, and each range's number of rows."""
        if len(chunk := chunk.only_wanted().without_faults()):
            self._reject_bad_lengths(chunk)
        chunk, records = chunk.without_faults(), chunk.records
        lengths = self._items(chunk, self._names[0]).lengths if len(chunk) else chunk.origins
        (filled,) = lengths.nonzero()
        numbers = np.arange(len(records.ranges) + 1)
        bounds = np.searchsorted(records.range_of[chunk.origins[filled]], numbers)
        parts, counts, rows = [np.empty((4, 0), np.int64)], [], 0
        for (start, stop), (shard, record, *_) in zip(
            pairwise(bounds.tolist()), records.ranges.tolist(), strict=True
        ):
            key = derive(records.key, shard, record, stage) if records.shuffled else None
            own = self._arrange(lengths[filled[start:stop]].astype(np.int64), key)
            parts.append(np.stack([own.rows + rows, filled[start + own.documents], *own[2:]]))
            counts.append(own.row_count)
            rows += own.row_count
        return chunk, Segments(*np.concatenate(parts, axis=1)), np.array(counts, np.int64)

    def _arrange(self, lengths: Ints, key: int | None) -> Segments:
        most = self.max_segments or sys.maxsize
        if not self.split:
            return arrangement.whole(np.minimum(lengths, self.length), self.length, most)
        # With max_segments, the number of rows would depend on the order.
        in_order = key is None or self.max_segments
        order = np.arange(len(lengths)) if in_order else permutation(len(lengths), key or 0)
        return arrangement.split(lengths, order, self.length, most)

    def _reject_bad_lengths(self, chunk: Chunk) -> None:
        first, *others = self._names
        lengths = self._items(chunk, first).lengths
        for name in others:
            own = self._items(chunk, name).lengths
            for row in np.flatnonzero(own != lengths).tolist():
                chunk.fail(
                    row,
                    TransformError,
                    f"{first!r} has {lengths[row]:,} items and {name!r} has {own[row]:,}, so they "
                    "can't be packed together. Make them equally long.",
                )
        if self.split or self.truncate:
            return
        for row in np.flatnonzero(lengths > self.length).tolist():
            chunk.fail(
                row,
                TransformError,
                f"{first!r} has {lengths[row]:,} items, more than Pack's length={self.length}. "
                "Raise the length, or set split=True or truncate=True.",
            )

    def _items(self, chunk: Chunk, name: str) -> Ragged:
        column = chunk.column(name, self)
        if isinstance(column, Marked) and column.marks.values.any():
            raise TransformError(
                f"{self!r} would pack the padding of column {name!r}. Read it without pad=."
            )
        rows = as_plain(unpadded(column))
        values = rows.values if isinstance(rows, Ragged) else rows
        if values.dtype.hasobject or (values is rows and values.ndim < 2):
            raise TransformError(
                f"{self!r} needs a list of numbers in each record, which column {name!r} is not. "
                "Read it as sl.VarLen, or tokenize it in a function first."
            )
        return rows if isinstance(rows, Ragged) else ragged_of(rows)

    def _columns(self, chunk: Chunk, segments: Segments, bounds: Ints) -> dict[str, Column]:
        """`bounds` has each row's first segment, and then their total."""
        for name in chunk.columns.keys() & set(_ADDED):
            raise TransformError(
                f"Pack adds a column {name!r}, and the rows have one. Rename that."
            )
        packed = {name: self._items(chunk, name) for name in self._names}
        shape, sizes = (segments.row_count, self.length), segments.sizes
        item_bytes = sum(r.values.itemsize * math.prod(r.values.shape[1:]) for r in packed.values())
        remedy = "Lower the length, or raise max_segments"
        self._require_room(chunk.records, shape[0], self.length * (8 + item_bytes), remedy)
        ends, firsts = offsets_of(sizes), bounds[segments.rows]
        places = segments.rows * self.length + ends[:-1] - ends[firsts]
        spare, row_ends = (
            self.length - np.diff(ends[bounds]),
            np.arange(1, len(bounds)) * self.length,
        )
        columns: dict[str, Column] = {}
        for name, column in chunk.columns.items():
            if name not in packed:
                columns[name] = Ragged(self._by_segment(name, column, segments.documents), bounds)
                continue
            items, pad = packed[name], self._pad(name)
            if not holds(items.values.dtype, pad):
                raise TransformError(
                    f"{self!r} pads column {name!r} with {pad!r}, which {items.values.dtype} can't "
                    "hold. Use another pad value, or a wider dtype."
                )
            starts = items.offsets[segments.documents].astype(np.int64) + segments.starts
            columns[name] = out = np.empty((*shape, *items.values.shape[1:]), items.values.dtype)
            _copy(items.values, starts, sizes, out, places)
            _copy(np.full_like(out[0], pad), 0 * spare, spare, out, row_ends - spare)
        for name in _ADDED:
            numbered = Numbered(Ragged(np.ascontiguousarray(sizes), bounds), self.length, name)
            columns[name] = numbered if vars(self).get("_is_last") else numbered.to_array()
        return columns

    def _by_segment(self, name: str, column: Column, documents: Ints) -> Array:
        if isinstance(values := as_plain(take(column, documents)), Ragged):
            raise TransformError(
                f"{self!r} keeps one value of column {name!r} for each document, but that column "
                f"is ragged. Pack it too, as in sl.Pack({[*self._names, name]}), or leave it out."
            )
        return values


def _copy(items: Array, starts: Ints, sizes: Ints, rows: Array, places: Ints) -> None:
    """Copy the runs of `items` from `starts` to `places` among the items of all `rows`."""
    width = rows[0, :1].nbytes
    data, flat = (np.ascontiguousarray(each).reshape(-1).view(np.uint8) for each in (items, rows))
    _core.copy_spans(data, starts * width, (starts + sizes) * width, flat, places * width)
