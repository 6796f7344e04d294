"""The folder of one user's cached indexes and row counts."""

import functools
import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from shardline_loader.shards import Shard

from ..storage import PendingFile

_WORTH_CACHING_BYTES = 64 * 1024

_log = logging.getLogger("shardline")


def cache_path(shard: Shard, folder: bytes | None) -> str | None:
    """The path of the shard's cached index in `folder`, or in the default cache folder.

    Returns None if there is no cache folder, or if the shard is so small that an index saves no
    time.
    """
    if shard.size < _WORTH_CACHING_BYTES:
        return None
    if folder is None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folder = os.fsencode(os.path.join(home, "shardline"))
        if home.startswith("~"):  # unexpanded, so it would create a folder named "~"
            _warn_once(os.fsdecode(folder), "no home folder is known")
            return None
    location = shard.location if shard.remote else os.path.abspath(shard.location)
    return os.path.join(os.fsdecode(folder), hashlib.sha256(location).hexdigest() + ".index")


def reading(path: str) -> BinaryIO:
    """Open a file of the cache. Raises OSError if there is none."""
    return open(path, "rb")


def cache(path: str, data: bytes) -> None:
    """Write a whole file to the cache."""
    with writing(path) as write:
        write(data)


@contextmanager
def writing(path: str) -> Iterator[Callable[[bytes], None]]:
    """Yield a function that appends to a file, which appears at the end. A failure is logged."""
    pending: PendingFile | None = None
    failed = False

    @contextmanager
    def attempt() -> Iterator[None]:
        nonlocal failed
        try:
            yield
        except OSError as error:
            failed = True
            _warn_once(os.path.dirname(path), error.strerror)

    def write(data: bytes) -> None:
        nonlocal pending
        if not failed:
            with attempt():
                pending = pending or PendingFile(path)
                pending.file.write(data)

    try:
        yield write
        if pending and not failed:
            with attempt():
                pending.publish()
    finally:
        if pending:
            pending.discard()


@functools.cache
def _warn_once(folder: str, reason: str) -> None:
    _log.warning(
        "can't keep indexes in %r (%s), so each run builds them again. "
        "Name another folder with Options(index_cache=).",
        folder,
        reason,
    )
