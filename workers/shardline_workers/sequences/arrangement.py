"""Arranges documents in rows, from their lengths alone.

A *segment* is a document, or a piece of one, in a row. Saved states replay these arrangements, so
they must never change.
"""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from shardline_loader.data import Ints, offsets_of
from shardline_loader.native import _core


class Segments(NamedTuple):
    """In the order of their rows, and then of their places in the row."""

    rows: Ints
    documents: Ints
    starts: Ints  # within the document
    sizes: Ints

    @property
    def row_count(self) -> int:
        return int(self.rows[-1]) + 1 if len(self.rows) else 0


def whole(lengths: Ints, room: int, max_segments: int) -> Segments:
    """Best-fit-decreasing: from the longest on, each document joins the fullest row that it fits.

    Each row's documents keep their order, and the rows are in the order of their first documents.
    """
    order = np.argsort(-lengths, kind="stable")
    rows, chosen = np.empty((2, len(lengths)), np.int64)
    _core.best_fit(lengths[order], room, max_segments, chosen)
    rows[order] = chosen
    _, firsts = np.unique(rows, return_index=True)
    rows = np.argsort(np.argsort(firsts))[rows]
    documents = np.argsort(rows, kind="stable")
    return Segments(rows[documents], documents, np.zeros_like(rows), lengths[documents])


def split(lengths: Ints, order: Ints, room: int, max_segments: int) -> Segments:
    """Concatenate the documents in this order, and cut wherever a row is full."""
    starts = offsets_of(lengths[order])
    row_starts = _row_starts(starts, room, max_segments)
    cuts = np.union1d(starts, row_starts)
    places = np.searchsorted(starts, cuts[:-1], "right") - 1
    rows = np.searchsorted(row_starts, cuts[:-1], "right") - 1
    return Segments(rows, order[places], cuts[:-1] - starts[places], np.diff(cuts))


def _row_starts(starts: Ints, room: int, max_segments: int) -> Ints:
    """Where each row starts among all the items. `starts` has the documents', and the total."""
    listed, found, at = starts.tolist(), [], 0
    while at < listed[-1]:
        found.append(at)
        last = min(bisect_right(listed, at) - 1 + max_segments, len(listed) - 1)
        at = min(at + room, listed[last])
    return np.array(found, np.int64)
