"""Memory-mapped arrays for `from_arrays`, which each process reads from their files."""

import mmap
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline_loader.data import Array
from shardline_loader.errors import Error, printable
from shardline_workers.storage import LOCAL, is_unchanged, reading

_SAMPLE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Mapped:
    """The location and layout of an array in a file. Pickling it copies none of the data."""

    path: str
    size: int
    stamp: str
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array) -> Array:
        """Copy these rows from the file. Raises if the file has changed."""
        with reading(self.path), open(self.path, "rb") as file:
            self._check(file.fileno())  # or else a shortened file would crash the process
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            array: Array = np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)
            values = array[rows].astype(self.dtype.newbyteorder("="), "C", copy=False)
            self._check(file.fileno())
        return values

    def _check(self, descriptor: int) -> None:
        if not is_unchanged(descriptor, self.size, self.stamp):
            raise Error(
                f"{printable(self.path)} has changed since Dataset.from_arrays was given its "
                "array. Let its writer finish, then make a new Dataset."
            )

    def sample(self) -> Array:
        """Evenly spaced rows, about 16 MiB of them, for comparing or hashing the contents."""
        return self[_sampled_rows(self)]


def _sampled_rows(array: Mapped) -> Array:
    """Row numbers spread evenly from the first to the last. A small array gives all its rows."""
    row_bytes = int(np.prod(array.shape[1:])) * array.dtype.itemsize
    count = min(len(array), max(2, _SAMPLE_BYTES // row_bytes))
    return np.linspace(0, len(array) - 1, count).round().astype(np.int64)


def mapped(array: Array) -> Mapped | None:
    """A Mapped for a view of a read-only `np.memmap` whose file still matches it, or else None."""
    root: Any = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not (isinstance(root, np.memmap) and root.mode == "r" and root.filename and array.size):
        return None
    path = os.fsdecode(root.filename)
    if not os.path.isfile(path):
        return None
    size, stamp, *_ = LOCAL.file_info(path)
    if size < root.offset + root.nbytes:
        return None
    offset = root.offset + array.ctypes.data - root.ctypes.data
    found = Mapped(path, size, stamp, offset, array.dtype, array.shape, array.strides)
    same = np.array_equal(found.sample(), array[_sampled_rows(found)], equal_nan=True)
    return found if same else None
