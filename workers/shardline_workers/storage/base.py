"""The interface that local and remote storage implement. Its methods raise only `sl.Error`s."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from shardline_loader.errors import Error, printable
from shardline_loader.shards import Shard

from .atomic_file import Pending

SAMPLE_BYTES = 512


class Forbidden(Error):
    """The storage denies access with the current credentials."""


class FileInfo(NamedTuple):
    """A file's size, a token to detect changes, and its first and last SAMPLE_BYTES bytes."""

    size: int
    stamp: str  # changes whenever the file does, like an ETag
    head: bytes
    tail: bytes


class OpenShard(ABC):
    """An open shard file.

    A read returns exactly the bytes asked for, or raises. Each read also checks that the file has
    not changed since it was listed, so data from a changed file never reaches the caller.
    """

    @abstractmethod
    def read_into(self, parts: Iterable[tuple[int, memoryview]]) -> None:
        """For each (offset, view), fill the view with the file's bytes from that offset."""

    @abstractmethod
    def read_sequentially(self, size: int) -> Iterator[bytes | bytearray]:
        """Yield the whole file in order, at most `size` bytes at a time."""

    @abstractmethod
    def close(self) -> None: ...


class Storage(ABC):
    """A file system or an object store."""

    @abstractmethod
    def kind(self, path: str) -> Literal["file", "folder"] | None:
        """Whether the path is a file or a folder, or None if it does not exist."""

    @abstractmethod
    def entries(self, folder: str) -> dict[str, bool]:
        """Map each name in the folder to whether it is a folder. Empty if the folder is missing."""

    @abstractmethod
    def file_info(self, path: str) -> FileInfo: ...

    @abstractmethod
    def read_bytes(self, path: str) -> bytes:
        """Read a whole file. Raises NoFiles if there is no such file."""

    @abstractmethod
    def write_bytes(self, path: str, data: bytes) -> None:
        """Write a file atomically: it appears complete or not at all."""

    @abstractmethod
    def create(self, path: str) -> Pending:
        """Start to write a file of any size. Wrap this and its use in `writing`, for OSErrors."""

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Move a file within this storage. It replaces any file at `target` atomically."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file, if it exists."""

    @abstractmethod
    def remove_folder(self, folder: str) -> None:
        """Remove a folder and all that it holds, if it exists."""

    @abstractmethod
    def open(self, shard: Shard) -> OpenShard: ...

    @abstractmethod
    def prefetch(self, shard: Shard, offset: int, size: int) -> None:
        """Start fetching a byte range that a later read will ask for exactly. Thread-safe."""

    @abstractmethod
    def prefetch_start(self, shard: Shard) -> None:
        """Start fetching the beginning of a shard that is about to be read sequentially.

        Call this only if the read will go beyond the shard's first few records.
        """


def split_version(path: str) -> tuple[str, str | None]:
    """Split an S3 URL into the part before `?versionId=` and that version, or None."""
    if not path.startswith(("s3://", "s3a://")):
        return path, None
    url, pinned, version = path.partition("?versionId=")
    return url, version if pinned else None


def split_query(path: str) -> tuple[str, str]:
    """Split a URL into the part that ends with the file's name, and the rest, from its `?` on.

    Only HTTP URLs and versions of S3 objects have a rest. Elsewhere `?` is a name's or a pattern's.
    """
    name = path.partition("?")[0] if is_http(path) else split_version(path)[0]
    return name, path[len(name) :]


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def changed_error(path: str) -> Error:
    """The error for a file that has changed since it was listed."""
    return Error(
        f"{printable(path)} has changed since the loader listed it. "
        "Let its writer finish, then make a new Loader. If workers have copies of it, these need "
        "the same modification time, which `rsync -a` keeps."
    )
