"""The state that a worker keeps between the tasks of one job."""

from dataclasses import dataclass, field

from shardline_loader.memory import Mapping

from ..crash_marker import CrashMarker
from ..pipeline import Pipeline
from ..sources import Workspace


@dataclass
class WorkerJob:
    """One dataset's pipeline, with the workspace that its source keeps between reads."""

    pipeline: Pipeline
    workspace: Workspace
    crash_marker: CrashMarker = field(default_factory=CrashMarker)
    root: bytes | None = None  # a remote worker's working folder
    memory: Mapping | None = None  # a local worker's
    growth: float = 0.0  # in the last read task, the bytes of packed rows for each stored byte
