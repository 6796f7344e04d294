"""Files that this machine's own file system shows."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import FileIO
from typing import Literal

from shardline_loader.errors import Error, NoFiles, printable
from shardline_loader.manifest import Shard

from ..pending import PendingFile
from .base import SAMPLE_BYTES, Forbidden, Glance, OpenShard, Storage, changed


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, Error):
            raise
        remedy = "Check that it exists and can be read."
        if os.path.islink(path) and "annex/objects/" in os.readlink(path):
            remedy = "It is a git-annex link without its contents. Run `git annex get` on it."
        kind = Forbidden if isinstance(error, PermissionError) else Error
        raise kind(f"{printable(path)}: {error.strerror or error}. {remedy}") from error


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

    def glance(self, path: str) -> Glance:
        with reading(path):
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):  # opening a pipe could wait for ever
                raise Error(f"{printable(path)} is no regular file. Save its contents to one.")
            with FileIO(path) as file:
                head = file.read(SAMPLE_BYTES)
                file.seek(max(0, status.st_size - SAMPLE_BYTES))
                tail = file.read(SAMPLE_BYTES)
        return Glance(status.st_size, str(status.st_mtime_ns), head, tail)

    def read_bytes(self, path: str) -> bytes:
        with reading(path):
            try:
                with open(path, "rb") as file:
                    return file.read()
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                raise NoFiles(f"there is no file '{printable(path)}'. Check the path.") from None

    def write_bytes(self, path: str, data: bytes) -> None:
        try:
            pending = PendingFile(path)
            try:
                pending.file.write(data)
                pending.publish()
            finally:
                pending.discard()
        except OSError as error:
            raise Error(
                f"{printable(path)}: {error.strerror}. Check that its folder can be written."
            ) from error

    def open(self, shard: Shard) -> OpenShard:
        return _Descriptor(shard)

    def expect(self, shard: Shard, offset: int, size: int) -> None:
        pass

    def expect_pieces(self, shard: Shard) -> None:
        pass


class _Descriptor(OpenShard):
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
            status = os.fstat(self._descriptor)
        if missing or (status.st_size, str(status.st_mtime_ns)) != (shard.size, shard.stamp):
            raise changed(shard.path)

    def pieces(self, size: int) -> Iterator[bytearray]:
        for offset in range(0, self._shard.size, size):
            data = bytearray(min(size, self._shard.size - offset))
            self.read_into([(offset, memoryview(data))])
            yield data
        self.read_into([])  # a file that was empty, or has grown


LOCAL = _Local()
