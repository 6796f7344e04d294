"""What a worker holds for one job between that job's tasks."""

from dataclasses import dataclass, field

from ..crash_marker import CrashMarker
from ..pipeline import Pipeline
from ..sources import Workspace


@dataclass
class WorkerJob:
    pipeline: Pipeline
    workspace: Workspace
    crash_marker: CrashMarker = field(default_factory=CrashMarker)
    root: bytes | None = None  # a remote worker's working folder
