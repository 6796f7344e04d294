"""What a loader tells the broker of itself, for `shardline status`."""

import os
import time

from shardline_loader.errors import printable
from shardline_loader.lifetime import label
from shardline_loader.reports import Pulse
from shardline_workers.sources.base import Source

from ._connection import Trainer
from ._stats import Meter

_SECONDS = 1.0  # the shortest stretch that a rate is taken over


class Pulses:
    def __init__(self, meter: Meter, trainer: Trainer) -> None:
        self._meter, self._trainer = meter, trainer
        self._mark = self._reading()
        self._rate, self._wait_share = 0.0, 1.0

    def _reading(self) -> tuple[float, int, float, float]:
        return time.monotonic(), self._meter.rows, self._meter.waiting, self._meter.stepping

    def take(self, source: Source) -> Pulse:
        meter, reading = self._meter, self._reading()
        seconds, rows, waiting, stepping = (a - b for a, b in zip(reading, self._mark, strict=True))
        if seconds >= _SECONDS:
            # A wait is booked only when it ends.
            share = waiting / (waiting + stepping) if waiting + stepping else self._trainer.waiting
            self._mark, self._rate, self._wait_share = reading, rows / seconds, float(share)
        return Pulse(
            label=label(os.getpid()),
            files=source.name(),
            rank=meter.rank,
            world_size=meter.world_size,
            rows=meter.rows,
            rows_per_second=self._rate,
            wait_share=self._wait_share,
            bottleneck=printable(meter.bottleneck(self._wait_share)),
        )
