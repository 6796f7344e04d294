"""What the timed programs do with batches: take them, read them and check them."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from benchmarks.workloads import Column, Workload

Batch = Mapping[str, Any]


def drain(batches: Iterator[Batch], seconds: float) -> tuple[int, float]:
    """Take batches, at least one, until `seconds` have passed. Returns records and time taken."""
    records = 0
    started = time.perf_counter()
    while True:
        records += next(batches)["label"].shape[0]
        elapsed_s = time.perf_counter() - started
        if elapsed_s >= seconds:
            return records, elapsed_s


def read_every_value(batch: Batch) -> Batch:
    """Sums each column, which brings all of the batch's memory through this core's cache."""
    for column in batch.values():
        # A view, not a copy, of a framework's tensor.
        np.asarray(column).sum()
    return batch


def require_columns(workload: Workload, batch: Batch) -> None:
    """Rates are comparable only if nobody leaves a column out or hands over a smaller one."""
    require_layout(workload.columns, workload.batch_size, batch)


def require_layout(columns: Mapping[str, Column], batch_size: int, batch: Batch) -> None:
    """Raises unless the batch has just these columns, with their dtypes and shapes."""
    if batch.keys() != columns.keys():
        raise ValueError(f"The columns are {sorted(batch)}, not {sorted(columns)}.")
    for name, (dtype, row_shape) in columns.items():
        array, shape = np.asarray(batch[name]), (batch_size, *row_shape)
        fits = array.ndim == len(shape) and all(
            wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
        )
        if array.dtype != dtype or not fits:
            raise ValueError(f"{name!r} is {array.dtype} {array.shape}, not {dtype} {shape}.")


def fingerprint(batch: Batch) -> dict[str, str]:
    """Each NumPy column's dtype, shape and hash, which are equal only if every bit is."""
    return {
        name: f"{column.dtype} {column.shape} {hashlib.sha256(column.tobytes()).hexdigest()[:16]}"
        for name, column in batch.items()
    }
