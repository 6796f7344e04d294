"""The interface of a pipeline stage, which turns one chunk of rows into another."""

from abc import ABC, abstractmethod

from .rows import Chunk


class Op(ABC):
    """A pipeline stage. Its repr identifies it in errors and in the loader's statistics.

    Users handle op objects, so methods that only workers call start with an underscore.
    """

    @abstractmethod
    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        """Return the transformed chunk.

        `stage` is the op's position among the transforms, which seeds its random draws. A row's
        result must not depend on which other ranges of records share its chunk.
        """
