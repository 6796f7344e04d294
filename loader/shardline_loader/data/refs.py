"""References to packed rows. The trainer shuffles these, and leaves the rows where they are.

A reference is an int64: a chunk's id times 2**32, plus the row's number in that chunk. A bad record
is a *hole*: it keeps its place in the order, but has no row. Its reference is negative.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from ..errors import Fault
from .arrays import Array, Ints
from .encode import Packed
from .layout import Layout

_ROWS_PER_CHUNK = 4  # with this many, nearly all chunks are used, so it is not worth checking
_chunk_ids, _hole_refs = count(), count(-1, -1)


@dataclass(slots=True)
class Refs:
    """References in `index`, which keep their chunks alive. The dicts may have unused entries."""

    index: Ints
    chunks: dict[int, Packed] = field(default_factory=dict)
    faults: dict[int, Fault] = field(default_factory=dict)  # by reference

    @staticmethod
    def of(chunk: Packed | None, holes: Mapping[int, Fault] | None = None) -> "Refs":
        """All rows of a chunk in order, with holes at these places among them."""
        number, rows = next(_chunk_ids) % 2**31, chunk.count if chunk else 0
        refs = Refs(
            np.arange(number << 32, (number << 32) + rows), {number: chunk} if chunk else {}
        )
        if holes:
            places = sorted(holes)
            refs.faults = {next(_hole_refs): holes[place] for place in places}
            refs.index = np.insert(refs.index, places - np.arange(len(places)), list(refs.faults))
        return refs

    @staticmethod
    def joined(parts: Sequence["Refs"]) -> "Refs":
        if len(parts) == 1:
            return parts[0]
        refs = Refs(np.concatenate([np.empty(0, np.int64), *(part.index for part in parts)]))
        for part in parts:
            refs.chunks |= part.chunks
            refs.faults |= part.faults
        return refs

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: slice | Array) -> "Refs":
        return Refs(self.index[which], self.chunks, self.faults)

    def holes(self) -> list[tuple[int, Fault]]:
        """The place and the error of each hole."""
        places = np.flatnonzero(self.index < 0).tolist() if self.faults else []
        return [(place, self.faults[self.index[place]]) for place in places]

    def without_holes(self) -> "Refs":
        return Refs(self.index[self.index >= 0], self.chunks) if self.faults else self

    def used_chunks(self) -> dict[int, Packed]:
        """The chunks that a task on these rows must list. There must be no holes."""
        if not 0 < len(self.index) < _ROWS_PER_CHUNK * len(self.chunks):
            return self.chunks
        return {number: self.chunks[number] for number in set((self.index >> 32).tolist())}

    def layouts(self) -> list[Layout]:
        """The chunks' distinct layouts. Only a Mix has several."""
        found: list[Layout] = []
        for chunk in self.chunks.values():
            if chunk.layout not in found:
                found.append(chunk.layout)
        return found

    def by_layout(self) -> Iterator[tuple[Ints, "Refs"]]:
        """For each layout, the places of the rows that have it, and those rows."""
        for layout in self.layouts():
            chunks = {n: chunk for n, chunk in self.chunks.items() if chunk.layout == layout}
            places = np.flatnonzero(np.isin(self.index >> 32, list(chunks)))
            yield places, Refs(self.index[places], chunks)
