"""Reads a shard from any storage, and checks that it has not changed since it was listed."""

from collections.abc import Iterable, Iterator

from shardline_loader.native import _core
from shardline_loader.shards import Shard

from .dispatch import storage_of


def describe_file(path: str) -> tuple[int, str, int, bytes]:
    """A file's size, its `stamp`, a CRC of its first and last bytes, and its first bytes."""
    size, stamp, head, tail = storage_of(path).file_info(path)
    return size, stamp, _core.masked_crc(head + tail), head


class ShardFile:
    """An open shard. Reads raise if the file has changed since the job listed its shards."""

    def __init__(self, shard: Shard) -> None:
        self._size = shard.size
        self._file = storage_of(shard.path).open(shard)

    def __enter__(self) -> "ShardFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def read(self, offset: int, size: int) -> bytearray:
        """Read `size` bytes from `offset`, or fewer if the shard ends first."""
        data = bytearray(max(0, min(size, self._size - offset)))
        self.read_into([(offset, memoryview(data))])
        return data

    def read_into(self, parts: Iterable[tuple[int, memoryview]]) -> None:
        """For each (offset, view), fill the view with the file's bytes from that offset."""
        self._file.read_into(parts)

    def read_sequentially(self, size: int) -> Iterator[bytes | bytearray]:
        """Yield the whole file, at most `size` bytes at a time. Remote files are prefetched."""
        return self._file.read_sequentially(size)
