"""The manifest: a dataset's list of shards (files), fixed when the loader first lists them."""

import hashlib
import os
import re
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import astuple, replace

from ..credentials import without_credentials
from ..errors import Refused
from .ranges import RANGE_BYTES, UNSHUFFLED_RANGE_RECORDS, WIDE_CUT, Cut
from .subset import Step, density

Compression: TypeAlias = Literal["none", "gzip", "zlib", "snappy", "bzip2", "xz"]
# How shards are read: by seeking to ranges, by seeking to the larger ranges that suit remote
# storage, or as streams from their start.
Access: TypeAlias = Literal["ranges", "wide ranges", "streams"]

_RANGES_PER_WINDOW = 128
# Documents are packed within a range, whose last rows are poorly filled. So a range needs many
# documents, and many rows. These sizes are per item of a row.
_PACKED_RECORDS, _PACKED_MIN_BYTES, _PACKED_MAX_BYTES = 1024, 512, 4096
_PACKED_LENGTHS = 256, 8192  # beyond these, a range's size no longer follows the length
_SPARSE_BYTES = 64 * 2**20  # the most for a range of which a subset keeps only a part
_MAX_RANGES = 2**20
_MAX_COUNTED_DOWNLOAD = 256 * 2**20
# A generous guess at the compression ratio. Ranges are sized before the true ratio is known.
_INFLATION = 8
_URL = re.compile(r"(?!file://)[a-zA-Z][a-zA-Z0-9+.-]+://")


def is_url(path: str) -> bool:
    """Whether the path is remote. A file:// URL is not."""
    return _URL.match(path) is not None


class TooCostlyToCount(Refused, TypeError):
    """Raised when counting the records would download too much.

    It is a TypeError, so that list() and progress bars carry on without a len().
    """


def is_costly(download: int) -> bool:
    """Whether a user would not expect a count to download this many bytes."""
    return download > _MAX_COUNTED_DOWNLOAD


def require_cheap_count(download: int) -> None:
    if is_costly(download):
        raise TooCostlyToCount(
            "the records must be counted (for len(), a subset, several ranks, or to restore this "
            f"state), which would download {download / 1e6:,.0f} MB. "
            "Run `shardline index` on the shards once, to store the counts with them."
        )


class Part(Struct, frozen=True, array_like=True, gc=False):
    """Where a shard lies in its file, if it is only some of the file's records."""

    first_record: int
    file_size: int


class Shard(Struct, frozen=True, array_like=True, gc=False):
    """One file of a dataset, as it was when it was listed, or a `part` of one.

    A format that stores records in large groups, as Parquet does, has a shard for each run of
    groups. Such a shard is read as a stream, and its `size` is about that of its decoded records.
    """

    location: bytes  # the path or URL, as bytes since a file's name need not be valid text
    size: int
    stamp: str  # changes when the file does
    digest: int  # a checksum of the first and last bytes, which a move leaves unchanged
    compression: Compression
    records: int | None = None  # the count in the dataset's metadata (as in TFDS), if any
    subset: tuple[Step, ...] = ()  # picks the dataset's records, if it has only some
    checkpoints: bool = False  # whether it is compressed, and has checkpoints stored with it
    part: Part | None = None
    array_record: Literal["", "small groups", "large groups"] = ""  # if it is in that format

    @property
    def file(self) -> "Shard":
        """The whole file, which is what storage reads."""
        if self.part is None:
            return self
        return replace(self, size=self.part.file_size, records=None, subset=(), part=None)

    @property
    def first_record(self) -> int:
        """The number in the file of the shard's record 0."""
        return self.part.first_record if self.part else 0

    @property
    def path(self) -> str:
        return os.fsdecode(self.location)

    @property
    def remote(self) -> bool:
        return is_url(self.path)

    @property
    def takes_checkpoints(self) -> bool:
        """Whether it is compressed with deflate. Other codecs can only be read from the start."""
        return self.compression in ("gzip", "zlib")

    @property
    def lacks_checkpoints(self) -> bool:
        """Whether reading it as ranges takes a pass over all of it first."""
        return self.compression != "none" and not self.checkpoints

    def own_cut(self, cut: Cut) -> Cut:
        """What the dataset's cut means for this shard."""
        return cut.compressed() if cut.compressed_records and self.compression != "none" else cut


def must_stream(shards: list[Shard]) -> bool:
    """Whether the compressed shards that lack checkpoints make a dataset one of streams.

    Beside shards that allow random access, they get checkpoints at first use instead, unless that
    would mean a long wait for most of the dataset, or a large download. One shard whose codec
    takes no checkpoints is enough.
    """
    lacking = [shard for shard in shards if shard.lacks_checkpoints]
    if not all(shard.takes_checkpoints for shard in lacking):
        return True
    others = sum(1 for shard in shards if shard.size) - len(lacking)
    slow = lacking if len(lacking) > others else [shard for shard in lacking if shard.remote]
    return bool(lacking) and (not others or is_costly(sum(shard.size for shard in slow)))


class Term(Struct, frozen=True, array_like=True):
    """One part of a `split=`, such as "train[:95%]" in "train[:95%]+validation"."""

    text: str
    start: float | None = None
    stop: float | None = None
    unit: Literal["", "%", "shard"] = ""
    shards: int = 0  # how many of the manifest's shards, in order, are its split's


class Manifest(Struct, frozen=True):
    """A dataset's shards, in order, and how they are read."""

    shards: list[Shard]
    streamed: bool  # whether shards can only be read from their start
    wide: bool = False  # whether to use the larger ranges that suit remote storage
    unindexed_bytes: int = 0  # what counting the records would have to download
    terms: list[Term] = []  # those of a `split=` with a slice, until the manifest is narrowed
    pack_length: int = 0  # the length of the rows that a Pack makes, if there is one
    episodes: bool = False  # whether each record gives a row for each of its steps

    @property
    def has_subset(self) -> bool:
        """Whether only some of the shards' records are read."""
        return any(shard.subset for shard in self.shards)

    @property
    def access(self) -> Access:
        """How the shards are read, which affects the order of records."""
        if self.streamed:
            return "streams"
        return "wide ranges" if self.wide else "ranges"

    def read_as(self, access: Access) -> "Manifest":
        """The same shards, read in this way."""
        if access == "streams":
            return replace(self, streamed=True, wide=False)
        lacking = sum(s.size for s in self.shards if s.lacks_checkpoints and s.remote)
        download = max(self.unindexed_bytes, lacking)
        return replace(self, streamed=False, wide=access == "wide ranges", unindexed_bytes=download)

    def relative_to(self, root: bytes) -> "Manifest":
        """Make the paths relative, if all are under `root`, so each worker can use its own root."""
        prefix = os.path.join(root, b"")
        if not all(shard.location.startswith(prefix) for shard in self.shards):
            return self
        shards = [replace(shard, location=shard.location[len(prefix) :]) for shard in self.shards]
        return replace(self, shards=shards)

    @property
    def compressed(self) -> bool:
        return any(shard.compression != "none" for shard in self.shards)

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.shards)

    @property
    def files(self) -> list[Shard]:
        """The shards, with each file's parts as one."""
        return [shard.file for shard in self.shards if not shard.first_record]

    def filled(self, most: int | None = None) -> list[Shard]:
        """The shards that are not empty, or `most` of them at even steps, for a sample.

        They are sorted, so that their listed order makes no difference.
        """
        shards = sorted((shard for shard in self.shards if shard.size), key=lambda s: s.path)
        if most is None or len(shards) <= most:
            return shards
        return [shards[n * (len(shards) - 1) // (most - 1)] for n in range(most)]

    def cut(self, shuffle: int) -> Cut:
        """Pick the size of ranges for a shuffle buffer of `shuffle` rows, or 0 for none.

        Small ranges mix sorted data well. A huge dataset gets larger ones, to limit their number.
        """
        records = max(1, shuffle // _RANGES_PER_WINDOW) if shuffle else UNSHUFFLED_RANGE_RECORDS
        records = 1 if self.episodes else records
        compressed = sum(shard.size for shard in self.shards if shard.compression != "none")
        size = self.size + compressed * (_INFLATION - 1)
        min_bytes = max(1, size // _MAX_RANGES)
        if self.pack_length:
            length = sorted([self.pack_length, *_PACKED_LENGTHS])[1]
            times = int(1 / max(density(self.shards[0].subset), 1e-6))
            most = min(_PACKED_MAX_BYTES * length * times, _SPARSE_BYTES)
            min_bytes = max(min_bytes, min(_PACKED_MIN_BYTES * length * times, most // 2))
            return Cut(_PACKED_RECORDS * times, min_bytes, max(most, 2 * min_bytes))
        own = 1 << records.bit_length() - 1 if compressed and shuffle and not self.streamed else 0
        if self.wide:
            return Cut(WIDE_CUT.records, min_bytes, max(WIDE_CUT.max_bytes, 2 * min_bytes), own)
        return Cut(records, min_bytes, max(RANGE_BYTES, 2 * min_bytes), own)

    def fingerprint(self, signed: bool = False) -> str:
        """A hash of the files' relative names, sizes and digests. Moving the folder keeps it.

        So does signing its URLs again, unless `signed`, which is as in states before version 3.
        """
        names = (s.path if signed else without_credentials(s.path) for s in self.shards)
        paths = [os.path.normpath(os.path.join(b"/", os.fsencode(name))) for name in names]
        folder = len(os.path.commonpath([os.path.dirname(path) for path in paths]))
        sha = hashlib.sha256()
        for shard, path in zip(self.shards, paths, strict=True):
            name = path[folder:].lstrip(b"/")
            sha.update(b"%b\0%d\0%d\0" % (name, shard.size, shard.digest))
            sha.update(b"%d\0%d\0" % astuple(shard.part) if shard.part else b"")
        return sha.hexdigest()[:16]
