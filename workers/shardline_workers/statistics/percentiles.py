"""Finds each dimension's 1st and 99th percentiles exactly, in bounded memory.

A percentile lies between the values at two *ranks*, which are places in sorted order. The first
pass keeps each dimension's *tails*: as many of its least and greatest values as the memory allows.
Those hold all four ranks unless there are a hundred times more values than that. Otherwise further
passes search for the ranks: each counts the values in the bins of an interval, and narrows the
interval to one bin. Intervals are of *keys*, which are integers that sort as the values do.

Values are arrays [dimensions, samples] throughout.
"""

from typing import NamedTuple

import numpy as np

from shardline_loader.data import Array, Ints

_FRACTIONS = {"q01": 0.01, "q99": 0.99}
_MOST_BINS = 2**16


def ranks_of(samples: int) -> Ints:
    """The ranks below and above each percentile."""
    below = [int((samples - 1) * fraction) for fraction in _FRACTIONS.values()]
    return np.minimum(np.add.outer(below, [0, 1]), samples - 1).reshape(-1)


def interpolated(at_ranks: Array, samples: int) -> dict[str, Array]:
    """The percentiles, from the values [ranks, dimensions] at `ranks_of(samples)`."""
    pairs = at_ranks.astype(np.float64).reshape(len(_FRACTIONS), 2, -1)
    return {
        name: np.quantile(pair, (samples - 1) * fraction % 1, axis=0)
        for (name, fraction), pair in zip(_FRACTIONS.items(), pairs, strict=True)
    }


class Tails:
    """Keeps at least the `_length` least and greatest values of each dimension."""

    def __init__(self, dimensions: int, dtype: np.dtype, max_bytes: int) -> None:
        self._length = max(1, max_bytes // (3 * dimensions * dtype.itemsize))
        self._held, self._count = np.empty((dimensions, 0), dtype), 0

    @property
    def values(self) -> Array:
        return self._held[:, : self._count]

    def add(self, values: Array) -> None:
        for start in range(0, values.shape[1], self._length):
            part = values[:, start : start + self._length]
            if self._count + part.shape[1] > 3 * self._length:
                self._drop_middle()
            stop = self._count + part.shape[1]
            if stop > self._held.shape[1]:
                grown = np.empty((len(part), min(2 * stop, 3 * self._length)), part.dtype)
                grown[:, : self._count] = self.values
                self._held = grown
            self._held[:, self._count : stop], self._count = part, stop

    def _drop_middle(self) -> None:
        length, values = self._length, self.values
        values.partition([length - 1, self._count - length], axis=1)
        values[:, length : 2 * length] = values[:, -length:]
        self._count = 2 * length

    def at(self, ranks: Ints, samples: int) -> Array | None:
        """The values [ranks, dimensions] among all `samples`, or None if any was dropped."""
        low, high = ranks < self._length, ranks >= samples - self._length
        if samples > self._count and not (low | high).all():
            return None
        places = np.where(high, ranks - (samples - self._count), ranks)
        self.values.partition(places, axis=1)
        return self.values[:, places].T


class Intervals(NamedTuple):
    """For each rank and dimension, the first and last key that its value may have."""

    first: Array
    last: Array
    bins: int

    @property
    def width(self) -> Array:
        """The number of keys in a bin."""
        width: Array = (self.last - self.first) // np.uint64(self.bins) + np.uint64(1)
        return width

    def histogram(self, values: Array) -> tuple[Ints, Ints]:
        """The bins that have values, as indexes in a flat [ranks, dimensions, bins], and counts."""
        keys, width, found = _keys(values), self.width, []
        for rank, (first, last) in enumerate(zip(self.first, self.last, strict=True)):
            dimensions, _ = inside = np.nonzero((keys >= first[:, None]) & (keys <= last[:, None]))
            bins = (keys[inside] - first[dimensions]) // width[rank, dimensions]
            found.append((rank * len(keys) + dimensions) * self.bins + bins.astype(np.int64))
        return np.unique(np.concatenate(found), return_counts=True)


class Search:
    """Narrows the intervals around the values at some ranks, by one histogram for each pass."""

    def __init__(
        self, ranks: Ints, samples: int, least: Array, greatest: Array, max_bytes: int
    ) -> None:
        shape, self._dtype = (len(ranks), len(least)), least.dtype
        bins = min(max(max_bytes // (8 * len(ranks) * len(least)), 2), _MOST_BINS)
        first, last = (np.broadcast_to(_keys(ends), shape) for ends in (least, greatest))
        self.intervals = Intervals(first, last, bins)
        self._ranks = np.broadcast_to(ranks[:, None], shape)  # among the values in the interval
        self._inside = np.full(shape, samples)
        self._counts = np.zeros((*shape, bins), np.int64)

    @property
    def found(self) -> Array | None:
        """The values [ranks, dimensions], once each interval is a single key."""
        first, last, _ = self.intervals
        return _values(first, self._dtype) if (first == last).all() else None

    def add(self, bins: Ints, counts: Ints) -> None:
        self._counts.reshape(-1)[bins] += counts

    def narrow(self) -> bool:
        """End a pass. Returns False if its counts contradict those of the pass before."""
        ends = np.cumsum(self._counts, axis=2, out=self._counts)
        if (ends[..., -1] != self._inside).any():
            return False
        chosen = (ends > self._ranks[..., None]).argmax(axis=2)
        stop, start = (np.take_along_axis(ends, chosen[..., None] - n, 2)[..., 0] for n in (0, 1))
        start[chosen == 0] = 0
        self._ranks, self._inside = self._ranks - start, stop - start
        (first, last, bins), width = self.intervals, self.intervals.width
        first = first + chosen.astype(np.uint64) * width
        last = first + np.minimum(width - np.uint64(1), last - first)
        self.intervals = Intervals(first, last, bins)
        self._counts.fill(0)
        return True


def _keys(values: Array) -> Array:
    """A uint64 for each value, in the same order. Both zeros get the same one."""
    unsigned, sign = _bits_of(values.dtype)
    if values.dtype.kind == "f":
        bits = (values + values.dtype.type(0)).view(unsigned)
        flipped: Array = np.where(bits >= sign, ~bits, bits ^ sign)
    else:
        flipped = values.view(unsigned) ^ sign
    return flipped.astype(np.uint64)


def _values(keys: Array, dtype: np.dtype) -> Array:
    """Undo `_keys`."""
    unsigned, sign = _bits_of(dtype)
    bits = keys.astype(unsigned)
    flipped: Array = np.where(bits < sign, ~bits, bits ^ sign) if dtype.kind == "f" else bits ^ sign
    return flipped.view(dtype)


def _bits_of(dtype: np.dtype) -> tuple[np.dtype, Array]:
    """The unsigned dtype of the same size, and in it the sign bit, or 0 if there is none."""
    unsigned = np.dtype(f"u{dtype.itemsize}")
    return unsigned, np.array((dtype.kind in "if") << (8 * dtype.itemsize - 1), unsigned)
