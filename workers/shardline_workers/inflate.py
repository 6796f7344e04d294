"""A shard's bytes from start to end, inflated if need be."""

from collections.abc import Iterator

from isal import igzip_lib

from shardline_loader.errors import CorruptRecord, printable
from shardline_loader.manifest import Shard

from .files import ShardFile

_READ_BYTES = 128 * 1024
_PIECE_BYTES = 256 * 1024
_FLAGS = {"gzip": igzip_lib.DECOMP_GZIP, "zlib": igzip_lib.DECOMP_ZLIB}


class Contents:
    """Once iterated to the end, `complete` tells whether the compressed stream had its trailer."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self.complete = True
        self.bytes_read = 0

    def __iter__(self) -> Iterator[bytes | bytearray]:
        if self._shard.compression == "none":
            return self._stored(_PIECE_BYTES)
        return self._inflated()

    def _stored(self, size: int) -> Iterator[bytearray]:
        with ShardFile(self._shard) as file:
            while data := file.read(self.bytes_read, size):
                self.bytes_read += len(data)
                yield data

    def _inflated(self) -> Iterator[bytes]:
        shard, offset, member = self._shard, 0, None
        data: bytes | bytearray
        for data in self._stored(_READ_BYTES):
            while True:
                if member is None:
                    member = igzip_lib.IgzipDecompressor(_FLAGS[shard.compression])
                try:
                    piece = member.decompress(data, _PIECE_BYTES)
                except igzip_lib.IsalError as error:  # type: ignore[misc]
                    raise CorruptRecord(
                        f"{printable(shard.path)}: the {shard.compression} stream is damaged after "
                        f"inflated byte {offset:,} ({error}). Copy or write the file again.",
                        shard.path,
                        offset,
                    ) from None
                offset += len(piece)
                yield piece
                data = b""
                if member.eof:
                    data, member = member.unused_data, None
                    if not data:
                        break
                elif member.needs_input and not piece:
                    break
        self.complete = member is None
