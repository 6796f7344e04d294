"""A sequence of records, stored as ranges, so that a billion records are cheap to divide."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data import Array, Ints, offsets_of


@dataclass(frozen=True)
class Selection:
    """An ordered list of entries, each a range (consecutive records of a shard) or part of one.

    Entry i has `counts[i]` records, at least one, of the range `ids[i]` of a RangeTable. `kept[i]`
    is None if that is the whole range, and otherwise lists the records' indexes within the range:
    as uint32, or as anything that `np.asarray` turns into those.
    """

    ids: Ints
    counts: Ints
    kept: Array

    @staticmethod
    def whole(ids: Ints, counts: Ints) -> "Selection":
        """All the records of these ranges."""
        return Selection(ids, counts, np.empty(len(ids), object))

    @staticmethod
    def joined(parts: Sequence["Selection"], places: Ints) -> "Selection":
        """Merge selections, sorting their ranges by `places[id]`.

        A range that is split among the parts becomes one entry again.
        """
        ids = np.concatenate([part.ids for part in parts])
        order = np.argsort(places[ids], kind="stable")
        ids = ids[order]
        counts = np.concatenate([part.counts for part in parts])[order]
        kept = np.concatenate([part.kept for part in parts])[order]
        repeats = np.flatnonzero(ids[1:] == ids[:-1]) + 1
        for entry in repeats[::-1]:
            counts[entry - 1] += counts[entry]
            kept[entry - 1] = np.sort(np.concatenate([kept[entry - 1], kept[entry]]))
        return Selection(*(np.delete(array, repeats) for array in (ids, counts, kept)))

    @cached_property
    def offsets(self) -> Ints:
        """The number of records before each entry, and then the total."""
        return offsets_of(self.counts)

    @property
    def rows(self) -> int:
        return int(self.offsets[-1])

    def entries(self, index: Array | slice) -> "Selection":
        """The entries that a NumPy index picks."""
        return Selection(self.ids[index], self.counts[index], self.kept[index])

    def entry_at(self, row: int) -> int:
        """The index of the entry that holds the record at position `row`."""
        return int(np.searchsorted(self.offsets, row, "right")) - 1

    def between(self, start: int, stop: int) -> "Selection":
        """The records at positions `start` up to `stop`."""
        if start >= stop:
            return self.entries(slice(0))
        first, last = self.entry_at(start), self.entry_at(stop - 1)
        part = self.entries(np.arange(first, last + 1))
        part._keep(-1, slice(stop - self.offsets[last]))
        part._keep(0, slice(start - self.offsets[first], None))
        return part

    def without(self, start: int, gone: Array) -> "Selection":
        """Drop the records before `start`, and record `start + i` wherever `gone[i]` is true."""
        part = self.between(start, self.rows)
        if len(gone):
            offsets = offsets_of(part.counts)
            gone = np.pad(gone, (0, offsets[np.searchsorted(offsets, len(gone))] - len(gone)))
            for entry in range(np.searchsorted(offsets, len(gone))):
                part._keep(entry, ~gone[offsets[entry] : offsets[entry + 1]])
        return part.entries(part.counts > 0)

    def _keep(self, entry: int, which: Array | slice) -> None:
        """Narrow an entry in place, which is allowed only while a Selection is being built."""
        if (records := self.kept[entry]) is None:
            records = np.arange(self.counts[entry], dtype="<u4")
        records = np.asarray(records)[which]
        if len(records) < self.counts[entry]:
            self.kept[entry], self.counts[entry] = records.copy(), len(records)
