"""Reads a shard's bytes from start to end, and decompresses them if it is gzip or zlib."""

from collections.abc import Iterator

from isal import igzip_lib

from shardline_loader.errors import CorruptRecord, printable
from shardline_loader.shards import Shard

from .shard_file import ShardFile

_READ_BYTES = 128 * 1024
_BUFFER_BYTES = 256 * 1024
_FLAGS = {"gzip": igzip_lib.DECOMP_GZIP, "zlib": igzip_lib.DECOMP_ZLIB}

REMEDY = "Copy or write the file again, or keep its good records with `shardline verify --copy-to`"


class Decompressed:
    """Iterates over a shard's decompressed contents, one buffer at a time.

    `bytes_read` counts the bytes read from the file so far, before decompression. After the
    iteration, `complete` is False if the compressed stream was truncated.
    """

    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self.complete = True
        self.bytes_read = 0

    def __iter__(self) -> Iterator[bytes | bytearray]:
        if self._shard.compression == "none":
            return self._stored(_BUFFER_BYTES)
        return self._inflated()

    def _stored(self, size: int) -> Iterator[bytes | bytearray]:
        with ShardFile(self._shard) as file:
            for data in file.read_sequentially(size):
                self.bytes_read += len(data)
                yield data

    def _inflated(self) -> Iterator[bytes]:
        shard, stored, offset = self._shard, self._stored(_READ_BYTES), 0
        data: bytes | bytearray = b""
        # ISA-L misreads a gzip header that is split over two calls, so start each gzip member with
        # plenty of input.
        while data := data if len(data) >= _READ_BYTES else data + next(stored, b""):
            member = igzip_lib.IgzipDecompressor(_FLAGS[shard.compression])
            while True:
                try:
                    buffer = member.decompress(data, _BUFFER_BYTES)
                except igzip_lib.IsalError as error:  # type: ignore[misc]
                    raise CorruptRecord(
                        f"{printable(shard.path)}: the {shard.compression} stream is damaged after "
                        f"inflated byte {offset:,} ({error}). {REMEDY}.",
                        shard.path,
                        offset,
                    ) from None
                offset, data = offset + len(buffer), b""
                yield buffer
                if member.eof:
                    break
                if member.needs_input and not buffer and not (data := next(stored, b"")):
                    self.complete = False
                    return
            data = member.unused_data
