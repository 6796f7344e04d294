"""The interface through which a loader runs tasks, and the in-process backend for `workers=0`."""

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
    """A submitted task, like a future: `answer` is filled in when the result arrives."""

    task: Task
    stream: int | None = None  # tasks with the same stream run on the same worker
    progress: Callable[[int], None] = lambda _: None  # called with the bytes indexed so far
    answer: Answer | None = None
    number: int = -1  # within its job; set on submission

    def fail(self, fault: Fault) -> None:
        self.answer = Failed(fault), []


class JobHandle(ABC):
    """Submits the tasks of one job (one dataset), and collects their results."""

    @abstractmethod
    def submit(self, request: Request) -> None:
        """Queues a request, which the next `exchange` sends."""

    @abstractmethod
    def cancel(self, request: Request) -> None:
        """Cancels a request whose result is no longer needed."""

    @abstractmethod
    def exchange(self, needed: Request | None = None) -> None:
        """Sends the submitted requests, and fills in the answers that have arrived.

        If `needed` is given, blocks until that request has its answer.
        """

    @abstractmethod
    def close(self) -> None: ...

    def result(self, request: Request, expected: type[Expected]) -> tuple[Expected, list[Any]]:
        """Waits for a request's result, and returns its header and frames, or raises its error."""
        if request.answer is None:
            self.exchange(request)
        assert request.answer is not None
        header, frames = request.answer
        if isinstance(header, Failed):
            raise header.fault.error()
        assert isinstance(header, expected)
        return header, frames


class Backend(ABC):
    """Runs a loader's tasks, either in this process or on workers."""

    @property
    @abstractmethod
    def workers(self) -> int:
        """How many tasks can run while the client does something else."""

    @abstractmethod
    def open(self, pipeline: Pipeline, inferred: bytes, settings: Settings) -> JobHandle:
        """Starts a job. `inferred` holds the encoded features that were inferred from the data."""

    @abstractmethod
    def close(self) -> None: ...


class InlineBackend(Backend):
    """Runs each task in the calling thread, at the moment its result is needed."""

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

    def submit(self, request: Request) -> None:
        pass

    def cancel(self, request: Request) -> None:
        pass

    def exchange(self, needed: Request | None = None) -> None:
        if needed is not None:
            needed.answer = run_task(self.job, needed.task, needed.progress)

    def close(self) -> None:
        self.job.workspace.cache.clear()
