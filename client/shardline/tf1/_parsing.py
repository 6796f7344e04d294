"""One record at a time through the parser, and bytes as numbers."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from shardline_loader.checks import number_dtype
from shardline_loader.data import Array, Spans, as_array
from shardline_loader.errors import SchemaError, place
from shardline_loader.shards import RANGE, Shard
from shardline_workers.chunk import RECORD, Chunk, Records
from shardline_workers.dataset import Dataset, parts_of
from shardline_workers.features import FeatureSpec
from shardline_workers.functions import Views

from ._fast_parse import plain_row

# The shard and range of a chunk of one record. Errors take its true place from `_where`.
_NOWHERE = {0: Shard(b"", 0, "", 0, "none")}
_ONE_RANGE = np.array([(0, 0, 1, 0, 0)], RANGE)
_ZERO = np.zeros(1, np.int64)


class Record(bytes):
    """A reader's value. It knows its file, number and offset, so that errors can name them."""

    place: tuple[str, int, int]


def parse_single_example(
    serialized: bytes,
    features: Mapping[str, FeatureSpec],
    name: str | None = None,
    example_names: object = None,
) -> dict[str, Any]:
    """The row that a Dataset with these specs makes of the record."""
    if not isinstance(serialized, bytes):
        raise TypeError(
            f"parse_single_example takes one record's bytes, not {serialized!r:.80}. "
            "A reader gives a key and a value: pass the value. Parse a batch's one at a time."
        )
    if not features:
        raise ValueError("features is empty. Name at least one, such as sl.Fixed('int64').")
    return plain_row(serialized, features) or _pipelines_row(serialized, features)


def _pipelines_row(serialized: bytes, features: Mapping[str, FeatureSpec]) -> dict[str, Any]:
    ((pipeline, _),) = parts_of(Dataset((), features))
    records = Records(_NOWHERE, _ONE_RANGE, _ZERO, 0, wording=lambda *_: _where(serialized))
    # Columns may be views of the data, so it is a copy that they can own.
    spans = Spans(np.frombuffer(bytearray(serialized), np.uint8), _ZERO, _ZERO + len(serialized))
    chunk, fault = pipeline.process(Chunk({RECORD: spans}, _ZERO, records)).until_fault()
    if fault:
        raise fault
    return Views().rows(chunk.columns)[0]


def decode_raw(
    input_bytes: Any, out_type: Any, little_endian: bool = True, name: str | None = None
) -> Array:
    """Bytes as a vector of numbers. An array of bytes gets one more axis."""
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
    """As stored, and in this machine's byte order."""
    dtype = np.dtype(number_dtype(out_type))
    return dtype.newbyteorder("<" if little_endian else ">"), dtype.newbyteorder("=")


def _where(value: bytes) -> str:
    return place(*value.place) if isinstance(value, Record) else "the given value"
