"""The compiled core. Python allocates every output; each size and index is checked before use.

Arrays must be C-contiguous. Starts, stops, offsets, counts and indexes are int64 unless stated.
"""

from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Buffer: TypeAlias = bytes | bytearray | memoryview | _Array
_Request: TypeAlias = tuple[bytes, int, int | _Array, _Array]
_Field: TypeAlias = tuple[_Array, int, int]  # a column, its offset in a row, its bytes per row
# Chunks as (id, buffer, number of rows), the size of a fixed part, and references: see refs.h.
_Rows: TypeAlias = tuple[list[tuple[int, _Array, int]], int, _Array]

def use_portable_code(portable: bool, /) -> None:
    """Turn the CPU's optional instructions off, or back on."""

def masked_crc(data: _Buffer, /) -> int:
    """CRC-32C as TFRecord stores it."""

def walk_records(data: _Buffer, max_payload: int, ends: _Array, /) -> tuple[int, int]:
    """Find TFRecord boundaries, and write each record's end offset to `ends`.

    Returns their count, and a status: 1 at a bad header, 2 at too long a record, or else 0.
    """

def check_records(data: _Buffer, max_payload: int, ends: _Array, bad: _Array, /) -> int:
    """Like `walk_records`, but it stops before a record that is not whole. Returns the count.

    `bad` has a bool for each of `ends`, which is set if that record's payload fails its CRC.
    """

def parse_examples(
    data: _Buffer,
    starts: _Array,
    stops: _Array,
    requests: list[_Request],
    counts: _Array,
    other_spans: _Array = ...,
    other_rows: _Array = ...,
    /,
) -> None:
    """Parse features from serialized Examples. Record i is `data[starts[i]:stops[i]]`.

    Each request is (key, kind, width or offsets, values), and its `values` array is filled: see
    example.h. With a width, `values` has a row for each record, at any stride. `counts` is int32.
    The last two arguments go together, and receive the keys that were not requested (OtherKeys).
    """

def find_steps(
    data: _Buffer, starts: _Array, stops: _Array, request: _Request, counts: _Array, /
) -> None:
    """Write the byte spans of the steps in each SequenceExample's requested feature list."""

def parse_steps(
    data: _Buffer, starts: _Array, stops: _Array, request: _Request, counts: _Array, /
) -> None:
    """Parse the values of each step that `find_steps` found. The request's key is ignored."""

def weigh_record(data: _Buffer, /) -> tuple[int, int]:
    """Count a record's features, and estimate the extra bytes that protobuf needs to parse it."""

def slice_bytes(data: _Buffer, starts: _Array, stops: _Array, /) -> list[bytes]:
    """Copy each span to a bytes object."""

def hash_strings(data: _Buffer, bounds: _Array, buckets: _Array, out: _Array, /) -> None:
    """Write each string's FarmHash Fingerprint64, modulo its column's number of `buckets`.

    `bounds` has a start and a stop in `data` for each row and column.
    """

def find_bad_utf8(data: _Buffer, bounds: _Array, bad: _Array, /) -> int:
    """Write the numbers of the (start, stop) pairs that are not UTF-8; return how many."""

def best_fit(lengths: _Array, room: int, most: int, rows: _Array, /) -> None:
    """Give each length in turn the fullest row that has room for it, and under `most` others."""

def number_rows(sizes: _Array, offsets: _Array, length: int, within: bool, out: _Array, /) -> None:
    """Fill int32 rows with each item's segment from 1 or, if `within`, its place in it from 0."""

def copy_spans(
    data: _Buffer, starts: _Array, stops: _Array, out: _Array, places: _Array, /
) -> None:
    """Copy each span to the byte of `out` that `places` has for it."""

def gather_bytes(data: _Buffer, starts: _Array, size: int, out: _Array, /) -> None:
    """Copy `size` bytes from each start."""

def pack_fields(rows: _Array, row_size: int, count: int, fields: list[_Field], /) -> None:
    """Copy columns, whose rows may be any distance apart, into packed rows."""

def pack_spans(data: _Buffer, starts: _Array, stops: _Array, out: _Array, /) -> None:
    """Write each span as a msgpack bin, one after another. They must fill `out`."""

def unpack_fields(rows: _Rows, fields: list[_Field], /) -> None:
    """Copy rows' fixed parts into columns."""

def scale_rows(rows: _Rows, scaling: tuple[int, ...], out: _Array, /) -> None:
    """Turn rows' bytes into float32. `scaling` holds the fields of scale.h's struct."""

def narrow_rows(values: _Array, offsets: _Array, out: _Array, sizes: _Array, /) -> int:
    """Write rows of int64 with as few bytes per value as each needs; return the bytes written."""

def widen_rows(
    rows: _Rows,
    span_at: int,
    counts: _Array,
    rooms: _Array,
    item: int,
    pad: bytes,
    out: _Array,
    pad_first: bool = False,
    /,
) -> None:
    """Unpack rows' variable parts into `out`, undoing `narrow_rows`.

    A row holds its part's start and size at `span_at`. Row i has `counts[i]` items of `item` values
    each, and is padded to `rooms[i]` items with `pad`, the bytes of one value. The padding
    comes before the items if `pad_first`, and otherwise after them.
    """

def memory_file(name: str, /) -> int:
    """Open an empty file in memory, which has no path. Raises OSError except on Linux."""

def compare_and_swap(word: _Buffer, expected: int, wanted: int, /) -> int:
    """Atomically set an int64 to `wanted` if it is `expected`. Return what it was before."""

def make_private(pages: _Buffer, /) -> None:
    """Replace mapped pages with a private copy of them, at the same address."""

def make_shared(pages: _Buffer, descriptor: int, offset: int, /) -> None:
    """Undo `make_private`: map the file there again, and free the copy."""

def permute(values: _Array, seed: int, /) -> None:
    """Shuffle `values` in place."""

def crop_images(
    images: _Array,
    extent: tuple[int, ...],
    pixel_size: int,
    windows: _Array,
    size: tuple[int, ...],
    out: _Array,
    /,
) -> None:
    """Copy a part of each image. A window is its top, its left and its flip.

    A flip has the bit 1 to mirror left and right, and the bit 2 to mirror top and bottom.
    """

def transpose_bytes(values: _Array, count: int, rows: int, columns: int, out: _Array, /) -> None:
    """Transpose `count` matrices of bytes."""

def sum_channels(values: _Array, count: int, pixels: int, channels: int, out: _Array, /) -> None:
    """For each of `count` images of bytes, write its channels' sums and then those of squares."""

def resize_image(
    image: _Array,
    shape: tuple[int, ...],
    box: tuple[float, ...],
    floats: bool,
    antialias: bool,
    size: tuple[int, ...],
    out: _Array,
    flip: int = 0,
    cubic: bool = False,
    /,
) -> None:
    """Resize the box (top, left, height, width) of an image of uint8 or float32 to `size`."""

def adjust_colours(
    pixels: _Array, count: int, channels: int, adjustment: int, amount: float, /
) -> None:
    """Change the brightness (0), contrast (1), saturation (2) or hue (3) of float32s in place."""

def crop_jpeg(
    data: _Buffer, left: int, top: int, width: int, height: int, /
) -> tuple[bytes, int, int] | None:
    """Return a smaller JPEG that holds the box's pixels, and its left and top in the original.

    None means that the whole image should be decoded: jpeg_crop.h lists the reasons.
    """
