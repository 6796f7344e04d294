"""Samples a loader's statistics for the broker, which shows them in `shardline status`."""

import os
import time

from shardline_loader.errors import printable
from shardline_loader.process import label
from shardline_loader.protocol import ClientStats
from shardline_workers.sources import Source

from .._stats import LoaderStats

_SECONDS = 1.0  # the shortest interval over which a rate is measured


class ClientStatsSampler:
    """Turns a loader's running totals into recent rates."""

    def __init__(self, stats: LoaderStats) -> None:
        self._stats = stats
        self._previous = self._counters()
        self._rate, self._wait_share = 0.0, 1.0

    def _counters(self) -> tuple[float, int, float, float]:
        return time.monotonic(), self._stats.rows, self._stats.waiting, self._stats.stepping

    def take(self, source: Source, blocked: bool) -> ClientStats:
        """Returns the statistics for the job that reads `source`. The trainer may be `blocked`."""
        stats, counters = self._stats, self._counters()
        seconds, rows, waiting, stepping = (
            a - b for a, b in zip(counters, self._previous, strict=True)
        )
        if seconds >= _SECONDS:
            # A wait is counted only when it ends, so one may be in progress with nothing counted.
            share = waiting / (waiting + stepping) if waiting + stepping else blocked
            self._previous, self._rate, self._wait_share = counters, rows / seconds, float(share)
        return ClientStats(
            label=label(os.getpid()),
            files=source.name(),
            rank=stats.rank,
            world_size=stats.world_size,
            rows=stats.rows,
            rows_per_second=self._rate,
            wait_share=self._wait_share,
            bottleneck=printable(stats.bottleneck(self._wait_share)),
        )
