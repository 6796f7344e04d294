"""The compiled core. Python allocates every output; each size and index is checked before use.

Arrays must be C-contiguous. Starts, stops, offsets, counts and indexes are int64 unless stated.
"""

from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Buffer: TypeAlias = bytes | bytearray | memoryview | _Array
_Request: TypeAlias = tuple[bytes, int, int | _Array, _Array]
_Field: TypeAlias = tuple[_Array, int, int]  # a column, its offset in a row, its bytes per row

def use_portable_code(portable: bool, /) -> None:
    """Turn the CPU's optional instructions off, or back on."""

def masked_crc(data: _Buffer, /) -> int:
    """CRC-32C as TFRecord stores it."""

def walk_records(data: _Buffer, max_payload: int, ends: _Array, /) -> tuple[int, int]:
    """Write each record's end; return how many, and 1 at a bad header or 2 at too long a record."""

def find_bad_payloads(data: _Buffer, starts: _Array, stops: _Array, bad: _Array, /) -> int:
    """Write the numbers of the payloads that don't match the CRC behind them; return how many."""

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
    """Answer requests of (key, kind, width or offsets, values): see example.h. Counts are int32.

    With a width, `values` has a row for each record, and these may be any distance apart.
    The last two arguments go together, and are the arrays of an OtherKeys.
    """

def find_steps(
    data: _Buffer, starts: _Array, stops: _Array, request: _Request, counts: _Array, /
) -> None:
    """Answer a request for bytes with the spans of the steps in each record's feature list."""

def parse_steps(
    data: _Buffer, starts: _Array, stops: _Array, request: _Request, counts: _Array, /
) -> None:
    """Answer a request, whatever its key, with each step's values."""

def weigh_record(data: _Buffer, /) -> tuple[int, int]:
    """The record's features, and about the bytes that protobuf needs beyond a copy of it."""

def slice_bytes(data: _Buffer, starts: _Array, stops: _Array, /) -> list[bytes]:
    """Copy each span to a bytes object."""

def gather_bytes(data: _Buffer, starts: _Array, size: int, out: _Array, /) -> None:
    """Copy `size` bytes from each start."""

def pack_fields(rows: _Array, row_size: int, count: int, fields: list[_Field], /) -> None:
    """Copy columns, whose rows may be any distance apart, into packed rows."""

def unpack_fields(rows: _Array, row_size: int, index: _Array, fields: list[_Field], /) -> None:
    """Copy the indexed rows into columns."""

def scatter_rows(slots: _Array, row_size: int, index: _Array, rows: _Array, /) -> None:
    """Copy rows to the indexed slots."""

def scale_rows(
    rows: _Array, row_size: int, index: _Array, scaling: tuple[int, ...], out: _Array, /
) -> None:
    """Turn the indexed rows' bytes into float32. `scaling` holds the fields of scale.h's struct."""

def narrow_rows(values: _Array, offsets: _Array, out: _Array, sizes: _Array, /) -> int:
    """Write rows of int64 with as few bytes per value as each needs; return the bytes written."""

def store_tails(tails: list[bytes], index: _Array, data: _Buffer, offsets: _Array, /) -> None:
    """Set the indexed items to copies of consecutive stretches of `data`."""

def widen_rows(
    tails: list[bytes],
    index: _Array,
    counts: _Array,
    item: int,
    room: int,
    pad: bytes,
    out: _Array,
    /,
) -> None:
    """Write the indexed rows, of `counts` items of `item` values each, one after another.

    Unless `room` is -1, each is filled up to that many items with `pad`, the bytes of one value.
    """

def permute(out: _Array, seed: int, /) -> None:
    """Fill `out` with a permutation of its indexes."""

def crop_images(
    images: _Array,
    extent: tuple[int, ...],
    pixel_size: int,
    windows: _Array,
    size: tuple[int, ...],
    out: _Array,
    /,
) -> None:
    """Copy a part of each image. A window is its top, its left and whether to mirror it."""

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
    flip: bool = False,
    /,
) -> None:
    """Resize the box (top, left, height, width) of an image of uint8 or float32 to `size`."""

def crop_jpeg(
    data: _Buffer, left: int, top: int, width: int, height: int, /
) -> tuple[bytes, int, int] | None:
    """Return a smaller JPEG that holds the box's pixels, and its left and top in the original.

    None means that the whole image should be decoded: jpeg_crop.h lists the reasons.
    """
