"""The folder of one user's cached indexes, row counts and checkpoints of compressed shards.

Beyond MAX_BYTES, the least recently used files are deleted. Users may name any folder, so a file
counts as the cache's only if both its name and its first bytes are like those written here.
"""

import functools
import hashlib
import logging
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from shardline_loader.credentials import without_credentials
from shardline_loader.shards import Shard

from ..storage import PendingFile, starts_like_shard

MAX_BYTES = 2 * 2**30
KEPT_SECONDS = 3600  # after its last use, a file stays whatever the bound, as a job may need it

_WORTH_CACHING_BYTES = 64 * 1024
_NAME = re.compile(r"[0-9a-f]{64}\.(index|checkpoints|[0-9a-f]{32}\.rows)")
_CHECKPOINTS_START = b'{"format":"shardline-checkpoints"'  # the other files are TFRecord files
# A process checks a folder's size at its first write, and again after writing this share of the
# bound. A check at each write would take time in proportion to the square of the number of shards.
_CHECKED_SHARE = 1 / 128
_BLOCK_BYTES = 4096  # the least that a file takes on disk

_unchecked_bytes: dict[str, int] = {}  # by folder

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
    path = without_credentials(shard.path) if shard.remote else os.path.abspath(shard.path)
    location = os.fsencode(path)
    return os.path.join(os.fsdecode(folder), hashlib.sha256(location).hexdigest() + ".index")


def reading(path: str) -> BinaryIO:
    """Open a file of the cache, and mark it as used. Raises OSError if there is none."""
    with suppress(OSError):  # the folder may be read-only
        os.utime(path)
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
                size = pending.file.tell()
                pending.publish()
                _keep_within_bound(os.path.dirname(path), size)
    finally:
        if pending:
            pending.discard()


def _keep_within_bound(folder: str, written: int) -> None:
    unchecked = _unchecked_bytes.get(folder, MAX_BYTES) + max(written, _BLOCK_BYTES)
    _unchecked_bytes[folder] = unchecked
    if unchecked < _CHECKED_SHARE * MAX_BYTES:
        return
    _unchecked_bytes[folder] = 0
    files = _named_like_ours(folder)
    if sum(own for _, own, _ in files) <= MAX_BYTES:
        return
    total, recently = 0, time.time() - KEPT_SECONDS
    for used, own, path in sorted(files, reverse=True):
        with suppress(OSError):  # another process has deleted it, or it is another user's
            with open(path, "rb", buffering=0) as file:
                head = file.read(len(_CHECKPOINTS_START))
            ours = head == _CHECKPOINTS_START or starts_like_shard(head)
            total += own if ours else 0
            if ours and total > MAX_BYTES and used < recently:
                os.unlink(path)


def _named_like_ours(folder: str) -> list[tuple[float, int, str]]:
    """The time of last use, the size and the path of each regular file with a name of the cache."""
    files = []
    for name in filter(_NAME.fullmatch, os.listdir(folder)):
        with suppress(OSError):
            status = os.lstat(path := os.path.join(folder, name))
            if stat.S_ISREG(status.st_mode):
                files.append((status.st_mtime, max(status.st_size, _BLOCK_BYTES), path))
    return files


@functools.cache
def _warn_once(folder: str, reason: str) -> None:
    _log.warning(
        "can't keep indexes in %r (%s), so each run builds them again. "
        "Name another folder with Options(index_cache=).",
        folder,
        reason,
    )
