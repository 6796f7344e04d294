"""The base class of feature specs."""

from abc import ABC, abstractmethod

from shardline_loader.data import Column

from ..chunk import Op
from .value_lists import ValueLists


class FeatureSpec(ABC):
    """Says which list to parse from each record, and decodes those lists into a column.

    Users handle spec objects, so members that only workers use start with an underscore.
    """

    key: str | None

    @property
    @abstractmethod
    def _kind(self) -> int:
        """The type of list to parse: BYTES, FLOAT or INT64."""

    @property
    @abstractmethod
    def _width(self) -> int | None:
        """How many values each record has, or None if that varies."""

    @property
    def _is_plain_scalar(self) -> bool:
        """Whether this is a single number, which needs no decoding if every record has it."""
        return False

    def _key(self, name: str) -> str:
        """The record's key to read for the column `name`."""
        return name if self.key is None else self.key

    def _other_keys(self, name: str) -> list[str]:
        """The int64 keys that `_decode` reads by itself, which are then not reported as unread."""
        return []

    @property
    def _optional(self) -> bool:
        """Whether a record may lack the key."""
        return self._width is None

    def _check(self, lists: ValueLists) -> None:
        """Reject rows that are malformed, or have the key as another kind or as a feature list."""
        lists.check_kinds()

    @abstractmethod
    def _decode(self, lists: ValueLists) -> Column:
        """Return the column, with a row for every record. Rejected rows may hold anything."""

    def _deferred_op(self, name: str) -> Op | None:
        """The op that finishes decoding, if `_decode` leaves work that a transform may take on."""
        return None


class Features(dict[str, FeatureSpec]):
    """A dict from column name to spec, whose repr can be pasted as code."""

    def __repr__(self) -> str:
        return "{\n" + "".join(f"    {name!r}: sl.{spec!r},\n" for name, spec in self.items()) + "}"
