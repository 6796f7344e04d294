"""The interface of a storage. Its methods raise only Shardline's errors."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from shardline_loader.errors import Error, printable
from shardline_loader.shards import Shard

SAMPLE_BYTES = 512


class Forbidden(Error):
    """The storage refuses these credentials."""


class FileInfo(NamedTuple):
    """A file's size, what changes when it does, and SAMPLE_BYTES from either end."""

    size: int
    stamp: str
    head: bytes
    tail: bytes


class OpenShard(ABC):
    """Every read is exact, and checked, so that nothing of a changed file is ever passed on."""

    @abstractmethod
    def read_into(self, parts: Iterable[tuple[int, memoryview]]) -> None:
        """Fill each view from its offset."""

    @abstractmethod
    def pieces(self, size: int) -> Iterator[bytes | bytearray]:
        """The whole file, at most `size` bytes at a time."""

    @abstractmethod
    def close(self) -> None: ...


class Storage(ABC):
    @abstractmethod
    def kind(self, path: str) -> Literal["file", "folder"] | None: ...

    @abstractmethod
    def entries(self, folder: str) -> dict[str, bool]:
        """For each name in it, whether that is a folder. Empty if there is no such folder."""

    @abstractmethod
    def file_info(self, path: str) -> FileInfo: ...

    @abstractmethod
    def read_bytes(self, path: str) -> bytes:
        """Raises NoFiles if there is no such file."""

    @abstractmethod
    def write_bytes(self, path: str, data: bytes) -> None:
        """The file appears whole or not at all."""

    @abstractmethod
    def open(self, shard: Shard) -> OpenShard: ...

    @abstractmethod
    def expect(self, shard: Shard, offset: int, size: int) -> None:
        """Exactly this part is about to be read. Any thread may say so."""

    @abstractmethod
    def expect_pieces(self, shard: Shard) -> None:
        """The shard is about to be read as pieces, and further than its first records."""


def split_version(path: str) -> tuple[str, str | None]:
    """An S3 URL without its `?versionId=`, and that version. Any other path has none."""
    if not path.startswith(("s3://", "s3a://")):
        return path, None
    url, pinned, version = path.partition("?versionId=")
    return url, version if pinned else None


def changed(path: str) -> Error:
    return Error(
        f"{printable(path)} has changed since the loader listed it. "
        "Let its writer finish, then make a new Loader. If workers have copies of it, these need "
        "the same modification time, which `rsync -a` keeps."
    )
