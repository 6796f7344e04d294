"""Runs one task, on a worker or in the trainer: listing, indexing or reading shards."""

from .job import WorkerJob
from .run import run_task

__all__ = ["WorkerJob", "run_task"]
