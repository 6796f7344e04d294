"""Finding a dataset's files, and opening them as they were when the job froze its list."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import FileIO
from typing import TypeAlias

from shardline_loader.errors import Error, NoFiles, printable
from shardline_loader.manifest import Compression, Shard
from shardline_loader.native import _core

PathName: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = PathName | Iterable[PathName]

_SHARD_SUFFIX = re.compile(r"-[0-9]{5,}-of-([0-9]{5,})")

# What tools leave beside shards: markers, checksums, schemas, statistics and notes.
_SIDECAR = re.compile(
    r"^[._]|^(readme|licen[sc]e)$"
    r"|\.(crc|idx|index|json|md|md5|pb|pbtxt|rst|sha256|spec|txt|yaml|yml)$",
    re.IGNORECASE,
)
_SAMPLE_BYTES = 512


def patterns(files: Files) -> tuple[str, ...]:
    names = [files] if isinstance(files, str | bytes | os.PathLike) else files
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
        paths = _glob(os.path.join(glob.escape(name), "*")) or _shard_set(name)
    else:
        paths = _glob(name) or _shard_set(name)
    if not paths:
        raise NoFiles(f"no shard matches '{printable(name)}': {_hint(name)}")
    return paths


def _glob(pattern: str) -> list[str]:
    """Sidecars are left out, unless the pattern itself spells such a name."""
    paths = [path for path in glob.glob(pattern, recursive=True) if not os.path.isdir(path)]
    return paths if _is_sidecar(pattern) else [path for path in paths if not _is_sidecar(path)]


def _is_sidecar(path: str) -> bool:
    return bool(_SIDECAR.search(os.path.basename(path)))


def shards_named(prefix: str) -> dict[str, int]:
    """Each file `prefix-NNNNN-of-NNNNN`, with the size of the set that it belongs to."""
    stem = len(os.path.basename(prefix))
    return {
        path: int(suffix[1])
        for path in glob.glob(glob.escape(prefix) + "-*")
        if (suffix := _SHARD_SUFFIX.fullmatch(os.path.basename(path), stem))
    }


def _shard_set(name: str) -> list[str]:
    """The shards that a Writer with this path makes."""
    found = shards_named(name)
    if found and set(found.values()) != {len(found)}:
        raise NoFiles(
            f"the {len(found)} shards named '{printable(name)}-NNNNN-of-NNNNN' are not one whole "
            f"set. Restore it, or take them as they are with the pattern '{printable(name)}-*'."
        )
    return list(found)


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


def read_bytes(path: str) -> bytes:
    """A whole file. Raises NoFiles if there is none."""
    with reading(path):
        try:
            with open(path, "rb") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise NoFiles(f"there is no file '{printable(path)}'. Check the path.") from None


def children(folder: str) -> list[str]:
    """The full paths of a folder's files and folders, sorted."""
    with reading(folder):
        return sorted(os.path.join(folder, name) for name in os.listdir(folder))


def is_folder(path: str) -> bool:
    return os.path.isdir(path)


def look_at(path: str) -> tuple[int, str, int, bytes]:
    """A file's size, stamp, digest and first bytes."""
    with reading(path):
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # opening a pipe could wait for ever
            raise Error(f"{printable(path)} is no regular file. Save its contents to one.")
        with FileIO(path) as file:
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
