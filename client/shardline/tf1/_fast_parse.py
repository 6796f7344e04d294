"""The fast path of `parse_single_example`, for the feature specs that TensorFlow also has.

A Dataset's pipeline is built for many records at once. On a single record it takes six times as
long as this module, and its parsing op alone three times. So this module calls the compiled parser
directly. Other specs, and records that need an error message, fall back to the pipeline. A test
checks that both paths give the same rows.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardline_loader.data import Array, Spans, objects
from shardline_workers.features import Fixed, VarLen
from shardline_workers.parsing import BYTES, KIND_DTYPES, UNSET, allocate, parse

_KINDS = {dtype: kind for kind, dtype in KIND_DTYPES.items()}
_ZERO = np.zeros(1, np.int64)


def fast_row(serialized: bytes, features: Mapping[str, Any]) -> dict[str, Any] | None:
    """Parses a record, or returns None if a spec is unsupported or the record doesn't match it."""
    if not isinstance(features, dict) or not all(map(_is_supported, features, features.values())):
        return None
    record = Spans(np.frombuffer(serialized, np.uint8), _ZERO, np.array([len(serialized)]))
    widths = [spec._width for spec in features.values()]
    if None in widths:  # variable lengths: count the values first, to size the buffers
        counts, _ = _read(record, features, [0] * len(widths))
        widths = [width or max(count, 0) for width, count in zip(widths, counts, strict=True)]
    counts, requests = _read(record, features, widths)

    row = {}
    for name, count, (_, kind, width, values) in zip(features, counts, requests, strict=True):
        spec, missing = features[name], UNSET <= count <= 0
        if count == width or (missing and not width):
            found = _sliced(serialized, values[0]) if kind == BYTES else values[0]
        elif missing and spec.default is not None:
            found = np.resize(
                np.array(spec.default, object if kind == BYTES else spec.dtype), width
            )
        else:
            return None
        row[name] = found if type(spec) is VarLen else found.reshape(spec.shape)[()]
    return row


def _is_supported(name: object, spec: object) -> bool:
    """Whether the spec returns the stored values as they are, with no decoding or padding."""
    if type(spec) is VarLen:
        return isinstance(name, str) and spec.dtype in _KINDS and not (spec.shape or spec.length)
    return type(spec) is Fixed and isinstance(name, str) and spec.dtype in _KINDS


def _read(
    record: Spans, features: dict[str, Any], widths: list[int]
) -> tuple[list[int], list[Any]]:
    """Runs the parser. Returns each feature's value count, and its request.

    A request is (key, kind, width, output buffer), and the parser fills the buffer.
    """
    requests = []
    for (name, spec), width in zip(features.items(), widths, strict=True):
        key, kind = name if spec.key is None else spec.key, _KINDS[spec.dtype]
        requests.append((key.encode(), kind, width, allocate(kind, 1, width)))
    return parse(record, requests)[0].tolist(), requests


def _sliced(serialized: bytes, spans: Array) -> Array:
    return objects([serialized[start:stop] for start, stop in spans.tolist()])
