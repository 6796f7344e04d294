"""Arranges documents in rows, from their lengths alone.

A *segment* is a document, or a piece of one, in a row. Saved states replay these arrangements, so
they must never change.
"""

from bisect import bisect_left, insort
from typing import NamedTuple

import numpy as np

from shardline_loader.data import Ints

_ROW_BITS = 32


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
    open_rows: list[int] = []  # sorted, each a row's free room followed by the bits of its number
    counts: list[int] = []
    chosen = []
    for needed in (lengths[order] << _ROW_BITS).tolist():
        if (place := bisect_left(open_rows, needed)) < len(open_rows):
            entry = open_rows.pop(place)
        else:
            entry = room << _ROW_BITS | len(counts)
            counts.append(0)
        chosen.append(row := entry % (1 << _ROW_BITS))
        counts[row] += 1
        if counts[row] < max_segments:
            insort(open_rows, entry - needed)
    rows = np.empty(len(lengths), np.int64)
    rows[order] = chosen
    _, firsts = np.unique(rows, return_index=True)
    rows = np.argsort(np.argsort(firsts))[rows]
    documents = np.argsort(rows, kind="stable")
    return Segments(rows[documents], documents, np.zeros_like(rows), lengths[documents])


def split(lengths: Ints, order: Ints, room: int, max_segments: int) -> Segments:
    """Concatenate the documents in this order, and cut wherever a row is full."""
    found = []
    row = used = count = 0
    for document, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        start = 0
        while start < length:
            size = min(length - start, room - used)
            found.append((row, document, start, size))
            start, used, count = start + size, used + size, count + 1
            if used == room or count == max_segments:
                row, used, count = row + 1, 0, 0
    return Segments(*np.array(found, np.int64).reshape(-1, 4).T)
