"""A shard's index lists the size of each record, so that the shard is scanned only once.

An index is either *cached* in one user's cache folder, or *stored* beside the data by `shardline
index`. A stored index is valid for any copy of the shard.

An index is itself a TFRecord file: a JSON header, then blocks of zlib-compressed little-endian
uint32 sizes (framing included; 0 for a truncated record), then an empty record.
"""

import io
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
from msgspec import json
from msgspec.structs import replace

from shardline_loader.data import Array
from shardline_loader.errors import NoFiles
from shardline_loader.shards import Shard
from shardline_workers.storage import Forbidden, storage_of

from . import index_cache
from .frames import FOOTER_BYTES, HEADER_BYTES, OVERHEAD, frame
from .stored import Absent, UnusableIndex, stored_path

VERSION = 1

_BLOCK_RECORDS = 2**16
_MAX_BLOCK_BYTES = 16 * _BLOCK_RECORDS


def load_stored(shard: Shard, has_trailer: bool = False) -> Iterator[Array]:
    """Like `load`, for the shard's stored index. Raises Absent if there is none."""
    path = stored_path(shard)
    try:
        data = storage_of(path).read_bytes(path)
    except (NoFiles, Forbidden):
        raise Absent from None
    return _sizes(io.BytesIO(data), replace(shard, stamp=""), has_trailer)


def store(shard: Shard, sizes: Iterable[Array]) -> None:
    """Write the shard's stored index, from blocks of record sizes."""
    path, blocks = stored_path(shard), map(_block, _in_blocks(sizes))
    header = frame(_header(replace(shard, stamp="")))
    storage_of(path).write_bytes(path, b"".join([header, *blocks, frame(b"")]))


def _block(sizes: Array) -> bytes:
    return frame(zlib.compress(sizes.astype("<u4").tobytes(), 1))


def _header(shard: Shard) -> bytes:
    facts = {"size": shard.size, "digest": shard.digest, "stamp": shard.stamp}
    return json.encode({"format": "shardline-index", "version": VERSION} | facts)


def load(path: str, shard: Shard, has_trailer: bool = False) -> Iterator[Array]:
    """Yield a cached index's record sizes in blocks. May raise UnusableIndex after some.

    If the format `has_trailer`, an uncompressed shard that is not empty may still have no records.
    """
    try:
        with index_cache.reading(path) as file:
            yield from _sizes(file, shard, has_trailer)
    except OSError as error:
        raise UnusableIndex from error


def _sizes(file: BinaryIO, shard: Shard, has_trailer: bool) -> Iterator[Array]:
    payloads = _payloads(file)
    if next(payloads) != _header(shard):
        raise UnusableIndex
    total, cut_short = 0, False
    while block := next(payloads):
        sizes = _inflated(block)
        if cut_short or sizes[:-1].min(initial=OVERHEAD) < OVERHEAD or 0 < sizes[-1] < OVERHEAD:
            raise UnusableIndex
        total, cut_short = total + int(sizes.sum()), not sizes[-1]
        yield sizes
    # Each block has its own CRC, so only the total shows that a whole block is missing.
    covered = total < shard.size if cut_short else total == shard.size
    if shard.compression == "none" and not covered and (total or not has_trailer):
        raise UnusableIndex


def _inflated(block: bytes) -> Array:
    inflater = zlib.decompressobj()
    try:
        sizes = np.frombuffer(inflater.decompress(block, _MAX_BLOCK_BYTES), "<u4")
    except (zlib.error, ValueError):
        raise UnusableIndex from None
    if not (inflater.eof and len(sizes)):
        raise UnusableIndex
    return sizes


def _payloads(file: BinaryIO) -> Iterator[bytes]:
    while True:
        header = file.read(HEADER_BYTES)
        length = min(int.from_bytes(header[:8], "little"), _MAX_BLOCK_BYTES)
        payload = file.read(length)
        if frame(payload) != header + payload + file.read(FOOTER_BYTES):
            raise UnusableIndex
        yield payload


def cache_while_reading(path: str, shard: Shard, sizes: Iterable[Array]) -> Iterator[Array]:
    """Yield the sizes in blocks, and cache them at `path`."""
    with index_cache.writing(path) as write:
        write(frame(_header(shard)))
        for block in _in_blocks(sizes):
            yield block
            write(_block(block))
        write(frame(b""))


def _in_blocks(sizes: Iterable[Array]) -> Iterator[Array]:
    held, count = [], 0
    for part in sizes:
        held.append(part)
        count += len(part)
        if count >= _BLOCK_RECORDS:
            yield np.concatenate(held)
            held, count = [], 0
    if count:
        yield np.concatenate(held)
