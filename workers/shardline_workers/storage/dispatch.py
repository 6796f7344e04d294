"""Picks local or remote storage for a path, and has the file operations that work on both."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import TypeVar, cast

from shardline_loader.errors import NoFiles, printable
from shardline_loader.shards import is_url

from .base import Storage
from .cache import CachedStorage, current
from .local import LOCAL

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = 32


def storage_of(path: str) -> Storage:
    """The storage that holds this path or URL, behind the data cache if one is in use."""
    if not is_url(path):
        return LOCAL
    if cache := current():
        return cast(Storage, CachedStorage(cache, partial(_connect, path)))
    return _connect(path)


def _connect(url: str) -> Storage:
    from .remote import connect  # imported late: asyncio would slow down every start

    return connect(url)


def read_bytes(path: str) -> bytes:
    """Read a whole file. Raises NoFiles if there is no such file."""
    return storage_of(path).read_bytes(path)


def list_folder(folder: str) -> list[str]:
    """The full paths of a folder's entries, sorted. Raises NoFiles if there is no such folder."""
    names = storage_of(folder).entries(folder)
    if not names and not is_folder(folder):
        raise NoFiles(f"there is no folder '{printable(folder)}'. Check the path.")
    return sorted(os.path.join(folder, name) for name in names)


def is_folder(path: str) -> bool:
    return storage_of(path).kind(path) == "folder"


def map_concurrently(
    function: Callable[[Item], Result], items: Iterable[Item], remote: bool
) -> list[Result]:
    """Like `list(map(function, items))`, but in a thread pool if `remote` is true.

    Requests to remote storage mostly wait for the network, so running them concurrently saves time.
    """
    if not remote:
        return list(map(function, items))
    pool, context = ThreadPoolExecutor(_THREADS), copy_context()  # which has the data cache
    try:
        return list(pool.map(lambda item: context.copy().run(function, item), items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
