"""The interface of a stage: a chunk in, a chunk out."""

from abc import ABC, abstractmethod

from .rows import Chunk


class Op(ABC):
    """Its repr names it in errors and in the loader's statistics.

    Users hold ops, so what only the workers call has an underscore.
    """

    @abstractmethod
    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        """`stage` is the op's place among the transforms, which keys its randomness.

        A row's result must not depend on which other ranges share its chunk.
        """
