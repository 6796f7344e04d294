"""Names the shards of a set, and writes the bytes of one shard, plain or compressed."""

import os
import zlib

from isal import isal_zlib

from ..storage import PathName, as_patterns, storage_of

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}


def checked_compression(compression: str | None) -> str | None:
    if compression is not None and str(compression).lower() not in _WINDOW_BITS:
        raise ValueError(f"compression must be None, 'gzip' or 'zlib', not {compression!r}")
    return compression and compression.lower()


def checked_prefix(path: PathName) -> str:
    """The user's path as text. It is the start of each shard's path."""
    (prefix,) = map(os.path.expanduser, as_patterns([path]))
    if not os.path.basename(prefix):
        example = os.path.join(prefix, "train")
        raise ValueError(f"the path must end in a name for the shards, such as {example!r}")
    return prefix


def shard_paths(prefix: str, count: int) -> list[str]:
    return [f"{prefix}-{number:05}-of-{count:05}" for number in range(count)]


class PendingShard:
    """A shard being written. Call `write()`, then `finish()` and `publish()`, or else `discard()`.

    With `fast`, ISA-L compresses it: several times as fast as zlib, into a somewhat larger file.
    """

    def __init__(self, path: str, compression: str | None, fast: bool = False) -> None:
        library = isal_zlib if fast else zlib
        bits = _WINDOW_BITS[compression] if compression else 0
        self._compressor = library.compressobj(wbits=bits) if bits else None
        self._pending = storage_of(path).create(path)

    def write(self, data: bytes | memoryview) -> None:
        self._pending.file.write(self._compressor.compress(data) if self._compressor else data)

    def finish(self) -> None:
        """Get all of the shard onto the disk, so that publishing needs no more room."""
        file = self._pending.file
        if self._compressor:
            file.write(self._compressor.flush())
        file.flush()
        os.fsync(file.fileno())

    def publish(self) -> None:
        self._pending.publish()

    def discard(self) -> None:
        self._pending.discard()
