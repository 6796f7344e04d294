"""The base classes of the built-in ops."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..chunk import Op
from ..printed_as_code import PrintedAsCode


@dataclass(frozen=True, repr=False)
class ColumnOp(PrintedAsCode, Op):
    """An op that works on the column `name`. All other arguments are keywords."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(
                f"ops.{type(self).__name__} takes one column's name first, such as 'image', "
                f"not {self.name!r:.80}"
            )


@dataclass(frozen=True, repr=False)
class ManyColumnsOp(PrintedAsCode, Op):
    """An op that works on the columns `names`, and leaves all others alone."""

    names: str | Sequence[str]

    def __post_init__(self) -> None:
        op = f"ops.{type(self).__name__}"
        # A set's order differs from run to run.
        ordered = isinstance(self.names, Iterable) and not isinstance(self.names, set | frozenset)
        names = self._names if ordered else []
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError(
                f"{op} takes a column's name first, or a list of them, not {self.names!r:.80}"
            )
        if len(set(names)) < len(names):
            raise ValueError(f"{op} has a column twice in {names}")
        self._set(names=str(names[0]) if len(names) == 1 else list(map(str, names)))

    @property
    def _names(self) -> list[str]:
        return [self.names] if isinstance(self.names, str) else list(self.names)
