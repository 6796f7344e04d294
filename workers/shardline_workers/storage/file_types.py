"""Recognises a file's format by its first bytes (its `head`), since names are unreliable.

Listing uses this to tell shards from other files, and error messages use it to say what a file is.
"""

import re
import zlib
from typing import Literal, TypeAlias

from shardline_loader.errors import CorruptRecord, printable
from shardline_loader.native import _core
from shardline_loader.shards import Compression, Shard

from . import snappy
from .base import FileInfo

# What a file's first bytes suggest, for the reader of one format:
#   "shard": a file of that format.
#   "damaged": a broken shard, or a placeholder that a download left instead of one.
#   "possible": the contents give no evidence either way.
#   "unlikely": looks like another format, but would be read without an error.
#   "other": not a shard.
Content: TypeAlias = Literal["shard", "damaged", "possible", "unlikely", "other"]

# The formats of shards. A Dataset reads the first two, and the others have their own constructors.
Format: TypeAlias = Literal["TFRecord", "ArrayRecord", "Parquet", "tar"]

FROM_IMAGES = "Read image files with Dataset.from_images."
_UNPACK = "Unpack it, and name the shards inside."
_RECOMPRESS = (
    "Decompress it: shards may be plain, gzip, zlib, bzip2, xz, or Snappy as TensorFlow writes it."
)
_DOWNLOAD = "Download the file itself again, and check its link and your login."

_IMAGE = rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0"
_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1a\x1c-\x1f]*|\xff\xfe(?:[^\0]\0)+")  # or UTF-16
_HEADER_BYTES, _START_BYTES = 12, 512
_GZIP, _BZIP2, _XZ = rb"\x1f\x8b\x08", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", rb"\xfd7zXZ\x00"
_TAR, _PARQUET, _RIEGELI = rb".{257}ustar", rb"PAR[1E]", rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"

# Each entry is a pattern for the first bytes, what such a file is, and what to do about it.
_PLACEHOLDERS = [
    (rb"version https://(git-lfs|hawser)\.", "a Git LFS pointer", "Run `git lfs pull`."),
    (rb"[./]*(git/)?annex/objects/", "a git-annex pointer", "Run `git annex get` on it."),
    (rb"(?i)(\xef\xbb\xbf)?\s*(<.*)?<(!doctype html|html|head|body)", "a web page", _DOWNLOAD),
    (rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<Error>", "a server's XML error message", _DOWNLOAD),
]
_FORMATS = [
    *_PLACEHOLDERS,
    (rb"(\xef\xbb\xbf)?\s*<\?xml", "an XML document", "Leave it out."),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (_TAR, "a tar archive", "Read WebDataset shards with Dataset.from_tar, or unpack it."),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd", _RECOMPRESS),
    (rb"\xff\x06\0\0sNaPpY", "in the Snappy framing format (sNaPpY)", _RECOMPRESS),
    (b"|".join((_GZIP, _BZIP2, _XZ)), "compressed twice", "Decompress it once."),
    (rb"\x93NUMPY", "a NumPy array", "Load it, and give it to Dataset.from_arrays."),
    (_IMAGE, "an image", FROM_IMAGES),
    (_PARQUET, "a Parquet file", "Read it with Dataset.from_parquet."),
    (_RIEGELI, "an ArrayRecord or Riegeli file", "Read ArrayRecord, uncompressed, with Dataset."),
]


def compression_of(head: bytes) -> Compression:
    """The compression that the magic bytes indicate. Uncompressed data can match by chance."""
    if head[:2] == b"\x1f\x8b":
        return "gzip"
    deflate = len(head) >= 2 and head[0] & 0x8F == 0x08
    if deflate and int.from_bytes(head[:2]) % 31 == 0:
        return "zlib"
    if re.match(_BZIP2, head):
        return "bzip2"
    if re.match(_XZ, head):
        return "xz"
    return "none" if snappy.first_bytes(head) is None else "snappy"


def _decompressed_start(head: bytes, size: int) -> bytes | None:
    """Up to `size` bytes of a compressed file's contents, or None if its head is damaged.

    A head shows nothing of bzip2, whose blocks must be whole, and is not examined for xz.
    """
    if (compression := compression_of(head)) == "snappy":
        return (snappy.first_bytes(head) or b"")[:size]
    if compression not in ("gzip", "zlib"):
        return b""
    try:
        return zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(head, size)
    except zlib.error:
        return None


def starts_with_record(head: bytes) -> bool:
    """Whether the bytes start with a TFRecord header whose CRC is right."""
    return _core.masked_crc(head[:8]).to_bytes(4, "little") == head[8:12]


def starts_like_shard(head: bytes) -> bool:
    """Whether the bytes start with a TFRecord header, before or after decompression."""
    return starts_with_record(head) or starts_with_record(
        _decompressed_start(head, _HEADER_BYTES) or b""
    )


def format_of(head: bytes) -> Format | None:
    """The format of the shard that starts with these bytes, if they show it."""
    if starts_like_shard(head):
        return "TFRecord"
    if re.match(_TAR, _decompressed_start(head, _START_BYTES) or b"", re.DOTALL):
        return "tar"
    magics: dict[bytes, Format] = {_RIEGELI: "ArrayRecord", _TAR: "tar", _PARQUET: "Parquet"}
    return next((own for magic, own in magics.items() if re.match(magic, head, re.DOTALL)), None)


def is_image(head: bytes) -> bool:
    return re.match(_IMAGE, head, re.DOTALL) is not None


def is_text_or_image(head: bytes) -> bool:
    """Whether the bytes look like the start of a text or image file. An empty file is text."""
    return is_image(head) or _TEXT.fullmatch(head) is not None


def tfrecord_content(file_info: FileInfo) -> Content:
    """Classify a file for a reader of TFRecords."""
    head, size = file_info.head, file_info.size
    if starts_like_shard(head):
        return "shard"
    if download_placeholder(head):
        return "damaged"
    if is_text_or_image(head):
        return "other"
    if (compression := compression_of(head)) in ("bzip2", "xz"):
        return "possible"
    if compression != "none":
        if (start := _decompressed_start(head, len(head))) is None:
            return "damaged"
        head, size = start, 2**32
    # Look for remains of a first record: a length that fits the file, or the start of an Example.
    fits = int.from_bytes(head[:8], "little") < size
    example = head[4:8].count(0) >= 3 and head[_HEADER_BYTES:].startswith(b"\n")
    return "damaged" if fits or example or len(head) < _HEADER_BYTES else "possible"


def any_content(file_info: FileInfo) -> Content:
    """Classify a file for a reader that accepts any format."""
    return (
        "shard" if starts_like_shard(file_info.head) else "possible" if file_info.size else "other"
    )


def other_format(head: bytes) -> tuple[str, str] | None:
    """If the file is in a known format other than the reader's, return what it is and a remedy."""
    if starts_with_record(head):
        return "a TFRecord file", "Read it with Dataset."
    return _first_match(_FORMATS, head)


def wrong_format(shard: Shard, wanted: Format, other: tuple[str, str]) -> CorruptRecord:
    """The error for a shard whose contents are what `other_format` says."""
    what, remedy = other
    inside = "" if shard.compression == "none" else f"inside its {shard.compression}, "
    message = f"{printable(shard.path)} is no {wanted} file: {inside}it is {what}. {remedy}"
    return CorruptRecord(message, shard.path, 0)


def download_placeholder(head: bytes) -> tuple[str, str] | None:
    """Like `other_format`, but only for placeholders that a download leaves instead of a file.

    Examples are a Git LFS pointer and an error page. Real data never starts like these, so the
    check is safe even for raw records.
    """
    return _first_match(_PLACEHOLDERS, head)


def _first_match(formats: list[tuple[bytes, str, str]], head: bytes) -> tuple[str, str] | None:
    for magic, what, remedy in formats:
        if re.match(magic, head, re.DOTALL):
            return what, remedy
    return None
