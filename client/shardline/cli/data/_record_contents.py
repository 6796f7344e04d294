"""Parses a single record without feature specs, for `shardline cat` and `shardline preview`."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from shardline_loader.errors import SchemaError
from shardline_workers.parsing import BYTES, FLOAT, INT64, protos

from ._records import flattened

# One stored feature: its kind (BYTES, FLOAT, INT64, DOUBLE, or 0 if unset) and its values.
StoredFeature: TypeAlias = tuple[int, Sequence[Any]]
DOUBLE = 4  # only in formats other than Example, where a value may also be None


class Contents(NamedTuple):
    """An Example's features, or a SequenceExample's context and feature lists, or the like."""

    lists: dict[str, StoredFeature]  # the features, or the context
    steps: dict[str, list[StoredFeature]]  # the feature lists, with one entry per step

    def only(self, keys: Collection[str]) -> Self:
        return type(self)(
            {key: stored for key, stored in self.lists.items() if key in keys},
            {key: steps for key, steps in self.steps.items() if key in keys},
        )


def contents_of(stored: bytes | dict[str, Any]) -> Contents | None:
    """The contents of a `Record`, or None if it should be shown as bytes."""
    if isinstance(stored, bytes):
        return _parsed(stored)
    found = Contents({}, {})
    for key, value in stored.items():
        if isinstance(value, list) and any(isinstance(item, list) for item in value):
            found.steps[key] = list(map(_feature, value))
        else:
            found.lists[key] = _feature(value)
    return found


def _feature(value: Any) -> StoredFeature:
    values = [] if value is None else flattened(value)
    held = [item for item in values if item is not None]
    if not held or isinstance(held[0], bytes | int):
        return (0 if not held else BYTES if isinstance(held[0], bytes) else INT64), values
    with np.errstate(over="ignore"):
        single = np.array_equal(np.array(held, np.float32), held, equal_nan=True)
    return FLOAT if single else DOUBLE, values


def _parsed(payload: bytes) -> Contents | None:
    """Parses an Example or SequenceExample. Returns None if the record should be shown as bytes.

    That is the case if it has no features, or too many to list, or is some other message that
    parses as an Example by chance. Such a message has leftover fields, which would not be shown, or
    has unprintable keys and no values.
    """
    try:
        lists, steps = protos.lists_of(payload), protos.steps_of(payload)
    except SchemaError:
        return None
    if lists is None or not (lists or steps):
        return None
    has_values = any(kind for kind, _ in chain(lists.values(), *steps.values()))
    if not has_values and not "".join([*lists, *steps]).isprintable():
        return None
    if not protos.is_all_features(payload):
        return None
    return Contents(dict(sorted(lists.items())), dict(sorted(steps.items())))
