"""The base class of feature specs."""

from abc import ABC, abstractmethod

from shardline_loader.data import Column

from ..chunk import Op
from .value_lists import ValueLists


class FeatureSpec(ABC):
    """Which list a column needs from each record, and how to decode it.

    Users hold specs, so what only the workers call has an underscore.
    """

    key: str | None

    @property
    @abstractmethod
    def _kind(self) -> int: ...

    @property
    @abstractmethod
    def _width(self) -> int | None:
        """How many values each record has, or None if that varies."""

    @property
    def _is_plain_scalar(self) -> bool:
        """Whether it is one number, which needs no decoding as long as every record has it."""
        return False

    def _key(self, name: str) -> str:
        """The key that it reads for the column of this name."""
        return name if self.key is None else self.key

    @property
    def _optional(self) -> bool:
        """Whether a record without the key is a good one."""
        return self._width is None

    def _check(self, lists: ValueLists) -> None:
        """Reject the rows that are malformed, of another kind, or in the feature lists."""
        lists.check_kinds()

    @abstractmethod
    def _decode(self, lists: ValueLists) -> Column:
        """The column. Rows that it rejects may hold anything."""

    def _deferred_op(self, name: str) -> Op | None:
        """The op that completes the column, if `_decode` leaves work that another op may do."""
        return None


class Features(dict[str, FeatureSpec]):
    """Specs by column, which print as code to paste."""

    def __repr__(self) -> str:
        return "{\n" + "".join(f"    {name!r}: sl.{spec!r},\n" for name, spec in self.items()) + "}"
