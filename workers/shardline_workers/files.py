"""Finding a dataset's files, and opening them as they were when the job froze its list."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import FileIO
from typing import TypeAlias

from shardline_loader.errors import Error, NoFiles, printable
from shardline_loader.manifest import Compression, Shard
from shardline_loader.native import _core

PathName: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = PathName | Iterable[PathName]

SHARD_SUFFIX = "-[0-9][0-9][0-9][0-9][0-9]*-of-[0-9][0-9][0-9][0-9][0-9]*"

# What tools leave beside shards: markers, checksums, schemas, statistics and notes.
_SIDECAR = re.compile(
    r"^[._]|^(readme|licen[sc]e)(\.|$)"
    r"|\.(crc|idx|index|json|md|md5|pb|pbtxt|sha256|spec|txt|yaml|yml)$",
    re.IGNORECASE,
)
_SAMPLE_BYTES = 512


def patterns(files: Files) -> tuple[str, ...]:
    names = [files] if isinstance(files, str | os.PathLike) else files
    return tuple(os.fsdecode(name) for name in names)


def expand(names: Iterable[str]) -> list[str]:
    """Absolute paths, sorted, each once. Every name must give at least one."""
    paths = {os.path.abspath(path) for name in names for path in _matches(name)}
    if not paths:
        raise NoFiles("the list of files is empty. Give at least one path, folder or pattern.")
    return sorted(paths)


def _matches(name: str) -> list[str]:
    name = os.path.expanduser(name)
    if os.path.isfile(name):
        return [name]
    if os.path.isdir(name):
        found = glob.glob(os.path.join(glob.escape(name), "*"))
    else:
        found = glob.glob(name, recursive=True) or _shard_set(name)
    paths = [p for p in found if not os.path.isdir(p) and not _SIDECAR.search(os.path.basename(p))]
    if not paths:
        raise NoFiles(f"no shard matches '{printable(name)}': {_hint(name)}")
    return paths


def _shard_set(name: str) -> list[str]:
    """The shards that a Writer with this path makes."""
    found = glob.glob(glob.escape(name) + SHARD_SUFFIX)
    found = [path for path in found if re.search(r"-of-\d+$", path)]
    if found and {int(path.rpartition("-")[2]) for path in found} != {len(found)}:
        raise NoFiles(
            f"the {len(found)} shards named '{printable(name)}-NNNNN-of-NNNNN' are not one whole "
            f"set. Restore it, or take them as they are with the pattern '{printable(name)}-*'."
        )
    return found


def _hint(name: str) -> str:
    folder = os.path.abspath(name)
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    with reading(folder):
        entries = sorted(os.listdir(folder))
    listed = ", ".join(entries[:8]) + (", ..." if len(entries) > 8 else "") or "nothing"
    return printable(f"{folder} holds {listed}. Check the path and the pattern.")


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise Error(
            f"{printable(path)}: {error.strerror or error}. Check that it exists and can be read."
        ) from error


def look_at(path: str) -> tuple[int, str, int, bytes]:
    """A file's size, stamp, digest and first bytes."""
    with reading(path), FileIO(path) as file:
        status = os.fstat(file.fileno())
        head = file.read(_SAMPLE_BYTES)
        file.seek(max(0, status.st_size - _SAMPLE_BYTES))
        digest = _core.masked_crc(head + file.read(_SAMPLE_BYTES))
    return status.st_size, str(status.st_mtime_ns), digest, head


def compression_of(head: bytes) -> Compression:
    if head[:2] == b"\x1f\x8b":
        return "gzip"
    deflate = len(head) >= 2 and head[0] & 0x8F == 0x08
    return "zlib" if deflate and int.from_bytes(head[:2]) % 31 == 0 else "none"


class ShardFile:
    """Each read is checked afterwards, so nothing of a changed file is ever passed on."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        with reading(shard.path):
            self._descriptor = os.open(shard.location, os.O_RDONLY)

    def __enter__(self) -> "ShardFile":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def read(self, offset: int, size: int) -> bytearray:
        data = bytearray(max(0, min(size, self._shard.size - offset)))
        self.read_into([(offset, memoryview(data))])
        return data

    def read_into(self, parts: Iterable[tuple[int, memoryview]]) -> None:
        with reading(self._shard.path):
            for offset, view in parts:
                while view and (count := os.preadv(self._descriptor, [view], offset)):
                    offset, view = offset + count, view[count:]
            status = os.fstat(self._descriptor)
        if (status.st_size, str(status.st_mtime_ns)) != (self._shard.size, self._shard.stamp):
            raise Error(
                f"{printable(self._shard.path)} has changed since the loader listed it. "
                "Let its writer finish, then make a new Loader."
            )
