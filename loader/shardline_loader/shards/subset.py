"""Says which of a shard's records belong to a subset, without listing them.

A subset is a chain of steps. Each step takes a sequence of records and keeps some, in order. Its
one method, `before`, maps a number n to how many of the first n records it keeps. That gives each
range's count and each record's membership, in memory that does not grow with the records.
Saved states and users' splits rely on this arithmetic, so it must never change.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from ..data import Array, Ints
from ..native import _core

_BLOCK = 128


class _Step(Struct, frozen=True, array_like=True, tag=True, gc=False):
    pass


class Slice(_Step, frozen=True):
    """Keeps the records `range(start, stop, step)`."""

    start: int
    stop: int
    step: int = 1

    def before(self, numbers: Ints) -> Ints:
        passed = np.clip(numbers, self.start, max(self.start, self.stop)) - self.start
        return -(-passed // self.step)


class Shift(_Step, frozen=True):
    """Turns numbers within a shard into numbers within the dataset."""

    first: int

    def before(self, numbers: Ints) -> Ints:
        return numbers + self.first


class Pick(_Step, frozen=True):
    """Keeps `count` random records of `total` or, with `others`, all the rest.

    Each block of 128 consecutive records gives its proportional number, drawn record by record.
    """

    count: int
    total: int
    key: int
    others: bool

    def before(self, numbers: Ints) -> Ints:
        blocks, index = np.unique(numbers // _BLOCK, return_inverse=True)
        earlier, chosen = np.empty(len(blocks), np.int64), np.zeros((len(blocks), _BLOCK), np.uint8)
        for row, block in enumerate(blocks.tolist()):
            start, stop = block * _BLOCK, min((block + 1) * _BLOCK, self.total)
            earlier[row] = first = self._quota(start)
            order = np.arange(max(0, stop - start), dtype=np.int64)
            _core.permute(order, (self.key + block) % 2**64)
            chosen[row, order[: self._quota(stop) - first]] = 1
        within = np.cumsum(chosen, axis=1, dtype=np.uint8) - chosen
        picked: Ints = earlier[index] + within[index, numbers % _BLOCK]
        return numbers - picked if self.others else picked

    def _quota(self, records: int) -> int:
        total = max(1, self.total)
        return (records * self.count + self.key % total) // total


Step: TypeAlias = Slice | Shift | Pick


def kept_before(steps: Sequence[Step], numbers: Array | Sequence[int]) -> Ints:
    """For each record number, a count that rises by one after each record that is kept."""
    counts = np.asarray(numbers, np.int64)
    for step in steps:
        counts = step.before(counts)
    return counts


def kept_among(steps: Sequence[Step], numbers: Ints) -> Array:
    """Whether each of these records is kept."""
    before, after = kept_before(steps, np.concatenate([numbers, numbers + 1])).reshape(2, -1)
    kept: Array = after > before
    return kept


def density(steps: Sequence[Step]) -> float:
    """The fraction of consecutive records that the steps keep, where they keep any."""
    fraction = 1.0
    for step in steps:
        if isinstance(step, Slice):
            fraction /= step.step
        elif isinstance(step, Pick) and step.total:
            fraction *= (step.total - step.count if step.others else step.count) / step.total
    return fraction
