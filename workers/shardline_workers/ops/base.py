"""The interface of a transform."""

from abc import ABC, abstractmethod

from ..chunk import Chunk


class Op(ABC):
    """Its repr names it in errors and in the loader's statistics."""

    @abstractmethod
    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        """`stage` is the op's place among the transforms, which keys its randomness.

        A row's result must not depend on which other ranges share its chunk.
        """
