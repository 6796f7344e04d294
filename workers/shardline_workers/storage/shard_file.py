"""Reads a shard from any storage, and checks that it has not changed since it was listed."""

from collections.abc import Iterable, Iterator

from shardline_loader.native import _core
from shardline_loader.shards import Shard

from .dispatch import storage_of


def describe_file(path: str) -> tuple[int, str, int, bytes]:
    """A file's size, stamp, digest and first bytes."""
    size, stamp, head, tail = storage_of(path).file_info(path)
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
