"""Finds the arrays in a batch that a framework can hold, and replaces them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shardline_loader.data import Ragged, Scaled


def map_arrays(batch: Mapping[str, Any], convert: Callable[[str, Any], Any]) -> dict[str, Any]:
    """Replace each numeric array and each Scaled with `convert(column name, it)`, in order.

    A Ragged has two arrays, its values and its offsets. Columns of objects are left as they are.
    """
    return {name: _map_column(name, column, convert) for name, column in batch.items()}


def _map_column(name: str, column: Any, convert: Callable[[str, Any], Any]) -> Any:
    if not is_numeric(column):
        return column
    if isinstance(column, Ragged):
        return Ragged(*(_map_column(name, one, convert) for one in (column.values, column.offsets)))
    return convert(name, column)


def is_numeric(column: object) -> bool:
    """Whether a column holds numbers, rather than objects."""
    if isinstance(column, Ragged):
        return bool(column.values.dtype != object)
    return isinstance(column, Scaled) or (isinstance(column, np.ndarray) and column.dtype != object)
