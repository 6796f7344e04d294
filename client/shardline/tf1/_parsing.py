"""`parse_single_example` and `decode_raw`, which turn one record's bytes into NumPy values.

Common feature specs take the fast path in `_fast_parse`. All others go through the pipeline that a
Dataset uses, which works on chunks (runs of records), so the record is wrapped as a chunk of one.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from shardline_loader.checks import number_dtype
from shardline_loader.data import Array, Spans, as_array
from shardline_loader.errors import SchemaError, place
from shardline_loader.shards import RANGE, Shard
from shardline_workers.chunk import RECORD, Chunk, Records
from shardline_workers.dataset import Dataset
from shardline_workers.features import FeatureSpec
from shardline_workers.functions import Views
from shardline_workers.mix import parts_of

from ._fast_parse import fast_row

# A chunk must say which shard and range of records it came from. These are placeholders: error
# messages get the record's real location from `_where`.
_NOWHERE = {0: Shard(b"", 0, "", 0, "none")}
_ONE_RANGE = np.array([(0, 0, 1, 0, 0)], RANGE)
_ZERO = np.zeros(1, np.int64)


class Record(bytes):
    """The bytes that a reader returns, with the record's location for error messages."""

    place: tuple[str, int, int]  # file, record number, byte offset


def parse_single_example(
    serialized: bytes,
    features: Mapping[str, FeatureSpec],
    name: str | None = None,
    example_names: object = None,
) -> dict[str, Any]:
    """Parses one serialized Example into a dict of NumPy values.

    The result equals the row that a Dataset with the same features would give. A record that
    doesn't match the features raises SchemaError.

    Args:
        serialized: One record's bytes, such as the value from `reader.read`.
        features: A feature spec for each name. `Fixed` and flat `VarLen` of "bytes", "int64" or
            "float32" are several times faster than other specs. `VarLen` gives a plain array.
        name, example_names: Ignored. Accepted for compatibility with TensorFlow.

    Example:
        >>> with sl.Writer("train") as writer:
        ...     writer.write({"label": 3, "tokens": [7, 8]})
        >>> files = tf1.FIFOQueue(1, "string")
        >>> files.enqueue(writer.paths[0])
        >>> key, value = tf1.TFRecordReader().read(files)
        >>> features = {"label": sl.Fixed("int64"), "tokens": sl.VarLen("int64")}
        >>> row = tf1.parse_single_example(value, features)
        >>> int(row["label"]), row["tokens"].tolist()
        (3, [7, 8])
    """
    if not isinstance(serialized, bytes):
        raise TypeError(
            f"parse_single_example takes one record's bytes, not {serialized!r:.80}. "
            "A reader gives a key and a value: pass the value. Parse a batch's one at a time."
        )
    if not features:
        raise ValueError("features is empty. Name at least one, such as sl.Fixed('int64').")
    return fast_row(serialized, features) or _pipeline_row(serialized, features)


def _pipeline_row(serialized: bytes, features: Mapping[str, FeatureSpec]) -> dict[str, Any]:
    """The general path: parses the record as a Dataset would, for any feature spec."""
    ((pipeline, _),) = parts_of(Dataset((), features))
    records = Records(_NOWHERE, _ONE_RANGE, _ZERO, 0, format_place=lambda *_: _where(serialized))
    # The parsed columns may be views of this buffer, so they get a copy that they can own.
    spans = Spans(np.frombuffer(bytearray(serialized), np.uint8), _ZERO, _ZERO + len(serialized))
    chunk, fault = pipeline.process(Chunk({RECORD: spans}, _ZERO, records)).until_fault()
    if fault:
        raise fault
    return Views().rows(chunk.columns)[0]


def decode_raw(
    input_bytes: Any, out_type: Any, little_endian: bool = True, name: str | None = None
) -> Array:
    """Reinterprets bytes as a vector of numbers.

    Args:
        input_bytes: A bytes value, or an array of bytes values of equal length. For an array, the
            result has one more axis than the input.
        out_type: The numbers' dtype, such as "uint8".
        little_endian: Whether the numbers are stored with the least significant byte first.
        name: Ignored. Accepted for compatibility with TensorFlow.

    Example:
        >>> tf1.decode_raw(bytes([1, 0, 2, 0]), "int16").tolist()
        [1, 2]
    """
    stored, dtype = _dtypes(out_type, little_endian)
    values = as_array(input_bytes)
    if not all(isinstance(value, bytes) for value in values.flat):
        raise TypeError(f"decode_raw takes bytes, or an array of them, not {input_bytes!r:.80}")
    size = len(values.flat[0]) if values.size else 0
    for value in values.flat:
        if len(value) != size:
            raise SchemaError(
                f"{_where(value)} has {len(value):,} bytes, but the first has {size:,}. "
                "Decode them one at a time."
            )
        if size % dtype.itemsize:
            raise SchemaError(
                f"{_where(value)} has {size:,} bytes, which are no whole number of {dtype.name}. "
                "Check out_type."
            )
    numbers = np.frombuffer(b"".join(values.flat), stored).astype(dtype)
    return numbers.reshape(*values.shape, size // dtype.itemsize)


@cache
def _dtypes(out_type: Any, little_endian: bool) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """Returns the dtype in the stored byte order, and in this machine's."""
    dtype = np.dtype(number_dtype(out_type))
    return dtype.newbyteorder("<" if little_endian else ">"), dtype.newbyteorder("=")


def _where(value: bytes) -> str:
    return place(*value.place) if isinstance(value, Record) else "the given value"
