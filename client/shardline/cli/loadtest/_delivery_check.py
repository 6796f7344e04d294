"""Checks that each job of a load test gets every record exactly once per epoch.

Each rank marks the ids that it receives in an `EpochTracker`, and sends an `EpochReport` when its
epoch ends. The main process merges the ranks' bitmaps in the job's `DeliveryCheck`.
"""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from shardline_loader.data import Array

from ._records import payloads

_OPEN_EPOCH_BYTES = 256  # memory for an unfinished epoch, besides its bitmap


class EpochReport(Struct, frozen=True, tag=True):
    """A rank's report of the records that it received in one epoch."""

    epoch: int
    seen: bytes  # a bitmap with one bit per id
    rows: int  # rows whose id is in the dataset
    corrupt: int  # rows with an unknown id, or with the wrong payload for their id


class EpochTracker:
    """Tracks which ids one rank has received in its current epoch, and checks their payloads."""

    def __init__(self, epoch: int, records: int, record_bytes: int) -> None:
        self._epoch, self._record_bytes = epoch, record_bytes
        self._seen = np.zeros(records, bool)
        self._rows = self._corrupt = 0

    def add_batch(self, ids: Array, payload: Array) -> None:
        known = (ids >= 0) & (ids < len(self._seen))
        intact = (payload == payloads(ids, self._record_bytes)).all(axis=1)
        self._seen[ids[known]] = True
        self._rows += int(known.sum())
        self._corrupt += int((~(known & intact)).sum())

    def report(self) -> EpochReport:
        return EpochReport(
            self._epoch, np.packbits(self._seen).tobytes(), self._rows, self._corrupt
        )


@dataclass(slots=True)
class _Epoch:
    seen: int = 0
    ranks: int = 0


class DeliveryCheck:
    """Counts one job's lost, repeated and corrupt records.

    An epoch's bitmap is kept only until the last rank has finished that epoch. `most_bytes` limits
    the memory for these bitmaps, and so how far one rank may run ahead of another.
    """

    def __init__(self, records: int, world_size: int, most_bytes: int) -> None:
        self._records, self._world_size = records, world_size
        self._most_open = max(2, most_bytes // (records // 8 + _OPEN_EPOCH_BYTES))
        self._open: dict[int, _Epoch] = {}
        self.epochs = 0  # how many epochs all ranks have finished
        self.rows = self.lost = self.repeated = self.corrupt = 0
        self.first_bad_epoch: int | None = None

    @property
    def limit(self) -> int:
        """The first epoch that no rank may begin yet, so that the bitmaps stay within the limit."""
        return self.epochs + self._most_open

    def add(self, report: EpochReport) -> None:
        """Adds one rank's epoch. Lost records are counted once all ranks have reported it."""
        epoch = self._open.setdefault(report.epoch, _Epoch())
        seen = int.from_bytes(report.seen)
        repeated, lost = report.rows - (seen & ~epoch.seen).bit_count(), 0
        epoch.seen |= seen
        epoch.ranks += 1
        if epoch.ranks == self._world_size:
            lost = self._records - self._open.pop(report.epoch).seen.bit_count()
            self.epochs += 1
        self.rows += report.rows
        self.lost += lost
        self.repeated += repeated
        self.corrupt += report.corrupt
        earliest = self.first_bad_epoch is None or report.epoch < self.first_bad_epoch
        if (lost or repeated or report.corrupt) and earliest:
            self.first_bad_epoch = report.epoch
