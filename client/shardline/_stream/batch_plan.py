"""BatchPlan: the rows of some consecutive batches, and what the loader reports after each.

Holes and padding are settled here, on references alone. A *hole* is the place of a bad record.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from shardline_loader.data import Ints, Refs, offsets_of
from shardline_loader.errors import Fault
from shardline_loader.plan import Position

from .catalog import Catalog
from .stream import Batching

# Each dataset's position, and the number of rows that each rank has taken from a Mix, or from
# endless buckets.
Reached: TypeAlias = tuple[Sequence[Position], int]


@dataclass(slots=True)
class Events:
    """What happens with a batch, besides the delivery of its rows."""

    holes: list[Fault] = field(default_factory=list)
    ends_epoch: bool = False
    dropped: int = 0


@dataclass(slots=True)
class BatchPlan:
    """A rank with no step in an epoch gets a plan of no batches, whose events are those of 0."""

    refs: Refs  # without holes, and with the padding
    sizes: list[int]
    real: list[int]  # each batch's rows without the padding
    sources: Ints | None  # in a Mix, each row's dataset
    reached: Callable[[int], Reached]  # after the batch with this number; it holds no rows
    before: Callable[[int], tuple[int, ...]]  # identifies that batch's place among this rank's
    events: dict[int, Events] = field(default_factory=dict)  # by batch

    def remove_holes_and_pad(self, batching: Batching, catalog: Catalog) -> "BatchPlan":
        """Changes this plan, and returns it. `catalog` gives a row for a batch that has none."""
        padded = batching.batch_size if batching.last == "pad" else 0
        if self.sizes and (self.refs.holes() or min(self.sizes) < padded):
            self._rewrite(padded, catalog, batching.origin)
        return self

    def _rewrite(self, padded: int, catalog: Catalog, origin: bool) -> None:
        refs = self.refs
        sources = np.zeros(len(refs), np.int64) if self.sources is None else self.sources
        parts, chunks = [], refs.chunks
        for number, (start, stop) in enumerate(pairwise(offsets_of(self.sizes).tolist())):
            part = np.stack([refs.index[start:stop], sources[start:stop]], axis=1)
            if holes := refs[start:stop].holes():
                self.events.setdefault(number, Events()).holes = [fault for _, fault in holes]
                part = _without_holes(part)
            self.real[number] = len(part)
            if not len(part):  # an empty batch still needs the columns
                sample = catalog.sample(origin)
                chunks = chunks | sample.chunks
                part = np.array([[sample.index[0], 0]])[: bool(padded)]
            parts.append(np.resize(part, (padded, 2)) if padded else part)
        index, sources = np.concatenate(parts).T.copy()
        self.refs, self.sizes = Refs(index, chunks), list(map(len, parts))
        self.sources = None if self.sources is None else sources


def _without_holes(rows: Ints) -> Ints:
    """Takes (reference, dataset) pairs. A dataset's good rows move up into its first places."""
    index, sources = rows.T
    for source in np.unique(sources[index < 0]).tolist():
        own = index[sources == source]
        index[sources == source] = np.concatenate([own[own >= 0], own[own < 0]])
    good: Ints = rows[index >= 0]
    return good
