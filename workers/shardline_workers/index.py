"""The index of a shard: the size of each record, kept in a cache so that it is walked once.

An index is itself a TFRecord file: a JSON header, then blocks of zlib-compressed little-endian
uint32 sizes (framing included; 0 for a record cut short), then an empty record.
"""

import hashlib
import logging
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cache

import numpy as np
from msgspec import json

from shardline_loader.columns import Array
from shardline_loader.manifest import Shard

from .framing import FOOTER_BYTES, HEADER_BYTES, frame
from .pending import PendingFile

VERSION = 1

_BLOCK_RECORDS = 2**16
_MAX_BLOCK_BYTES = 16 * _BLOCK_RECORDS
_WORTH_CACHING_BYTES = 64 * 1024

_log = logging.getLogger("shardline")


class Unusable(Exception):
    """The index is absent, damaged, of another version or of another file."""


def cache_path(shard: Shard, folder: bytes | None) -> str | None:
    """None for a shard that is as quick to walk as its index is to read."""
    if shard.size < _WORTH_CACHING_BYTES:
        return None
    if folder is None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folder = os.fsencode(os.path.join(home, "shardline"))
    return os.path.join(os.fsdecode(folder), hashlib.sha256(shard.location).hexdigest() + ".index")


def _header(shard: Shard) -> bytes:
    facts = {"size": shard.size, "digest": shard.digest, "stamp": shard.stamp}
    return json.encode({"format": "shardline-index", "version": VERSION} | facts)


def load(path: str, shard: Shard) -> Iterator[Array]:
    """The sizes, a block at a time. It may raise Unusable after some."""
    payloads = _payloads(path)
    if next(payloads) != _header(shard):
        raise Unusable
    while block := next(payloads):
        yield np.frombuffer(zlib.decompress(block), "<u4")


def _payloads(path: str) -> Iterator[bytes]:
    try:
        with open(path, "rb") as file:
            while True:
                header = file.read(HEADER_BYTES)
                length = min(int.from_bytes(header[:8], "little"), _MAX_BLOCK_BYTES)
                payload = file.read(length)
                if frame(payload) != header + payload + file.read(FOOTER_BYTES):
                    raise Unusable
                yield payload
    except OSError as error:
        raise Unusable from error


def saving(path: str, shard: Shard, sizes: Iterable[Array]) -> Iterator[Array]:
    """Pass the sizes on in blocks, and save them. A cache that can't be written only costs time."""
    with ExitStack() as stack:
        blocks = _in_blocks(sizes)
        try:
            pending = PendingFile(path)
            stack.callback(pending.discard)
            pending.file.write(frame(_header(shard)))
            for block in blocks:
                yield block
                pending.file.write(frame(zlib.compress(block.astype("<u4").tobytes(), 1)))
            pending.file.write(frame(b""))
            pending.publish()
        except OSError as error:
            _warn_once(os.path.dirname(path), error.strerror)
            yield from blocks


def _in_blocks(sizes: Iterable[Array]) -> Iterator[Array]:
    held, count = [], 0
    for part in sizes:
        held.append(part)
        count += len(part)
        if count >= _BLOCK_RECORDS:
            yield np.concatenate(held)
            held, count = [], 0
    if held:
        yield np.concatenate(held)


@cache
def _warn_once(folder: str, reason: str) -> None:
    _log.warning(
        "can't keep indexes in %r (%s), so each run builds them again. "
        "Name another folder with Options(index_cache=).",
        folder,
        reason,
    )
