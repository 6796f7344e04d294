"""Converts a worker's columns to the plain arrays and row dicts that users' functions see."""

from collections.abc import Container, Mapping
from itertools import repeat
from sys import getrefcount
from typing import Any, TypeAlias

import numpy as np

from shardline_loader.data import (
    Array,
    Column,
    Marked,
    Numbered,
    Padded,
    PaddedArrays,
    Ragged,
    Scaled,
    Spans,
    objects,
)
from shardline_loader.native import _core

Row: TypeAlias = dict[str, Any]

_ALONE = 2  # references to a value that only its dict holds: that one, and getrefcount's argument


def as_plain(column: Column) -> Array | Ragged:
    """The column as a function sees it: an array or a Ragged.

    A column that is padded to the batch's longest row stays ragged, since there is no batch yet.
    """
    match column:
        case Marked(rows) | PaddedArrays(rows):
            return rows
        case Numbered():
            return column.to_array()
        case Scaled():
            return column.widened()
        case Spans():
            return objects(_core.slice_bytes(column.data, column.starts, column.stops))
        case Padded():
            return column.rows if column.length is None else column.to_array()
    assert isinstance(column, np.ndarray | Ragged)
    return column


def holds_arrays(column: Array | Ragged) -> bool:
    """Whether the column's rows are arrays that may differ in shape."""
    if isinstance(column, Ragged):
        return True
    return column.dtype == object and column.ndim == 1 and isinstance(column[0], np.ndarray)


class Views:
    """Splits columns into row dicts, and remembers which column each array came from.

    If a function returns an array unchanged, its column can then be rebuilt as the same kind of
    container: ragged, padded or an object array.
    """

    def __init__(self, named: Container[str] = ()) -> None:
        """For arrays from the columns in `named`, the column's name is remembered too."""
        self._named = named
        self._sources: dict[int, tuple[Array, Column]] = {}  # holding the array keeps its id unique
        self._names: dict[int, tuple[Array, str]] = {}

    def values(self, column: Column) -> list[Any]:
        """The column's value for each row."""
        values = list(seen := as_plain(column))
        if holds_arrays(seen):
            self._sources |= {id(value): (value, column) for value in values}
        return values

    def rows(self, columns: Mapping[str, Column]) -> list[Row]:
        """A dict for each row."""
        # Filling the rows a column at a time takes half as long as a dict() for each.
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
        """The column that this array came from, if that column's rows may differ in shape."""
        found = self._sources.get(id(value))
        return found[1] if found else None

    def name(self, value: Any, default: str) -> str:
        """The name of the column that this array came from, or `default` if it is unknown."""
        return self._names.get(id(value), (None, default))[1]

    def detached(self, row: Row) -> Row:
        """Copy the row's arrays that are views, or that anything else refers to.

        A function may reuse the arrays that it returns, and the next may change them in place.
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
