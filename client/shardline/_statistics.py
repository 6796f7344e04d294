"""Gives `Dataset.statistics` its Loaders, which the workers' package can't import."""

import copy
from collections.abc import Iterable
from typing import Any

from shardline_workers.dataset import Dataset
from shardline_workers.pipeline import Pipeline
from shardline_workers.statistics import Statistics, statistics_of

from ._loader import Loader

_BATCH_SIZE = 8  # each row stands for a whole range of records


def statistics(dataset: Dataset, columns: str | Iterable[str], **arguments: Any) -> Statistics:
    """`arguments` are a Loader's."""

    def read(pipeline: Pipeline) -> Loader:
        summarized = copy.copy(dataset)
        summarized._pipeline = pipeline
        return Loader(summarized, _BATCH_SIZE, rank=0, world_size=1, **arguments)

    return statistics_of(dataset._pipeline, columns, read)
