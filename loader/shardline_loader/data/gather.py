"""Stores packed rows in the trainer, and unpacks any chosen rows into a batch's columns.

The shuffle buffer keeps its rows in these numbered slots. `fixed` are the rows' fixed parts and
`variable` their variable parts, as layout.py describes.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, Self

import numpy as np

from ..native import _core
from . import object_codec
from .columns import Array, Ints, Ragged, objects, offsets_of
from .encode import Packed
from .layout import ColumnLayout, Layout, fixed_offsets


class _Unpacking:
    """A layout's columns, sorted once by how they are unpacked, since batches come in thousands."""

    def __init__(self, layout: Layout, names: list[str]) -> None:
        self.layout, self.names = layout, names
        # Name, dtype and shape, and offset and size in the fixed part (of ragged rows' lengths).
        self.copied: list[tuple[str, np.dtype, tuple[int, ...], int, int]] = []
        # Name, shape, and the layout of bytes and coefficients that `scale_rows` takes.
        self.scaled: list[tuple[str, tuple[int, ...], tuple[int, ...]]] = []
        self.with_variable_parts = [form for form in layout if form.has_variable_part]
        for form, at in zip(layout, fixed_offsets(layout), strict=False):
            if form.kind == "scaled":
                scaling = (at, form.values, at + form.values, form.channels, form.run)
                self.scaled.append((form.name, form.shape, scaling))
            elif form.has_lengths:
                self.copied.append((form.name, np.dtype(np.int64), (), at, form.fixed_bytes))
            elif not form.has_variable_part:
                self.copied.append(
                    (form.name, np.dtype(form.dtype), form.shape, at, form.fixed_bytes)
                )


class Rows:
    """Slots for packed rows (layout.py). `variable` has a list for each variable part."""

    def __init__(self, unpacking: _Unpacking, fixed: Array, variable: list[list[bytes]]) -> None:
        self._unpacking, self.layout = unpacking, unpacking.layout
        self.fixed, self.variable = fixed, variable

    @classmethod
    def empty(cls, layout: Layout, names: list[str]) -> Self:
        """`names` is the order in which a batch shows the columns."""
        unpacking = _Unpacking(layout, names)
        fixed = np.empty((0, fixed_offsets(layout)[-1]), np.uint8)
        return cls(unpacking, fixed, [[] for _ in unpacking.with_variable_parts])

    @classmethod
    def of(cls, packed: Packed, names: list[str]) -> Self:
        rows = cls.empty(packed.layout, names)
        rows.grow(len(packed.fixed))
        rows.put(np.arange(len(rows)), packed, 0)
        return rows

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        fixed = np.concatenate([part.fixed for part in parts])
        lines = zip(*(part.variable for part in parts), strict=True)
        return cls(parts[0]._unpacking, fixed, [list(chain(*line)) for line in lines])

    def __len__(self) -> int:
        return len(self.fixed)

    def __getitem__(self, index: Ints) -> "Rows":
        variable = [_pick(line, index) for line in self.variable]
        return Rows(self._unpacking, self.fixed[index], variable)

    @property
    def nbytes(self) -> int:
        return self.fixed.nbytes + sum(len(part) + 8 for line in self.variable for part in line)

    def grow(self, count: int) -> None:
        """Add blank rows. The fixed parts grow in place, so nothing may view them."""
        for line in self.variable:
            line += [b""] * (count - len(line))
        self.fixed.resize((count, self.fixed.shape[1]), refcheck=False)

    def put(self, index: Ints, packed: Packed, start: int) -> None:
        """Copy consecutive rows, from `start` on, into these slots."""
        stop = start + len(index)
        _core.scatter_rows(self.fixed, self.fixed.shape[1], index, packed.fixed[start:stop])
        for line, (offsets, data) in zip(self.variable, packed.variable, strict=True):
            _core.store_variable_parts(line, index, data, offsets[start : stop + 1])

    def unpack(self, index: Ints) -> dict[str, Any]:
        """These rows as columns, in new arrays."""
        unpacking, fixed, count = self._unpacking, self.fixed, len(index)
        columns: dict[str, Any] = dict.fromkeys(unpacking.names)
        for name, shape, scaling in unpacking.scaled:
            columns[name] = out = np.empty((count, *shape), np.float32)
            _core.scale_rows(fixed, fixed.shape[1], index, scaling, out)
        fields = []
        for name, dtype, shape, offset, size in unpacking.copied:
            columns[name] = out = np.empty((count, *shape), dtype)
            fields.append((out, offset, size))
        _core.unpack_fields(fixed, fixed.shape[1], index, fields)
        for number, form in enumerate(unpacking.with_variable_parts):
            unpack = _unpack_objects if form.dtype == "object" else _unpack_numbers
            columns[form.name] = unpack(form, self.variable[number], index, columns[form.name])
        return columns


def _pick(variable: list[bytes], index: Ints) -> list[bytes]:
    return list(map(variable.__getitem__, index.tolist()))


def _unpack_numbers(
    form: ColumnLayout, variable: list[bytes], index: Ints, lengths: Ints
) -> Array | Ragged:
    result: Array | Ragged
    if form.kind == "ragged":
        room, offsets = -1, offsets_of(lengths)
        out = np.empty((offsets[-1], *form.shape), form.dtype)
        result = Ragged(out, offsets)
    else:
        room = max(lengths.tolist(), default=0) if form.length is None else form.length
        result = out = np.empty((len(index), room, *form.shape), form.dtype)
    _core.widen_rows(
        variable, index, lengths, form.values, room, form.pad or bytes(out.itemsize), out
    )
    return result


def _unpack_objects(
    form: ColumnLayout, variable: list[bytes], index: Ints, lengths: Ints
) -> Array | Ragged:
    items = list(map(object_codec.decode, _pick(variable, index)))
    if form.shape or form.has_lengths:
        items = list(chain.from_iterable(items))
    if not form.has_lengths:
        return objects(items).reshape(len(index), *form.shape)
    rows = Ragged(objects(items).reshape(lengths.sum(), *form.shape), offsets_of(lengths))
    if form.kind == "ragged":
        return rows
    return rows.to_padded(object_codec.decode(form.pad), form.length)
