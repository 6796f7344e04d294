"""Turns a column's rows into *samples*: equally shaped arrays, whose entries are the dimensions.

A fixed row is one sample, and so is each item of a ragged row and each pixel of an image. A Tensor
has one at each place along its axes that vary.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardline_loader.data import Array, Column, Ragged, unpadded
from shardline_loader.errors import SchemaError

from ..features import TEXT, FeatureSpec, Image, Raw, Steps, Tensor, VarLen
from ..functions import as_plain


def features_for(
    names: Sequence[str], features: Mapping[str, FeatureSpec]
) -> dict[str, FeatureSpec]:
    """The specs to parse for these columns, with no padding that can't be told from values."""
    for name in names:
        if name not in features:
            raise SchemaError(
                f"statistics finds no column {name!r}. Before the transforms, the columns are "
                f"{list(features)}."
            )
        if (dtype := getattr(_inner(features[name]), "dtype", "")) in TEXT or "complex" in dtype:
            raise SchemaError(
                f"statistics needs real numbers, but column {name!r} holds {dtype}. Leave it out, "
                "or read it with a spec that decodes it, such as sl.Raw or sl.Tensor."
            )
    # Raw specs of one key check its size together.
    raw = {
        name: spec._key(name) for name, spec in features.items() if isinstance(_inner(spec), Raw)
    }
    keys = {raw[name] for name in names if name in raw}
    wanted = [*names, *(name for name, key in raw.items() if key in keys)]
    return {name: _without_step_padding(features[name]) for name in wanted}


def _inner(spec: FeatureSpec) -> FeatureSpec:
    return spec.spec if isinstance(spec, Steps) else spec


def _without_step_padding(spec: FeatureSpec) -> FeatureSpec:
    if isinstance(spec, Steps) and isinstance(spec.spec, VarLen):
        return replace(spec, spec=replace(spec.spec, pad=None))
    return spec


def samples_in(column: Column, spec: FeatureSpec, start: int, stop: int) -> Iterator[Array]:
    """The samples of these rows, as arrays [samples, *shape] that are not empty."""
    rows, spec = as_plain(unpadded(column))[start:stop], _inner(spec)
    values = rows.values if isinstance(rows, Ragged) else rows
    for array in values if values.dtype.hasobject else [values]:
        if not array.size:
            continue
        if isinstance(spec, Image):
            axes = list(range(2 if values.dtype.hasobject else 3))
        elif isinstance(spec, Tensor) and values.dtype.hasobject:
            axes = [axis for axis, size in enumerate(spec.shape) if size is None]
        else:
            axes = [0]
        yield _along(array, axes)


def _along(array: Array, axes: list[int]) -> Array:
    """Inner axes among these stay as 1, so that a sample broadcasts against the array."""
    leading = sum(place == axis for place, axis in enumerate(axes))
    shape = [1 if axis in axes else size for axis, size in enumerate(array.shape)][leading:]
    return np.moveaxis(array, axes, range(len(axes))).reshape(-1, *shape)
