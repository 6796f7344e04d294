"""The errors for a task that has crashed its workers, or has not been answered in time."""

from shardline_loader.children import cause_of
from shardline_loader.errors import Error, ServiceError, TransformError, printable
from shardline_loader.protocol import LongTask, WorkerExit
from shardline_loader.tasks import Assemble, IndexShards, ListShards, RunLate, Task
from shardline_workers.sources import Source

from .base import Request
from .hosts import problem_of

_DEBUG = "Run it with workers=0 and `python -X faulthandler` to see where."


def crash_error(source: Source, task: Task, worker_exit: WorkerExit) -> Error:
    how = cause_of(worker_exit.code)
    if isinstance(task, Assemble) and task.spec.keys:
        return TransformError(f"batch_transform crashes every worker ({how}). {_DEBUG}")
    if (where := _record(source, task, worker_exit)) is None:
        return ServiceError(
            f"workers keep dying ({how}) at the task of {_describe(task)}. {_DEBUG}"
        )
    return TransformError(
        f"{where}: a transform crashes every worker at this record ({how}), or in the rows from "
        "here on if it is Batched. Correct it, or put an sl.Filter before it."
    )


def timeout_error(
    needed: Request, seconds: float, running: list[tuple[Source, Task, LongTask]]
) -> ServiceError:
    """`running` has the loader's long tasks. The needed task may be queued behind one of them."""
    why = "Other jobs may hold all the workers, which `shardline status` would show"
    if running:
        why = "A transform or the storage may be stuck"
        source, task, at = max(running, key=lambda r: (r[1] is needed.task, r[2].seconds_at_record))
        if where := _record(source, task, at):
            why = (
                f"A transform has been at {where} for {at.seconds_at_record:.0f} s, or in the rows "
                "from there on if it is Batched. Correct it, or put an sl.Filter before it"
            )
    problems = (problem_of(answer) for answer in needed.avoid.values() if answer)
    problem = next(filter(None, problems), None)
    note = f"\nA host has failed at that task: {printable(problem.message)}" if problem else ""
    return ServiceError(
        f"no answer after {seconds:g} s to the task of {_describe(needed.task)}. {why}; "
        f"if it is only slow, raise Options(timeout=).{note}"
    )


def _record(source: Source, task: Task, at: WorkerExit | LongTask) -> str | None:
    if isinstance(task, ListShards | IndexShards | Assemble) or at.shard not in task.shards:
        return None
    shard = task.shards[at.shard]
    return source.place(shard.path, shard.first_record + at.record, at.offset)


def _describe(task: Task) -> str:
    if isinstance(task, ListShards):
        return "listing the files"
    if isinstance(task, Assemble):
        return "assembling batches"
    shards = task.shards if isinstance(task, IndexShards) else list(task.shards.values())
    others = f" and {len(shards) - 1} more" if len(shards) > 1 else ""
    doing = {IndexShards: "indexing", RunLate: "transforming rows of"}.get(type(task), "reading")
    return f"{doing} {printable(shards[0].path)}{others}"
