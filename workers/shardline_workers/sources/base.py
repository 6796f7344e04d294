"""The interface of a source."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from shardline_loader.columns import Array
from shardline_loader.manifest import Cut, Manifest, Shard
from shardline_loader.tasks import Read, Settings

from ..chunk import Chunk

RECORD = "record"  # the column of unparsed records

# A task stops reading after this many bytes, however many ranges it was given.
MAX_TASK_BYTES = 8 * 2**20


@dataclass
class Workspace:
    """What one worker keeps for one job between its tasks."""

    settings: Settings = field(default_factory=Settings)
    parked: dict[int, Any] = field(default_factory=dict)  # open streams, least recently used first


class Source(ABC):
    @abstractmethod
    def manifest(self) -> Manifest: ...

    def label_names(self) -> dict[str, list[str]]:
        """By key, the names of the classes that its labels number."""
        return {}

    @abstractmethod
    def ranges(
        self, shard: Shard, cut: Cut, settings: Settings, progress: Callable[[int], None]
    ) -> tuple[Array, Array]:
        """Each range's number of records, and of bytes."""

    @abstractmethod
    def read(self, task: Read, workspace: Workspace) -> tuple[Chunk, bool]:
        """The task's first ranges, or all of them, and whether they end its stream."""
