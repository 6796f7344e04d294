"""Unparsed records of formats other than Example, such as Parquet rows and tar samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

from shardline_loader.data import Array, Ints, Spans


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


class KeyedRecords(ABC):
    """A chunk's column of unparsed records, whose values are found by key."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: Ints) -> Self:
        """These records."""

    @abstractmethod
    def keys(self) -> Mapping[str, Array | None]:
        """Each key that a record has, with a mask of those records, or None for all."""

    @abstractmethod
    def stored(self, key: str, numbers: bool) -> Stored:
        """The key's values. If the spec asks for `numbers`, a format may convert to those."""

    @abstractmethod
    def describe_null(self, key: str) -> Callable[[int], str]:
        """For a row with a null, the words after "feature 'key'", such as "is null"."""
