"""A job's frozen list of shards, and the ranges that they are cut into."""

import hashlib
import os
import re
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from .ranges import RANGE_BYTES, UNSHUFFLED_RANGE_RECORDS, Cut

Compression: TypeAlias = Literal["none", "gzip", "zlib"]
# How plain shards are read: in ranges, in the wide ranges that suit remote storage, or as streams.
Access: TypeAlias = Literal["ranges", "wide ranges", "streams"]

_WIDE_RANGE_BYTES, _WIDE_RANGE_RECORDS = 2**20, 4096  # each costs a request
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
        records = max(1, shuffle // _RANGES_PER_WINDOW) if shuffle else UNSHUFFLED_RANGE_RECORDS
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
