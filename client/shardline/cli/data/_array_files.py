"""Reads arrays from .npz and idx (MNIST) files in blocks of rows, so they needn't fit in memory."""

import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

import shardline as sl
from shardline_loader.data import Array
from shardline_loader.errors import Refused, printable
from shardline_loader.shards import Shard
from shardline_workers.storage import Decompressed

_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IDX_HEADER_BYTES = 4 + 4 * 255  # at most
_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class StoredArray:
    """An array in a file. `blocks` lazily reads it, as consecutive blocks of rows."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    blocks: Iterator[Array]


def npz_arrays(path: str) -> dict[str, StoredArray]:
    """Returns the arrays of a .npz file by name. Only their headers are read here."""
    arrays = {}
    with _archive(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                shape, _, dtype = _npy_header(member)
            arrays[name.removesuffix(".npy")] = StoredArray(dtype, shape, _npy_blocks(path, name))
    return arrays


@contextmanager
def _archive(path: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise Refused(
            f"{printable(path)} is no .npz file, or a damaged one ({error}). Copy or save it again."
        ) from None


def _npy_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if np.lib.format.read_magic(member) == (1, 0):
        return np.lib.format.read_array_header_1_0(member)
    return np.lib.format.read_array_header_2_0(member)


def _npy_blocks(path: str, name: str) -> Iterator[Array]:
    with _archive(path) as archive, archive.open(name) as member:
        shape, fortran_order, dtype = _npy_header(member)
        row_bytes = dtype.itemsize * math.prod(shape[1:])
        # In Fortran order each row is spread over the whole array, so read it all at once.
        step = max(1, shape[0] if fortran_order else _BLOCK_BYTES // row_bytes)
        for start in range(0, shape[0], step):
            rows = min(step, shape[0] - start)
            values = np.frombuffer(member.read(rows * row_bytes), dtype)
            yield values.reshape((rows, *shape[1:]), order="F" if fortran_order else "C")


def idx_array(shard: Shard) -> StoredArray | None:
    """Returns the array in an idx file, or None if the file doesn't start with an idx header."""
    head = b""
    with closing(iter(Decompressed(shard))) as pieces:  # type: ignore[type-var]
        while len(head) < _IDX_HEADER_BYTES and (piece := next(pieces, None)) is not None:
            head += piece
    if len(head) < 4 or any(head[:2]) or head[2] not in _IDX_DTYPES:
        return None
    if not head[3] or len(head) < 4 + 4 * head[3]:
        return None
    dtype, shape = np.dtype(_IDX_DTYPES[head[2]]), struct.unpack_from(f">{head[3]}I", head, 4)
    return StoredArray(dtype, shape, _idx_blocks(shard.path, dtype, shape))


def _idx_blocks(path: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Iterator[Array]:
    spec, count = sl.Raw(dtype, shape[1:]), 0
    dataset = sl.Dataset.from_fixed(path, spec._end, {"rows": spec}, 4 + 4 * len(shape))
    rows = max(1, _BLOCK_BYTES // spec._end)
    with sl.Loader(dataset, min(rows, 1024), workers=0, rank=0, world_size=1) as loader:
        for batch in loader:
            # Rows beyond the count in the header are only counted, for the error below.
            yield batch["rows"][: max(0, shape[0] - count)]
            count += len(batch["rows"])
    if count != shape[0]:
        raise Refused(
            f"{printable(path)} has {count:,} items, but its header says {shape[0]:,}. "
            "Copy it again."
        )
