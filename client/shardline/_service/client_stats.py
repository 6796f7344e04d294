"""What a loader tells the broker of itself, for `shardline status`."""

import os
import time

from shardline_loader.errors import printable
from shardline_loader.process import label
from shardline_loader.protocol import ClientStats
from shardline_workers.sources import Source

from .._stats import LoaderStats
from .connection import Trainer

_SECONDS = 1.0  # the shortest stretch that a rate is taken over


class ClientStatsSampler:
    def __init__(self, meter: LoaderStats, trainer: Trainer) -> None:
        self._meter, self._trainer = meter, trainer
        self._mark = self._reading()
        self._rate, self._wait_share = 0.0, 1.0

    def _reading(self) -> tuple[float, int, float, float]:
        return time.monotonic(), self._meter.rows, self._meter.waiting, self._meter.stepping

    def take(self, source: Source) -> ClientStats:
        meter, reading = self._meter, self._reading()
        seconds, rows, waiting, stepping = (a - b for a, b in zip(reading, self._mark, strict=True))
        if seconds >= _SECONDS:
            # A wait is booked only when it ends.
            share = waiting / (waiting + stepping) if waiting + stepping else self._trainer.waiting
            self._mark, self._rate, self._wait_share = reading, rows / seconds, float(share)
        return ClientStats(
            label=label(os.getpid()),
            files=source.name(),
            rank=meter.rank,
            world_size=meter.world_size,
            rows=meter.rows,
            rows_per_second=self._rate,
            wait_share=self._wait_share,
            bottleneck=printable(meter.bottleneck(self._wait_share)),
        )
