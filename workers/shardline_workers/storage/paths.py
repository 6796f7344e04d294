"""What sources need of files, whether they are given as paths or as URLs."""

import os
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from shardline_loader.errors import NoFiles, printable
from shardline_loader.manifest import Shard, is_url
from shardline_loader.native import _core

from .listing import expand
from .matching import shards_named
from .storage import each, storage_of
from .storage.local import reading, writing

__all__ = [
    "Files",
    "PathName",
    "ShardFile",
    "children",
    "each",
    "expand",
    "is_folder",
    "is_relative",
    "look_at",
    "patterns",
    "read_bytes",
    "reading",
    "shards_named",
    "writing",
]

PathName: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = PathName | Iterable[PathName]


def patterns(files: Files) -> tuple[str, ...]:
    names = [files] if isinstance(files, str | bytes | os.PathLike) else files
    if not isinstance(names, Iterable):
        raise TypeError(f"files are a path, a pattern or a list of them, not {files!r}")
    decoded = [os.fsdecode(name).removeprefix("file://") for name in names]
    # A set's order differs from process to process.
    return tuple(sorted(decoded) if isinstance(names, set | frozenset) else decoded)


def read_bytes(path: str) -> bytes:
    """A whole file. Raises NoFiles if there is none."""
    return storage_of(path).read_bytes(path)


def children(folder: str) -> list[str]:
    """The full paths of a folder's files and folders, sorted."""
    names = storage_of(folder).entries(folder)
    if not names and not is_folder(folder):
        raise NoFiles(f"there is no folder '{printable(folder)}'. Check the path.")
    return sorted(os.path.join(folder, name) for name in names)


def is_folder(path: str) -> bool:
    return storage_of(path).kind(path) == "folder"


def is_relative(pattern: str) -> bool:
    """Whether what it names depends on the working folder."""
    return not (is_url(pattern) or os.path.isabs(os.path.expanduser(pattern)))


def look_at(path: str) -> tuple[int, str, int, bytes]:
    """A file's size, stamp, digest and first bytes."""
    size, stamp, head, tail = storage_of(path).glance(path)
    return size, stamp, _core.masked_crc(head + tail), head


class ShardFile:
    """A shard as it was when the job froze its list: any change since is an error."""

    def __init__(self, shard: Shard) -> None:
        self._size = shard.size
        self._file = storage_of(shard.path).open(shard)

    def __enter__(self) -> "ShardFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def read(self, offset: int, size: int) -> bytearray:
        """It is shorter only where the shard ends."""
        data = bytearray(max(0, min(size, self._size - offset)))
        self.read_into([(offset, memoryview(data))])
        return data

    def read_into(self, parts: Iterable[tuple[int, memoryview]]) -> None:
        self._file.read_into(parts)

    def pieces(self, size: int) -> Iterator[bytes | bytearray]:
        """From start to end, read ahead where that pays."""
        return self._file.pieces(size)
