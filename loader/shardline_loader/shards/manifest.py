"""A job's frozen list of shards, and the ranges that they are cut into."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from .columns import Array, Ints, offsets_of

Compression: TypeAlias = Literal["none", "gzip", "zlib"]
# How plain shards are read: in ranges, in the wide ranges that suit remote storage, or as streams.
Access: TypeAlias = Literal["ranges", "wide ranges", "streams"]

RANGE_BYTES = 256 * 1024
_WIDE_RANGE_BYTES, _WIDE_RANGE_RECORDS = 2**20, 4096  # each costs a request
_UNSHUFFLED_RANGE_RECORDS = 256
_RANGES_PER_WINDOW = 128
_MAX_RANGES = 2**20
_INFLATION = 8  # a generous guess: ranges are cut from inflated bytes, before those are counted
_URL = re.compile(r"(?!file://)[a-zA-Z][a-zA-Z0-9+.-]+://")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


class Shard(Struct, frozen=True, array_like=True, gc=False):
    location: bytes  # a file's name need not be text
    size: int
    stamp: str  # changes when the file does
    digest: int  # of its first and last bytes, so that it survives a move
    compression: Compression
    records: int | None = None  # what the dataset's own description says, if it has one

    @property
    def path(self) -> str:
        return os.fsdecode(self.location)

    @property
    def remote(self) -> bool:
        return is_url(self.path)


class Cut(Struct, frozen=True, array_like=True):
    """Where ranges start: every `records` records, but about `min_bytes` to `max_bytes` apart."""

    records: int = _UNSHUFFLED_RANGE_RECORDS
    min_bytes: int = 1
    max_bytes: int = RANGE_BYTES


class Manifest(Struct, frozen=True):
    shards: list[Shard]
    streamed: bool  # whether shards can only be read from their start
    wide: bool = False
    unindexed_bytes: int = 0  # what counting the records would have to download

    @property
    def access(self) -> Access:
        """Together with the shards, it decides the order. Compressed shards leave no choice."""
        if self.streamed and not self._compressed:
            return "streams"
        return "wide ranges" if self.wide else "ranges"

    def read_as(self, access: Access) -> "Manifest":
        streamed = access == "streams" or self._compressed
        return Manifest(self.shards, streamed, access == "wide ranges", self.unindexed_bytes)

    def relative_to(self, root: bytes) -> "Manifest":
        """If all its files lie under `root`, each worker may have them under its own root."""
        prefix = os.path.join(root, b"")
        if not all(shard.location.startswith(prefix) for shard in self.shards):
            return self
        shards = [replace(shard, location=shard.location[len(prefix) :]) for shard in self.shards]
        return replace(self, shards=shards)

    @property
    def _compressed(self) -> bool:
        return any(shard.compression != "none" for shard in self.shards)

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.shards)

    def cut(self, shuffle: int) -> Cut:
        """Small ranges mix sorted data well; a huge dataset takes larger ones to keep them few."""
        records = max(1, shuffle // _RANGES_PER_WINDOW) if shuffle else _UNSHUFFLED_RANGE_RECORDS
        compressed = sum(shard.size for shard in self.shards if shard.compression != "none")
        size = self.size + compressed * (_INFLATION - 1)
        min_bytes = max(1, size // _MAX_RANGES)
        if self.wide:
            return Cut(_WIDE_RANGE_RECORDS, min_bytes, max(_WIDE_RANGE_BYTES, 2 * min_bytes))
        return Cut(records, min_bytes, max(RANGE_BYTES, 2 * min_bytes))

    def fingerprint(self) -> str:
        """The same for the same files in any folder."""
        paths = [os.path.normpath(os.path.join(b"/", shard.location)) for shard in self.shards]
        folder = len(os.path.commonpath([os.path.dirname(path) for path in paths]))
        sha = hashlib.sha256()
        for shard, path in zip(self.shards, paths, strict=True):
            name = path[folder:].lstrip(b"/")
            sha.update(b"%b\0%d\0%d\0" % (name, shard.size, shard.digest))
        return sha.hexdigest()[:16]


class Cutter:
    """Applies a Cut to one shard's records, which it is shown in order, any number at a time."""

    def __init__(self, cut: Cut) -> None:
        self._cut = cut
        self.records = self.offset = 0
        self._last_cell = self._last_small_cell = -1

    def starts(self, sizes: Array) -> Array:
        """For each record that starts a range, a line of its number in the shard and its offset.

        A record of size 0 is one that the end of the file cuts short. It is a range of its own.
        """
        cut = self._cut
        offsets = self.offset + offsets_of(sizes)
        cells = np.append(self._last_cell, offsets[:-1] // cut.max_bytes)
        starts = (cells[1:] != cells[:-1]) | (sizes == 0)
        regular = slice(-self.records % cut.records, len(sizes), cut.records)
        small_cells = np.append(self._last_small_cell, offsets[regular] // cut.min_bytes)
        starts[regular] |= small_cells[1:] != small_cells[:-1]
        found = np.flatnonzero(starts)
        lines = np.column_stack([self.records + found, offsets[found]])
        self.records, self.offset = self.records + len(sizes), int(offsets[-1])
        self._last_cell, self._last_small_cell = cells[-1], small_cells[-1]
        return lines


# What a worker must know to read a range.
RANGE = np.dtype([(name, "<i8") for name in ("shard", "record", "count", "offset", "size")])


@dataclass(frozen=True)
class RangeTable:
    """Every range of a dataset. Shard `i` has those from `firsts[i]` to `firsts[i + 1]`."""

    firsts: Ints
    records: Ints  # how many records come before each range, and then the total
    offsets: Ints  # the same for bytes

    @classmethod
    def of(cls, per_shard: Sequence[int] | Array, counts: Array, sizes: Array) -> Self:
        return cls(offsets_of(per_shard), offsets_of(counts), offsets_of(sizes))

    @property
    def total(self) -> int:
        return int(self.records[-1])

    def shards_of(self, ids: Ints) -> Ints:
        return np.searchsorted(self.firsts, ids, "right") - 1

    def counts_of(self, ids: Ints) -> Ints:
        return self.records[ids + 1] - self.records[ids]

    def describe(self, ids: Ints) -> Array:
        ranges = np.empty(len(ids), RANGE)
        ranges["shard"] = shards = self.shards_of(ids)
        firsts = self.firsts[shards]
        ranges["record"] = self.records[ids] - self.records[firsts]
        ranges["count"] = self.counts_of(ids)
        ranges["offset"] = self.offsets[ids] - self.offsets[firsts]
        ranges["size"] = self.offsets[ids + 1] - self.offsets[ids]
        return ranges
