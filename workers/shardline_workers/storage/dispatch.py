"""Picks the storage for a path, and overlaps requests to remote storage."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from shardline_loader.shards import is_url

from .base import Storage
from .local import LOCAL

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = 32


def storage_of(path: str) -> Storage:
    if not is_url(path):
        return LOCAL
    from .remote import connect  # asyncio alone would slow every start

    return connect(path)


def each(function: Callable[[Item], Result], items: Iterable[Item], remote: bool) -> list[Result]:
    """The results in order. Requests to remote storage overlap, since they mostly wait."""
    if not remote:
        return list(map(function, items))
    pool = ThreadPoolExecutor(_THREADS)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
