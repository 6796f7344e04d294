"""The interface through which a loader runs tasks, and the in-process backend for `workers=0`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeVar

from shardline_loader.data import Array, Refs, garbled
from shardline_loader.memory import Pool
from shardline_loader.protocol import SharedBlock
from shardline_loader.tasks import Answer, Failed, InputRows, ListShards, Settings, ShardList, Task
from shardline_workers.pipeline import Pipeline
from shardline_workers.sources import Workspace
from shardline_workers.tasks import WorkerJob, run_task

from . import task_inputs

Expected = TypeVar("Expected")


class Priority(IntEnum):
    """Workers take a job's tasks in this order, and then in the order of submission."""

    ASSEMBLE = 0
    SOON = 1  # late stages, and ranges that an earlier task has left out
    READ = 2


@dataclass(eq=False)
class Request:
    """A submitted task, like a future: `answer` is filled in when the result arrives.

    Keep the Refs that a task reads until it is answered or cancelled.
    """

    task: Task
    stream: int | None = None  # tasks with the same stream run on the same worker
    progress: Callable[[int], None] = lambda _: None  # called with the bytes indexed so far
    priority: Priority = Priority.READ
    expected_bytes: int = 0  # of the result, which sizes its block of shared memory
    answer: Answer | None = None
    # These are the backend's.
    number: int = -1  # within its job
    block: tuple[Array, SharedBlock] | None = None
    waited: float = 0.0  # seconds
    host: str = ""  # the remote host that has answered
    # By name, the hosts that must not run it, each with its answer if it has failed at it.
    avoid: dict[str, Answer | None] = field(default_factory=dict)

    def result(self, expected: type[Expected]) -> tuple[Expected, list[Array]]:
        """The answer's header and arrays. If the task has failed, this raises its error."""
        assert self.answer is not None
        header, arrays = self.answer
        if isinstance(header, Failed):
            raise header.fault.error()
        if not isinstance(header, expected):
            raise garbled(f"{type(header).__name__} in place of {expected.__name__}")
        return header, arrays


class JobHandle(ABC):
    """Submits the tasks of one job (one dataset)."""

    backend: "Backend"

    @abstractmethod
    def submit(self, request: Request) -> None:
        """Queues a request, which the backend's next `send` or `wait` sends."""

    @abstractmethod
    def cancel(self, request: Request) -> None:
        """Cancels a request whose result is no longer needed."""

    @abstractmethod
    def close(self) -> None: ...

    def result(self, request: Request, expected: type[Expected]) -> tuple[Expected, list[Array]]:
        """Waits for a request's answer, and returns `request.result`."""
        while request.answer is None:
            self.backend.wait(request)
        return request.result(expected)

    def list_shards(self) -> ShardList:
        """Has the dataset's shards listed, and waits for that."""
        self.submit(request := Request(ListShards()))
        return self.result(request, ShardList)[0]


class Backend(ABC):
    """Runs a loader's tasks, either in this process or on workers."""

    workers = 0  # how many tasks can run while the client does something else
    memory: Pool | None = None  # shared with the workers, if they are local

    @abstractmethod
    def open(self, pipeline: Pipeline, inferred: bytes, settings: Settings) -> JobHandle:
        """Starts a job. `inferred` holds the encoded features that were inferred from the data."""

    @abstractmethod
    def input_rows(self, refs: Refs) -> InputRows:
        """These rows, in the form in which a task of this backend can read them."""

    @abstractmethod
    def send(self) -> None:
        """Sends the requests that were submitted or cancelled."""

    @abstractmethod
    def receive(self) -> None:
        """Fills in the answers that have arrived."""

    @abstractmethod
    def wait(self, needed: Request, patience: float = math.inf) -> None:
        """Sends, and blocks until `needed` is answered, or `needed.waited` passes `patience`.

        Also returns when other answers leave the workers short of tasks. The loader's timeouts
        apply to `needed`.
        """

    @abstractmethod
    def close(self) -> None: ...


class InlineBackend(Backend):
    """Runs each task in the calling thread, at the moment its result is needed."""

    def __init__(self) -> None:
        self.pending: dict[Request, WorkerJob] = {}
        self._jobs: list[JobHandle] = []

    def open(self, pipeline: Pipeline, inferred: bytes, settings: Settings) -> JobHandle:
        job = WorkerJob(pipeline.with_inferred(inferred), Workspace(settings))
        self._jobs.append(_InlineJob(self, job))
        return self._jobs[-1]

    def input_rows(self, refs: Refs) -> InputRows:
        return task_inputs.whole_chunks(refs)

    def send(self) -> None:
        pass

    def receive(self) -> None:
        pass

    def wait(self, needed: Request, patience: float = math.inf) -> None:
        needed.answer = run_task(self.pending.pop(needed), needed.task, needed.progress)

    def close(self) -> None:
        for job in self._jobs:
            job.close()


@dataclass
class _InlineJob(JobHandle):
    backend: InlineBackend
    job: WorkerJob

    def submit(self, request: Request) -> None:
        self.backend.pending[request] = self.job

    def cancel(self, request: Request) -> None:
        self.backend.pending.pop(request, None)

    def close(self) -> None:
        self.job.workspace = Workspace(self.job.workspace.settings)
