"""Decompresses gzip and zlib shards: from start to end, or from a checkpoint on."""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import NamedTuple

from isal import igzip_lib

from shardline_loader.errors import CorruptRecord, printable
from shardline_loader.shards import Shard

from .shard_file import ShardFile

_READ_BYTES = 128 * 1024
_BUFFER_BYTES = 256 * 1024
_DOWNLOADED_BYTES = 4 * 2**20  # a whole request's, since slicing it would copy it
_FLAGS = {"gzip": igzip_lib.DECOMP_GZIP, "zlib": igzip_lib.DECOMP_ZLIB}
_TRAILER_BYTES = {"gzip": 8, "zlib": 4}

REMEDY = "Copy or write the file again, or keep its good records with `shardline verify --copy-to`"


class Entry(NamedTuple):
    """What inflating needs to start at a checkpoint. checkpoint_finder.py explains the parts."""

    lead_in: bytes
    history: bytes
    skip: int  # the bytes of output that come before the checkpoint


def damaged_stream(shard: Shard, offset: int, reason: object) -> CorruptRecord:
    return CorruptRecord(
        f"{printable(shard.path)}: the {shard.compression} stream is damaged after "
        f"inflated byte {offset:,} ({reason}). {REMEDY}.",
        shard.path,
        offset,
    )


class Decompressed:
    """Iterates over a shard's decompressed contents, one buffer at a time.

    `bytes_read` counts the bytes read from the file so far, before decompression, and `on_read` is
    given them. After the iteration, `complete` is False if the compressed stream was truncated.
    """

    def __init__(
        self, shard: Shard, on_read: Callable[[bytes | bytearray], None] = lambda _: None
    ) -> None:
        self._shard, self._on_read = shard, on_read
        self.complete = True
        self.bytes_read = 0

    def __iter__(self) -> Iterator[bytes | bytearray]:
        if self._shard.compression == "none":
            return self._stored(_DOWNLOADED_BYTES if self._shard.remote else _BUFFER_BYTES)
        return self._inflated()

    def _stored(self, size: int) -> Iterator[bytes | bytearray]:
        with ShardFile(self._shard) as file:
            for data in file.read_sequentially(size):
                self.bytes_read += len(data)
                self._on_read(data)
                yield data

    def _inflated(self) -> Iterator[bytes]:
        self.complete = yield from _members(self._shard, self._stored(_READ_BYTES))


def inflate_into(shard: Shard, entry: Entry, stored: memoryview, out: memoryview) -> int:
    """Fill `out` from a checkpoint and the file's bytes after it. Returns the bytes filled.

    This does not meet the stream's own checksum, so the caller must check the result.
    """
    cuts = range(_READ_BYTES, len(stored), _READ_BYTES)
    pieces: list[bytes | memoryview] = [entry.lead_in + stored[:_READ_BYTES]]
    pieces += (stored[at : at + _READ_BYTES] for at in cuts)
    done = -entry.skip
    with suppress(CorruptRecord):
        for buffer in _members(shard, iter(pieces), entry.history, entry.skip + len(out)):
            wanted = memoryview(buffer)[max(0, -done) :]
            out[max(0, done) : max(0, done) + len(wanted)] = wanted
            done += len(buffer)
    return max(0, done)


def _members(
    shard: Shard,
    stored: Iterator[bytes | bytearray | memoryview],
    history: bytes | None = None,
    size: int = 2**63,
) -> Generator[bytes, None, bool]:
    """Yield up to `size` inflated bytes of consecutive members. Returns False if one is cut short.

    With a `history`, the first member has no header: it starts at one of its deflate blocks.
    """
    data: bytes | bytearray | memoryview = b""
    offset = trailer = 0
    while True:
        # ISA-L misreads a gzip header that is split over two calls, so start each gzip member with
        # plenty of input.
        if len(data) < _READ_BYTES:
            data = b"".join((data, next(stored, b""))) if data else next(stored, b"")
        if not (data := data[trailer:] if trailer else data):
            return True
        if history is None:
            member, trailer = igzip_lib.IgzipDecompressor(_FLAGS[shard.compression]), 0
        else:
            member = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE, zdict=history)
            history, trailer = None, _TRAILER_BYTES[shard.compression]
        while True:
            try:
                buffer = member.decompress(data, min(_BUFFER_BYTES, size - offset))
            except igzip_lib.IsalError as error:  # type: ignore[misc]
                raise damaged_stream(shard, offset, error) from None
            offset, data = offset + len(buffer), b""
            yield buffer
            if offset == size:
                return True
            if member.eof:
                break
            if member.needs_input and not buffer and not (data := next(stored, b"")):
                return False
        data = member.unused_data
