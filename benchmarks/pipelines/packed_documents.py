"""The packing benchmark's loader in Shardline."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import shardline as sl
from benchmarks.documents import ROW_TOKENS

BATCH_SIZE = 16
SHUFFLE = 2000
_START_SECONDS = 60  # a service that was just started may have no workers yet


def packed(paths: list[str], split: bool = False) -> sl.Dataset:
    pack = sl.Pack("tokens", length=ROW_TOKENS, split=split)
    return sl.Dataset(paths, {"tokens": sl.VarLen("int32")}, transform=pack)


@contextmanager
def cold_loader(dataset: sl.Dataset, **arguments: Any) -> Iterator[sl.Loader]:
    """A shuffled loader whose index cache is empty, so that it has to count the records."""
    with tempfile.TemporaryDirectory() as cache:
        options = sl.Options(index_cache=cache, progress=False, connect_timeout=_START_SECONDS)
        with sl.Loader(
            dataset, BATCH_SIZE, shuffle=SHUFFLE, rank=0, world_size=1, options=options, **arguments
        ) as loader:
            yield loader
