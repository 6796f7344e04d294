"""Turns Parquet rows and tar samples into Examples for `shardline convert`, and loses no value."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

import shardline as sl
from shardline_loader.errors import Refused, printable
from shardline_workers.features import FeatureSpec, innermost
from shardline_workers.writing import to_record

from ._records import Record, flattened


def example_spec(key: str, spec: FeatureSpec) -> FeatureSpec:
    """The spec that reads from the Examples what this one reads from the input."""
    if isinstance(spec, sl.Steps):
        if isinstance(spec.spec, sl.Steps):
            raise Refused(
                f"column {key!r} has three or more levels of lists, which an Example can't hold. "
                "Choose the other columns with --key, or write the rows with sl.save."
            )
        return sl.Steps(example_spec(key, spec.spec))
    if isinstance(spec, sl.Fixed | sl.VarLen) and spec.dtype in ("float64", "uint64"):
        return sl.Raw(spec.dtype, spec.shape if isinstance(spec, sl.Fixed) else (None, *spec.shape))
    return spec


def examples(
    records: Iterable[Record], features: Mapping[str, FeatureSpec], all_keys: bool
) -> Iterator[bytes]:
    """`features` are the Examples'. A null leaves its key out. `all_keys` keeps other keys too."""
    for record in records:
        assert isinstance(record.stored, dict)
        row, steps = {}, {}
        for key, value in record.stored.items():
            if value is None or not ((spec := features.get(key)) or all_keys):
                continue
            if isinstance(spec, sl.Steps):
                steps[key] = [_values(record, key, step, spec) for step in value]
            else:
                row[key] = _values(record, key, value, spec)
        yield to_record(row, steps or None)


def _values(record: Record, key: str, value: Any, spec: FeatureSpec | None) -> Any:
    if None in (values := flattened(value)):
        raise Refused(
            f"{printable(record.path)}: record {record.number:,}: column {key!r} has a null in a "
            "list, which an Example can't hold. Choose the other columns with --key, or write the "
            "rows with sl.save, from a spec with a default."
        )
    inner = spec and innermost(spec)
    return np.array(values, inner.dtype).tobytes() if isinstance(inner, sl.Raw) else values
