"""Unparsed records of formats other than Example, such as Parquet rows and tar samples."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from shardline_loader.data import Array, Ints, Spans, Unparsed
from shardline_loader.native import _core


class Level(NamedTuple):
    """One level of lists. List `i` has the next level's items `offsets[i]` to `offsets[i + 1]`."""

    offsets: Ints
    nulls: Array | None = None  # a mask of the lists that are null, and so empty


class Stored(NamedTuple):
    """One key's values in some records. Without `levels`, each record has one value."""

    values: Array | Spans  # numbers of any dtype, or byte strings. Anything where they are null.
    nulls: Array | None = None  # a mask of the values that are null or missing
    levels: tuple[Level, ...] = ()  # outermost first
    problems: Mapping[int, str] = {}  # by row, for bad records: it continues "feature 'key' ..."

    def tolist(self) -> list[Any]:
        """Each record's value, or nested lists of values, with None for a null."""
        if isinstance(values := self.values, Spans):
            items = _with_nulls(
                _core.slice_bytes(values.data, values.starts, values.stops), self.nulls
            )
        else:
            items = _with_nulls(values.tolist(), self.nulls)
        for offsets, nulls in reversed(self.levels):
            items = _with_nulls([items[a:b] for a, b in pairwise(offsets.tolist())], nulls)
        return items


def _with_nulls(items: list[Any], nulls: Array | None) -> list[Any]:
    for place in () if nulls is None else nulls.nonzero()[0].tolist():
        items[place] = None
    return items


class KeyedRecords(Unparsed):
    """A chunk's column of unparsed records, whose values are found by key."""

    @abstractmethod
    def keys(self) -> Mapping[str, Array | None]:
        """Each key that a record has, with a mask of those records, or None for all."""

    @abstractmethod
    def stored(self, key: str, numbers: bool) -> Stored:
        """The key's values. If the spec asks for `numbers`, a format may convert to those."""

    @abstractmethod
    def describe_null(self, key: str) -> Callable[[int], str]:
        """For a row with a null, the words after "feature 'key'", such as "is null"."""
