"""The index of a shard: the size of each record, kept so that it is walked once.

It is *cached* for one user, or *stored* with the data, where it holds for any copy of the shard.

An index is itself a TFRecord file: a JSON header, then blocks of zlib-compressed little-endian
uint32 sizes (framing included; 0 for a record cut short), then an empty record.
"""

import hashlib
import io
import logging
import os
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from typing import BinaryIO

import numpy as np
from msgspec import json
from msgspec.structs import replace

from shardline_loader.data import Array
from shardline_loader.errors import NoFiles
from shardline_loader.shards import Shard
from shardline_workers.storage import Forbidden, each, save, split_version, storage_of

from .framing import FOOTER_BYTES, HEADER_BYTES, OVERHEAD, frame

VERSION = 1

# An index is a TFRecord file, so beside its shard it would be read as data by any `train-*`.
_STORE = "_shardline"
_BLOCK_RECORDS = 2**16
_MAX_BLOCK_BYTES = 16 * _BLOCK_RECORDS
_WORTH_CACHING_BYTES = 64 * 1024

_log = logging.getLogger("shardline")


class Unusable(Exception):
    """The index is absent, damaged, of another version or of another file."""


class Absent(Unusable):
    """No index is stored for this shard."""


def cache_path(shard: Shard, folder: bytes | None) -> str | None:
    """None for a shard that is as quick to walk as its index is to read, or without a cache."""
    if shard.size < _WORTH_CACHING_BYTES:
        return None
    if folder is None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folder = os.fsencode(os.path.join(home, "shardline"))
        if home.startswith("~"):  # it would make a folder of that name in the working folder
            _warn_once(os.fsdecode(folder), "no home folder is known")
            return None
    location = shard.location if shard.remote else os.path.abspath(shard.location)
    return os.path.join(os.fsdecode(folder), hashlib.sha256(location).hexdigest() + ".index")


def stored_path(shard: Shard) -> str:
    """The name tells which contents it is for, so that a listing shows whether it is stale."""
    folder, name = os.path.split(split_version(shard.path)[0])
    tag = zlib.crc32(b"%d %d" % (shard.size, shard.digest))
    return os.path.join(folder, _STORE, f"{name}.{tag:08x}.index")


def lacking_stored(shards: list[Shard]) -> list[Shard]:
    paths = [os.path.split(stored_path(shard)) for shard in shards]
    folders = list({folder for folder, _ in paths})
    listed = dict(zip(folders, each(_listed, folders, remote=len(folders) > 1), strict=True))
    return [
        s for s, (folder, name) in zip(shards, paths, strict=True) if name not in listed[folder]
    ]


def _listed(folder: str) -> dict[str, bool]:
    try:
        return storage_of(folder).entries(folder)
    except Forbidden:  # one may be allowed to read objects, and not to list them
        return {}


def load_stored(shard: Shard) -> Iterator[Array]:
    """As `load`, but it raises Absent if there is none."""
    path = stored_path(shard)
    try:
        data = storage_of(path).read_bytes(path)
    except (NoFiles, Forbidden):
        raise Absent from None
    return _sizes(io.BytesIO(data), replace(shard, stamp=""))


def store(shard: Shard, sizes: Iterable[Array]) -> None:
    path, blocks = stored_path(shard), map(_block, _in_blocks(sizes))
    storage_of(path).write_bytes(path, _encoded(replace(shard, stamp=""), blocks))


def _encoded(shard: Shard, blocks: Iterable[bytes]) -> bytes:
    return b"".join([frame(_header(shard)), *blocks, frame(b"")])


def _block(sizes: Array) -> bytes:
    return frame(zlib.compress(sizes.astype("<u4").tobytes(), 1))


def _header(shard: Shard) -> bytes:
    facts = {"size": shard.size, "digest": shard.digest, "stamp": shard.stamp}
    return json.encode({"format": "shardline-index", "version": VERSION} | facts)


def load(path: str, shard: Shard) -> Iterator[Array]:
    """The sizes, a block at a time. It may raise Unusable after some."""
    try:
        with open(path, "rb") as file:
            yield from _sizes(file, shard)
    except OSError as error:
        raise Unusable from error


def _sizes(file: BinaryIO, shard: Shard) -> Iterator[Array]:
    payloads = _payloads(file)
    if next(payloads) != _header(shard):
        raise Unusable
    total, cut_short = 0, False
    while block := next(payloads):
        sizes = _inflated(block)
        if cut_short or sizes[:-1].min(initial=OVERHEAD) < OVERHEAD or 0 < sizes[-1] < OVERHEAD:
            raise Unusable
        total, cut_short = total + int(sizes.sum()), not sizes[-1]
        yield sizes
    # Each block has its own CRC, so nothing else would show that one is missing.
    covered = total < shard.size if cut_short else total == shard.size
    if shard.compression == "none" and not covered:
        raise Unusable


def _inflated(block: bytes) -> Array:
    inflater = zlib.decompressobj()
    try:
        sizes = np.frombuffer(inflater.decompress(block, _MAX_BLOCK_BYTES), "<u4")
    except (zlib.error, ValueError):
        raise Unusable from None
    if not (inflater.eof and len(sizes)):
        raise Unusable
    return sizes


def _payloads(file: BinaryIO) -> Iterator[bytes]:
    while True:
        header = file.read(HEADER_BYTES)
        length = min(int.from_bytes(header[:8], "little"), _MAX_BLOCK_BYTES)
        payload = file.read(length)
        if frame(payload) != header + payload + file.read(FOOTER_BYTES):
            raise Unusable
        yield payload


def saving(path: str, shard: Shard, sizes: Iterable[Array]) -> Iterator[Array]:
    """Pass the sizes on in blocks, and save them. A cache that can't be written only costs time."""
    blocks = []
    for block in _in_blocks(sizes):
        yield block
        blocks.append(_block(block))
    try:
        save(path, _encoded(shard, blocks))
    except OSError as error:
        _warn_once(os.path.dirname(path), error.strerror)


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


@cache
def _warn_once(folder: str, reason: str) -> None:
    _log.warning(
        "can't keep indexes in %r (%s), so each run builds them again. "
        "Name another folder with Options(index_cache=).",
        folder,
        reason,
    )
