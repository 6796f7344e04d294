"""Decompresses shards from start to end, or gzip and zlib ones from a checkpoint on.

`_CODECS` lists the codecs, each with a compressor for copies of its shards.
"""

import importlib
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

from isal import igzip_lib

from shardline_loader.errors import CorruptRecord, Error, printable
from shardline_loader.shards import Compression, Shard

from . import snappy
from .open_object import BLOCK_BYTES
from .shard_file import ShardFile

_READ_BYTES = 128 * 1024
_BUFFER_BYTES = 256 * 1024
_XZ_MEMORY_BYTES = 2**28  # four times what `xz -9` needs
_FLAGS = {"gzip": igzip_lib.DECOMP_GZIP, "zlib": igzip_lib.DECOMP_ZLIB}
_TRAILER_BYTES = {"gzip": 8, "zlib": 4}

REMEDY = "Copy or write the file again, or keep its good records with `shardline verify --copy-to`"


class Entry(NamedTuple):
    """What inflating needs to start at a checkpoint. checkpoint_finder.py explains the parts."""

    lead_in: bytes
    history: bytes
    skip: int  # the bytes of output that come before the checkpoint


class Compressor(Protocol):
    """Returns compressed bytes for each piece of a file, and the rest from `flush`."""

    def compress(self, data: bytes | bytearray, /) -> bytes: ...

    def flush(self) -> bytes: ...


def compressor(compression: Compression) -> Compressor:
    """A new compressor for any compression but "none". Snappy gets TensorFlow's framing."""
    return _CODECS[compression].compressor()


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
            # A remote buffer is a whole request's, since slicing that would copy it.
            return self._stored(BLOCK_BYTES if self._shard.remote else _BUFFER_BYTES)
        return self._inflated()

    def _stored(self, size: int) -> Iterator[bytes | bytearray]:
        with ShardFile(self._shard) as file:
            for data in file.read_sequentially(size):
                self.bytes_read += len(data)
                self._on_read(data)
                yield data

    def _inflated(self) -> Iterator[bytes]:
        codec = _CODECS[self._shard.compression]
        self.complete = yield from codec.decompress(self._shard, self._stored(_READ_BYTES))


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


def _snappy_blocks(
    shard: Shard, stored: Iterator[bytes | bytearray]
) -> Generator[bytes, None, bool]:
    blocks, offset = snappy.decompressed(shard.path, stored), 0
    try:
        while True:
            yield (block := next(blocks))
            offset += len(block)
    except StopIteration as end:
        return bool(end.value)
    except snappy.BadBlock as error:
        raise damaged_stream(shard, offset, error) from None


def _bzip2_streams(
    shard: Shard, stored: Iterator[bytes | bytearray]
) -> Generator[bytes, None, bool]:
    return _streams(shard, stored, _standard("bz2").BZ2Decompressor, OSError)


def _xz_streams(shard: Shard, stored: Iterator[bytes | bytearray]) -> Generator[bytes, None, bool]:
    lzma = _standard("lzma")
    start = partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, _XZ_MEMORY_BYTES)
    return _streams(shard, stored, start, lzma.LZMAError, padding=b"\0")


def _streams(
    shard: Shard,
    stored: Iterator[bytes | bytearray],
    start: Callable[[], Any],
    failure: type[Exception],
    padding: bytes = b"",
) -> Generator[bytes, None, bool]:
    """Yield the contents of consecutive streams, each from a decompressor that `start` makes."""
    stream, offset = None, 0
    for data in stored:
        while data or (stream and not stream.needs_input):
            if not (stream or (data := data.lstrip(padding))):
                break
            stream = stream or start()
            try:
                buffer = stream.decompress(data, _BUFFER_BYTES)
            except failure as error:
                raise damaged_stream(shard, offset, error) from None
            offset += len(buffer)
            yield buffer
            stream, data = (None, stream.unused_data) if stream.eof else (stream, b"")
    return stream is None


def _standard(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Error(
            f"this Python was built without its {module} module, which the shards' compression "
            "needs. Decompress them, or use another build of Python."
        ) from None


class _Codec(NamedTuple):
    # Yields the contents of a file's stored bytes. Returns False if they are cut short.
    decompress: Callable[[Shard, Iterator[bytes | bytearray]], Generator[bytes, None, bool]]
    compressor: Callable[[], Compressor]


_CODECS: dict[Compression, _Codec] = {
    "gzip": _Codec(_members, partial(zlib.compressobj, wbits=16 + zlib.MAX_WBITS)),
    "zlib": _Codec(_members, zlib.compressobj),
    "snappy": _Codec(_snappy_blocks, snappy.Compressor),
    "bzip2": _Codec(_bzip2_streams, lambda: _standard("bz2").BZ2Compressor()),
    "xz": _Codec(_xz_streams, lambda: _standard("lzma").LZMACompressor()),
}
