"""Columns and rows as users' functions see them."""

from collections.abc import Container, Mapping
from itertools import repeat
from sys import getrefcount
from typing import Any, TypeAlias

import numpy as np

from shardline_loader.data import Array, Column, Marked, Padded, Ragged, Scaled, Spans, objects
from shardline_loader.native import _core

Row: TypeAlias = dict[str, Any]

_ALONE = 2  # references to a value that only its dict holds: that one, and getrefcount's argument


def shown(column: Column) -> Array | Ragged:
    """Padding to the longest row has to wait for the batch, so such a column is still ragged."""
    match column:
        case Marked(rows):
            return rows
        case Scaled():
            return column.widened()
        case Spans():
            return objects(_core.slice_bytes(column.data, column.starts, column.stops))
        case Padded(rows, pad, length):
            return rows if length is None else rows.to_padded(pad, length)
    return column


def holds_arrays(column: Array | Ragged) -> bool:
    """Whether its rows are arrays that need not share a shape."""
    if isinstance(column, Ragged):
        return True
    return column.dtype == object and column.ndim == 1 and isinstance(column[0], np.ndarray)


class Views:
    """Hands out rows, and remembers the column of each array whose container would be lost."""

    def __init__(self, named: Container[str] = ()) -> None:
        """Of the arrays from the columns `named`, the column's name is remembered too."""
        self._named = named
        self._sources: dict[int, tuple[Array, Column]] = {}  # holding the array keeps its id unique
        self._names: dict[int, tuple[Array, str]] = {}

    def values(self, column: Column) -> list[Any]:
        values = list(seen := shown(column))
        if holds_arrays(seen):
            self._sources |= {id(value): (value, column) for value in values}
        return values

    def rows(self, columns: Mapping[str, Column]) -> list[Row]:
        # Filling them a column at a time takes half as long as a dict() for each.
        values = list(map(self.values, columns.values()))
        rows = list(map(dict.copy, repeat(dict.fromkeys(columns), len(values[0]))))
        for name, column in zip(columns, values, strict=True):
            for row, value in zip(rows, column, strict=True):
                row[name] = value
            if name in self._named:
                self._names |= {id(value): (value, name) for value in column}
        return rows

    @property
    def has_sources(self) -> bool:
        return bool(self._sources)

    def source(self, value: Any) -> Column | None:
        found = self._sources.get(id(value))
        return found[1] if found else None

    def name(self, value: Any, default: str) -> str:
        return self._names.get(id(value), (None, default))[1]

    def detached(self, row: Row) -> Row:
        """Makes the row's arrays its own, by copying those that anything else refers to.

        A function may use its arrays again, and the next may change them in place.
        """
        for name in row:
            if issubclass(type(row[name]), np.ndarray) and (
                getrefcount(row[name]) > _ALONE or not row[name].flags.owndata
            ):
                found = self._sources.get(id(row[name]))
                named = self._names and self._names.get(id(row[name]))
                row[name] = copy = row[name].copy()
                if named:
                    self._names[id(copy)] = copy, named[1]
                if found:
                    self._sources[id(copy)] = copy, found[1]
        return row
