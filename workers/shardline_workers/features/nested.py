"""Reads sequences within sequences, as TensorFlow Datasets stores them, for `Steps(Steps(...))`.

All of a record's innermost items are one flat list, `KEY/ragged_flat_values`. Each level but the
outermost has a list of its sequences' lengths: `KEY/ragged_row_lengths_0`, and so on inwards. So
[[1], [], [2, 3]] is the values [1, 2, 3] with the lengths [1, 0, 2].
"""

import numpy as np

from shardline_loader.data import Ragged, offsets_of, runs

from .fixed_varlen import arrays_as_items
from .value_lists import ValueLists

FLAT_VALUES = "/ragged_flat_values"
_USUAL_LEVELS = 5


def length_keys(key: str, levels: int = _USUAL_LEVELS) -> list[str]:
    """The keys of the inner levels' lengths, outermost first, if `key` is that of flat values."""
    stem = key.removesuffix(FLAT_VALUES)
    return [f"{stem}/ragged_row_lengths_{level}" for level in range(levels - 1) if stem != key]


def grouped(items: Ragged, lists: ValueLists, levels: int) -> Ragged:
    """Group each record's innermost items into sequences, level by level."""
    for key in reversed(length_keys(lists.key, levels)):
        items = _one_level(items, lists, key)
    return items


def _one_level(items: Ragged, lists: ValueLists, key: str) -> Ragged:
    lengths, counts = lists.integers_of(key), items.lengths
    rows = np.repeat(np.arange(len(lengths)), lengths.lengths)
    # As floats, huge lengths can't wrap around to the right sum.
    wrong = np.bincount(rows, lengths.values, len(lengths)) != counts
    wrong[rows[lengths.values < 0]] = True
    lists.reject(
        np.flatnonzero(wrong),
        lambda row: (
            f"has {counts[row]:,} items to group, which the lengths in {key!r} don't add up to. "
            "Read each of those keys with sl.VarLen to see what is stored."
        ),
    )
    values = (
        items.values[runs(items.offsets[:-1], counts * ~wrong)] if wrong.any() else items.values
    )
    sequences = Ragged(values, offsets_of(lengths.values * ~wrong[rows]))
    return Ragged(arrays_as_items(list(sequences)), lengths.offsets)
