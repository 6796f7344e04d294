"""Reads the protobuf messages inside records: Example, SequenceExample and TensorProto.

- `native_parser.py`: the compiled parser, which extracts given keys from many records at once.
- `protos.py`: protobuf classes, for writing records and for inspecting one record in full.
- `parsed_keys.py`: which keys were missing or unexpected, for the loader's warnings.

Turning the parsed values into columns is the job of `features/`.
"""

from . import native_parser, protos
from .native_parser import (
    ABSENT,
    BYTES,
    FLOAT,
    IN_STEPS,
    INT64,
    KIND_DTYPES,
    MALFORMED,
    UNSET,
    OtherKeys,
    allocate,
    flat,
    has_key,
    parse,
    value_bytes,
)
from .parsed_keys import ParsedKeys
from .protos import MAX_FEATURES

__all__ = [
    "ABSENT",
    "BYTES",
    "FLOAT",
    "INT64",
    "IN_STEPS",
    "KIND_DTYPES",
    "MALFORMED",
    "MAX_FEATURES",
    "UNSET",
    "OtherKeys",
    "ParsedKeys",
    "allocate",
    "flat",
    "has_key",
    "native_parser",
    "parse",
    "protos",
    "value_bytes",
]
