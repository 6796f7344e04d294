"""Which records each job got in each epoch, counted from the ids in its ranks' batches."""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from shardline_loader.data import Array

from ._records import payloads

_OPEN_EPOCH_BYTES = 256  # besides its bits


class Receipt(Struct, frozen=True, tag=True):
    """What one rank got in one epoch."""

    epoch: int
    seen: bytes  # a bit for each id
    rows: int  # with an id of the dataset
    corrupt: int  # with any other id, or with a payload that is not their id's


class Sheet:
    """A rank's notes on the epoch that it is in."""

    def __init__(self, epoch: int, records: int, record_bytes: int) -> None:
        self._epoch, self._record_bytes = epoch, record_bytes
        self._seen = np.zeros(records, bool)
        self._rows = self._corrupt = 0

    def note(self, ids: Array, payload: Array) -> None:
        known = (ids >= 0) & (ids < len(self._seen))
        intact = (payload == payloads(ids, self._record_bytes)).all(axis=1)
        self._seen[ids[known]] = True
        self._rows += int(known.sum())
        self._corrupt += int((~(known & intact)).sum())

    def receipt(self) -> Receipt:
        return Receipt(self._epoch, np.packbits(self._seen).tobytes(), self._rows, self._corrupt)


@dataclass(slots=True)
class _Epoch:
    seen: int = 0
    ranks: int = 0


class Ledger:
    """One job's account. It holds an epoch's bits only until the last rank has finished it."""

    def __init__(self, records: int, world_size: int, most_bytes: int) -> None:
        self._records, self._world_size = records, world_size
        self._most_open = max(2, most_bytes // (records // 8 + _OPEN_EPOCH_BYTES))
        self._open: dict[int, _Epoch] = {}
        self.epochs = 0  # that all ranks have finished
        self.rows = self.lost = self.repeated = self.corrupt = 0
        self.first_bad_epoch: int | None = None

    @property
    def limit(self) -> int:
        """The first epoch that no rank may begin yet, if the open ones are to fit."""
        return self.epochs + self._most_open

    def enter(self, receipt: Receipt) -> None:
        epoch = self._open.setdefault(receipt.epoch, _Epoch())
        seen = int.from_bytes(receipt.seen)
        repeated, lost = receipt.rows - (seen & ~epoch.seen).bit_count(), 0
        epoch.seen |= seen
        epoch.ranks += 1
        if epoch.ranks == self._world_size:
            lost = self._records - self._open.pop(receipt.epoch).seen.bit_count()
            self.epochs += 1
        self.rows += receipt.rows
        self.lost += lost
        self.repeated += repeated
        self.corrupt += receipt.corrupt
        earliest = self.first_bad_epoch is None or receipt.epoch < self.first_bad_epoch
        if (lost or repeated or receipt.corrupt) and earliest:
            self.first_bad_epoch = receipt.epoch
