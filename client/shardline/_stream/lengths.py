"""Reads the rows' lengths for `bucket_by`, from the references in a shuffle window."""

from collections.abc import Iterator

import numpy as np

from shardline_loader.data import Refs, lengths_of
from shardline_loader.errors import Refused
from shardline_loader.plan import Group, Lengths

from .catalog import Catalog
from .prefetch import Reading


def lengths_in(refs: Refs, column: str) -> Lengths:
    lengths = Lengths(np.zeros(len(refs)), refs.index >= 0)
    if not len(good := refs.without_holes()):
        return lengths
    if (found := lengths_of(good, column)) is None:
        names = [name for name in next(iter(refs.chunks.values())).names if "\0" not in name]
        raise Refused(
            f"bucket_by={column!r} needs a column of lists, text or bytes that vary in length, or "
            f"of single numbers that are lengths. In the shuffle buffer, the columns are {names}. "
            "Name such a column, or add one in a transform other than sl.AfterShuffle."
        )
    lengths.values[lengths.good] = found
    return lengths


def measure(catalog: Catalog, reading: Reading, groups: Iterator[Group], column: str) -> Lengths:
    """Read a window that another rank had open, and keep only its lengths."""
    found = catalog.read(groups, reading)
    parts = [lengths_in(each.refs[each.start : each.stop], column) for each in found]
    return Lengths(*map(np.concatenate, zip(*parts, strict=True)))
