"""What the client needs of whatever runs its tasks, and the form that runs them in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from shardline_loader.errors import Fault
from shardline_loader.tasks import Answer, Failed, Settings, Task
from shardline_workers.pipeline import Pipeline
from shardline_workers.sources import Workspace
from shardline_workers.tasks import WorkerJob, run_task

Expected = TypeVar("Expected")


@dataclass(eq=False)
class Request:
    task: Task
    stream: int | None = None
    progress: Callable[[int], None] = lambda _: None
    answer: Answer | None = None
    number: int = -1

    def fail(self, fault: Fault) -> None:
        self.answer = Failed(fault), []


class JobHandle(ABC):
    """One dataset's tasks."""

    @abstractmethod
    def ask(self, request: Request) -> None: ...

    @abstractmethod
    def forget(self, request: Request) -> None: ...

    @abstractmethod
    def exchange(self, needed: Request | None = None) -> None:
        """Send what was asked and fill in the answers that have come, waiting for `needed`'s."""

    @abstractmethod
    def close(self) -> None: ...

    def result(self, request: Request, expected: type[Expected]) -> tuple[Expected, list[Any]]:
        if request.answer is None:
            self.exchange(request)
        assert request.answer is not None
        header, frames = request.answer
        if isinstance(header, Failed):
            raise header.fault.error()
        assert isinstance(header, expected)
        return header, frames


class Backend(ABC):
    @property
    @abstractmethod
    def workers(self) -> int:
        """How many tasks can run while the client does something else."""

    @abstractmethod
    def open(self, pipeline: Pipeline, inferred: bytes, settings: Settings) -> JobHandle: ...

    @abstractmethod
    def close(self) -> None: ...


class InlineBackend(Backend):
    """Runs a task when its answer is needed."""

    def __init__(self) -> None:
        self._jobs: list[JobHandle] = []

    @property
    def workers(self) -> int:
        return 0

    def open(self, pipeline: Pipeline, inferred: bytes, settings: Settings) -> JobHandle:
        self._jobs.append(
            _InlineJob(WorkerJob(pipeline.with_inferred(inferred), Workspace(settings)))
        )
        return self._jobs[-1]

    def close(self) -> None:
        for job in self._jobs:
            job.close()


@dataclass
class _InlineJob(JobHandle):
    job: WorkerJob

    def ask(self, request: Request) -> None:
        pass

    def forget(self, request: Request) -> None:
        pass

    def exchange(self, needed: Request | None = None) -> None:
        if needed is not None:
            needed.answer = run_task(self.job, needed.task, needed.progress)

    def close(self) -> None:
        self.job.workspace.parked.clear()
