"""Packed rows in the client: received, moved between slots, and unpacked into a batch's columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, Self

import numpy as np

from . import object_codec
from .columns import Array, Ints, Ragged, objects, offsets_of
from .layout import Form, Layout, head_offsets
from .native import _core


@dataclass
class Rows:
    """`tails` has a line of bytes objects for each column with tails."""

    layout: Layout
    names: list[str]
    heads: Array
    tails: Array

    @classmethod
    def received(cls, layout: Layout, names: list[str], count: int, frames: Sequence[Any]) -> Self:
        """The heads view the first frame, and keep it alive; the tails are copies."""
        heads, sizes, *blobs = frames
        tails = np.empty((len(blobs), count), object)
        for line, (blob, lengths) in enumerate(
            zip(blobs, np.frombuffer(sizes, np.int64).reshape(tails.shape), strict=True)
        ):
            offsets = offsets_of(lengths)
            tails[line] = objects(_core.slice_bytes(blob, offsets[:-1], offsets[1:]))
        size = head_offsets(layout)[-1]
        return cls(layout, names, np.frombuffer(heads, np.uint8).reshape(count, size), tails)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        heads = np.concatenate([part.heads for part in parts])
        tails = np.concatenate([part.tails for part in parts], axis=1)
        return cls(parts[0].layout, parts[0].names, heads, tails)

    def __len__(self) -> int:
        return len(self.heads)

    def __getitem__(self, index: Ints | slice) -> "Rows":
        return Rows(self.layout, self.names, self.heads[index], self.tails[:, index])

    def grow(self, count: int) -> None:
        """Add blank rows. The heads grow in place, so nothing may be viewing them."""
        blank = np.full((len(self.tails), count - len(self)), b"", object)
        self.tails = np.concatenate([self.tails, blank], axis=1)
        self.heads.resize((count, self.heads.shape[1]), refcheck=False)

    def put(self, index: Ints, rows: "Rows") -> None:
        _core.scatter_rows(self.heads, self.heads.shape[1], index, rows.heads)
        for ours, theirs in zip(self.tails, rows.tails, strict=True):
            ours[index] = theirs

    def unpack(self, index: Ints) -> dict[str, Any]:
        """These rows as columns, in new arrays."""
        count, size = len(index), self.heads.shape[1]
        columns: dict[str, Any] = dict.fromkeys(self.names)
        fields, later = [], []
        for form, dtype, shape, offset, head_bytes, direct in _steps(self.layout):
            columns[form.name] = out = np.empty((count, *shape), dtype)
            if form.kind == "scaled":
                values = head_bytes - 8 * form.channels
                scaling = (offset, values, offset + values, form.channels, form.run)
                _core.scale_rows(self.heads, size, index, scaling, out)
                continue
            if head_bytes:
                fields.append((out, offset, head_bytes))
            if not direct:
                later.append(form)
        _core.unpack_fields(self.heads, size, index, fields)
        for form, line in zip(later, self.tails, strict=True):
            unpack = _unpack_objects if form.dtype == "object" else _unpack_numbers
            columns[form.name] = unpack(form, line[index].tolist(), columns[form.name])
        return columns


@lru_cache(maxsize=64)
def _steps(layout: Layout) -> list[tuple[Form, np.dtype, tuple[int, ...], int, int, bool]]:
    """Per column, what its part of the head unpacks to: its values, or else its rows' lengths."""
    return [
        (form, np.dtype(np.int64), (), offset, form.head_bytes, False)
        if form.has_tail
        else (form, np.dtype(form.dtype), form.shape, offset, form.head_bytes, True)
        for form, offset in zip(layout, head_offsets(layout), strict=False)
    ]


def _unpack_numbers(form: Form, tails: list[bytes], lengths: Ints) -> Array | Ragged:
    result: Array | Ragged
    if form.kind == "ragged":
        offsets = offsets_of(lengths)
        out = np.empty((offsets[-1], *form.shape), form.dtype)
        result = Ragged(out, offsets)
    else:
        length = int(lengths.max(initial=0)) if form.length is None else form.length
        offsets = np.arange(len(tails) + 1) * length
        result = out = np.empty((len(tails), length, *form.shape), form.dtype)
    pad = form.pad or bytes(out.itemsize)
    _core.widen_rows(tails, lengths * form.values, offsets * form.values, pad, out)
    return result


def _unpack_objects(form: Form, tails: list[bytes], lengths: Ints) -> Array | Ragged:
    items = list(map(object_codec.decode, tails))
    if form.shape or form.has_lengths:
        items = list(chain.from_iterable(items))
    if not form.has_lengths:
        return objects(items).reshape(len(tails), *form.shape)
    rows = Ragged(objects(items).reshape(lengths.sum(), *form.shape), offsets_of(lengths))
    if form.kind == "ragged":
        return rows
    return rows.to_padded(object_codec.decode(form.pad), form.length)
