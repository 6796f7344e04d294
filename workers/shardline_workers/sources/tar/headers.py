"""Follows a tar file's headers to its regular files, in the ustar, GNU and PAX formats.

An *entry* is a header of 512 bytes and its contents, padded to a multiple of 512. Entries that hold
a long name or other metadata may come before a file's own. Two blocks of zeros end the archive.

`tarfile` is too slow for small files, and takes most damage for the end of the archive.
"""

import re
import struct
import zlib
from typing import NamedTuple, TypeAlias

BLOCK = 512

Buffer: TypeAlias = bytes | bytearray | memoryview
# Where a file's first entry starts, its name, and where its contents start and stop.
File: TypeAlias = tuple[int, bytes, int, int]

# The name, size, checksum, type, magic number and name prefix.
_FIELDS = struct.Struct("100s24x12s12x8sc100x6s82x155s").unpack_from
_CHECKSUM_AS_SPACES, _ADLER_MODULUS = 8 * ord(" "), 65521
_ZEROS = bytes(BLOCK)
_REGULAR, _WITHOUT_CONTENTS, _METADATA = b"0\x007", b"123456", b"LKxXg"
_LONG_NAME, _PAX, _SPARSE, _GNU_MAGIC = b"L", b"xX", b"S", b"ustar "
_MAX_METADATA_BYTES = 16 * 2**20  # before one file
_PAX_RECORD = re.compile(rb"([0-9]{1,9}) ([^=]+)=")
_NO_SPARSE = "is that of a sparse file. Write the tar file again without --sparse"


class Stop(NamedTuple):
    """Where a walk stopped and why: at zeros, at a bad header, or else for lack of bytes."""

    at: int  # may lie beyond the data
    needed: int = BLOCK  # the bytes from `at` on that it takes to go on
    zeros: bool = False
    problem: str = ""  # continues "the header ..."


def walk(data: Buffer, at: int, stop: int, files: list[File]) -> Stop:
    """Append the files whose headers lie in `data[at:stop]`. The last's contents may not."""
    first, name, size = at, None, None  # of the file whose metadata is being read
    while (start := at + BLOCK) <= stop:
        short_name, size_field, checksum, kind, magic, prefix = _FIELDS(data, at)
        header = data[at:start]
        # The low half of an Adler-32 is the sum of the bytes, plus 1.
        total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(checksum) + _CHECKSUM_AS_SPACES
        if checksum[:7] != b"%06o\0" % (total % _ADLER_MODULUS) and not _has_checksum(header):
            if at == first and header == _ZEROS:
                return Stop(at, zeros=True)
            return Stop(at, problem="fails its checksum")
        if (own_size := _number(size_field)) < 0:
            return Stop(at, problem="has no valid size")
        if kind in _METADATA:
            if start + own_size - first > _MAX_METADATA_BYTES:
                return Stop(at, problem="has over 16 MiB of metadata")
            if (end := start + own_size) > stop:
                return Stop(first, end - first)
            if kind == _LONG_NAME:
                name = bytes(data[start:end]).partition(b"\0")[0]
            elif kind in _PAX:
                try:
                    name, size = _extended(bytes(data[start:end]), name, size)
                except ValueError as error:
                    return Stop(at, problem=str(error))
            at = start + (own_size + 511 & -BLOCK)
            continue
        if kind == _SPARSE:
            return Stop(at, problem=_NO_SPARSE)
        short_name = short_name.partition(b"\0")[0]
        if kind in _WITHOUT_CONTENTS or (kind == b"\0" and short_name.endswith(b"/")):
            size = 0
        else:
            size = own_size if size is None else size
            if name is None:
                name = short_name
                if prefix[0] and magic != _GNU_MAGIC:
                    name = prefix.partition(b"\0")[0] + b"/" + name
            if kind in _REGULAR:
                files.append((first, name, start, start + size))
        first = at = start + (size + 511 & -BLOCK)
        name = size = None
    return Stop(first, start - first)


def starts_with_header(head: bytes) -> bool:
    """Whether the bytes start with a header whose checksum is right."""
    return len(head) >= BLOCK and _has_checksum(head[:BLOCK])


def _has_checksum(header: Buffer) -> bool:
    """Accepts any way to write the number, and the sum of signed bytes that some tars take."""
    rest = bytes(header[:148]) + bytes(header[156:])
    total = sum(rest) + _CHECKSUM_AS_SPACES
    stated = _number(bytes(header[148:156]))
    return stated > 0 and stated in (total, total - 256 * sum(byte > 127 for byte in rest))


def _number(field: bytes) -> int:
    """An octal or base-256 field's value. It is negative if the field is invalid."""
    try:
        return int(field.partition(b"\0")[0].strip() or b"0", 8)
    except ValueError:
        return int.from_bytes(field[1:]) if field[0] == 0x80 else -1


def _extended(
    records: bytes, name: bytes | None, size: int | None
) -> tuple[bytes | None, int | None]:
    """The name and size after these PAX records, each of which is `LENGTH KEY=VALUE` and a newline.

    They have no checksum, so any flaw raises ValueError.
    """
    at = 0
    while at < len(records):
        found = _PAX_RECORD.match(records, at)
        end = at + int(found[1]) if found else 0
        if not found or end <= found.end() or records[end - 1 : end] != b"\n":
            raise ValueError("has a damaged PAX record")
        key, value, at = found[2], records[found.end() : end - 1], end
        if key == b"path":
            name = value.rstrip(b"/")
        elif key == b"size":
            if not value.isdigit() or len(value) > 20:
                raise ValueError("has no valid size")
            size = int(value)
        elif key.startswith(b"GNU.sparse."):
            raise ValueError(_NO_SPARSE)
    return name, size
