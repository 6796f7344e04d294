"""Storage on the local file system, including mounted network file systems."""

import errno
import os
import shutil
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from shardline_loader.errors import Error, NoFiles, printable
from shardline_loader.shards import Shard

from .atomic_file import PendingFile
from .base import SAMPLE_BYTES, FileInfo, Forbidden, OpenShard, Storage, changed_error

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn an OSError from reading `path` into an `sl.Error` that names the file and a remedy."""
    try:
        yield
    except Error:  # NoFiles is an OSError too
        raise
    except OSError as error:
        remedy = "Check that it exists and can be read."
        if os.path.islink(path) and "annex/objects/" in os.readlink(path):
            remedy = "It is a git-annex link without its contents. Run `git annex get` on it."
        kind = Forbidden if isinstance(error, PermissionError) else Error
        raise kind(f"{printable(path)}: {error.strerror or error}. {remedy}") from error


@contextmanager
def writing(path: str) -> Iterator[None]:
    """Turn an OSError from writing `path` into an `sl.Error` that names the file and a remedy."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        remedy = "Check that its folder can be written."
        if error.errno in _NO_ROOM:
            remedy = "Make room, or write to another disk."
        elif error.errno == errno.EMFILE:
            remedy = "Write fewer shards at once, or raise `ulimit -n`."
        raise Error(f"{printable(path)}: {error.strerror or error}. {remedy}") from error


def save(path: str, data: bytes) -> None:
    """Write a local file atomically. Unlike `Storage.write_bytes`, this raises plain OSErrors."""
    pending = PendingFile(path)
    try:
        pending.file.write(data)
        pending.publish()
    finally:
        pending.discard()


def is_unchanged(descriptor: int, size: int, stamp: str) -> bool:
    """Whether the open file still matches the `size` and `stamp` of an earlier FileInfo.

    A local `stamp` holds the mtime, the ctime, and a CRC of the file's first and last bytes. `cp
    -p` can replace the contents and keep the size and mtime, but not the ctime. The ctime also
    differs after a chmod, and in a worker's own copy of the file, so when it differs the CRC
    decides.
    """
    status = os.fstat(descriptor)
    mtime, ctime, ends = map(int, stamp.split())
    if (status.st_size, status.st_mtime_ns) != (size, mtime):
        return False
    return status.st_ctime_ns == ctime or zlib.crc32(b"".join(_ends(descriptor, size))) == ends


def copied_part(stamp: str) -> str:
    """The part of a local `stamp` that another host's copy of the file must have too."""
    return stamp.partition(" ")[0]


def _ends(descriptor: int, size: int) -> list[bytes]:
    return [os.pread(descriptor, SAMPLE_BYTES, at) for at in (0, max(0, size - SAMPLE_BYTES))]


class _Local(Storage):
    def kind(self, path: str) -> Literal["file", "folder"] | None:
        if os.path.isdir(path):
            return "folder"
        return "file" if os.path.lexists(path) else None

    def entries(self, folder: str) -> dict[str, bool]:
        if not os.path.isdir(folder):
            return {}
        with reading(folder), os.scandir(folder) as found:
            return {entry.name: entry.is_dir() for entry in found}

    def file_info(self, path: str) -> FileInfo:
        with reading(path):
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):  # opening a pipe could wait for ever
                raise Error(f"{printable(path)} is no regular file. Save its contents to one.")
            descriptor = os.open(path, os.O_RDONLY)
            try:
                head, tail = _ends(descriptor, status.st_size)
            finally:
                os.close(descriptor)
        stamp = f"{status.st_mtime_ns} {status.st_ctime_ns} {zlib.crc32(head + tail)}"
        return FileInfo(status.st_size, stamp, head, tail)

    def read_bytes(self, path: str) -> bytes:
        with reading(path):
            try:
                with open(path, "rb") as file:
                    return file.read()
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                raise NoFiles(f"there is no file '{printable(path)}'. Check the path.") from None

    def write_bytes(self, path: str, data: bytes) -> None:
        with writing(path):
            save(path, data)

    def create(self, path: str) -> PendingFile:
        return PendingFile(path)

    def move(self, source: str, target: str) -> None:
        with writing(target):
            os.makedirs(os.path.dirname(target) or os.curdir, exist_ok=True)
            os.replace(source, target)

    def remove(self, path: str) -> None:
        with writing(path), suppress(FileNotFoundError):
            os.unlink(path)

    def remove_folder(self, folder: str) -> None:
        with writing(folder), suppress(FileNotFoundError):
            shutil.rmtree(folder)

    def open(self, shard: Shard) -> OpenShard:
        return _OpenFile(shard)

    def prefetch(self, shard: Shard, offset: int, size: int) -> None:
        pass

    def prefetch_start(self, shard: Shard) -> None:
        pass


class _OpenFile(OpenShard):
    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        with reading(shard.path):
            self._descriptor = os.open(shard.location, os.O_RDONLY)

    def close(self) -> None:
        os.close(self._descriptor)

    def read_into(self, parts: Iterable[tuple[int, memoryview]]) -> None:
        shard, missing = self._shard, 0
        with reading(shard.path):
            for offset, view in parts:
                while view and (count := os.preadv(self._descriptor, [view], offset)):
                    offset, view = offset + count, view[count:]
                missing += len(view)
            if missing or not is_unchanged(self._descriptor, shard.size, shard.stamp):
                raise changed_error(shard.path)

    def read_sequentially(self, size: int) -> Iterator[bytearray]:
        for offset in range(0, self._shard.size, size):
            data = bytearray(min(size, self._shard.size - offset))
            self.read_into([(offset, memoryview(data))])
            yield data
        self.read_into([])  # a last check, in case the file was empty or has grown


LOCAL = _Local()
