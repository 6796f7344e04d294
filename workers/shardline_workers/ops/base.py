"""The interface of a transform, and the base of those that users give a column's name."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ..chunk import Chunk
from ..specs import Spec


class Op(ABC):
    """Its repr names it in errors and in the loader's statistics.

    Users hold ops, so what only the workers call has an underscore.
    """

    @abstractmethod
    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        """`stage` is the op's place among the transforms, which keys its randomness.

        A row's result must not depend on which other ranges share its chunk.
        """


@dataclass(frozen=True, repr=False)
class ColumnOp(Spec, Op):
    """It works on the column `name`. All its other arguments are keywords."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(
                f"ops.{type(self).__name__} takes one column's name first, such as 'image', "
                f"not {self.name!r:.80}"
            )
