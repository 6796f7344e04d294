"""The compiled core. Python allocates every output; each size and index is checked before use.

Arrays must be C-contiguous. Starts, stops, offsets, counts and indexes are int64 unless stated.
"""

from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Buffer: TypeAlias = bytes | bytearray | memoryview | _Array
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
    requests: list[tuple[bytes, int, int | _Array, _Array, _Array]],
    /,
) -> None:
    """Answer requests of (key, kind, width or offsets, values, int32 counts): see example.h."""

def slice_bytes(data: _Buffer, starts: _Array, stops: _Array, /) -> list[bytes]:
    """Copy each span to a bytes object."""

def gather_bytes(data: _Buffer, starts: _Array, size: int, out: _Array, /) -> None:
    """Copy `size` bytes from each start."""

def pack_fields(rows: _Array, row_size: int, count: int, fields: list[_Field], /) -> None:
    """Copy columns into packed rows."""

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

def widen_rows(
    rows: list[bytes], counts: _Array, offsets: _Array, pad: bytes, out: _Array, /
) -> None:
    """Write each row's values at its offset, and `pad` (one value) from there to the next."""

def permute(out: _Array, seed: int, /) -> None:
    """Fill `out` with a permutation of its indexes."""
