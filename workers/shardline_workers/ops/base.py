"""The base class of the built-in ops."""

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
