"""Owns everything that a loader has running: its workers, dataset streams and read-ahead thread.

This is separate from Loader so that the thread holds no reference to it. An unused Loader can then
be garbage collected, which closes its session.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from time import perf_counter

from shardline_loader.errors import Error, ServiceError
from shardline_loader.plan import MixSchedule, Position
from shardline_loader.shards import Access
from shardline_workers.pipeline import Pipeline

from .._options import worker_settings
from .._service import (
    Backend,
    ClientStatsSampler,
    Connection,
    InlineBackend,
    LocalChannel,
    Remote,
    RemoteChannel,
    TrainerState,
)
from .._stats import LoaderStats
from . import batches, row_size
from .batch_thread import ReadAhead
from .batches import Step
from .catalog import Catalog, Listing, NoRecords
from .mix import mixed_steps
from .shuffle import SLOT_BYTES
from .stream import Batching, DatasetStream

# What shuffle=True aims for. Saved states keep their own size, so these may change.
_AUTO_BUFFER_BYTES, _AUTO_BUFFER_ROWS = 256 * 2**20, 100_000


class Session:
    """A loader's running parts. They start on first use, and can start again after `close()`."""

    def __init__(
        self,
        parts: Sequence[tuple[Pipeline, float]],
        listings: Sequence[Listing | None],
        sorted_files: bool,
        mix: bool,
        batching: Batching,
        stats: LoaderStats,
        workers: int,
        remote: Remote | None,
    ) -> None:
        self._batching, self._mix, self._stats = batching, mix, stats
        settings = worker_settings(batching.options, batching.skip_errors)
        self.catalogs = [
            Catalog(pipeline, self._started, settings, batching.options, listing, sorted_files)
            for (pipeline, _), listing in zip(parts, listings, strict=True)
        ]
        self.weights = [weight for _, weight in parts]
        self.workers, self._remote = workers, remote
        self._pid = os.getpid()
        self.trainer = TrainerState(waiting=False)
        self._service: Backend | None = None
        self._streams: list[DatasetStream] = []
        self._ahead: ReadAhead[Step] | None = None

    @property
    def inherited(self) -> bool:
        """Whether this process is a fork of the one that owns the session."""
        return os.getpid() != self._pid

    def _started(self) -> Backend:
        if self._service is None:
            self._service = self._connect() if self.workers else InlineBackend()
        return self._service

    def _connect(self) -> Connection:
        options, max_workers = self._batching.options, self.workers
        client_stats = ClientStatsSampler(self._stats, self.trainer).take
        if self._remote is None:
            return Connection(
                LocalChannel(max_workers),
                options,
                self.trainer,
                max_workers,
                max_workers,
                client_stats,
            )
        channel = RemoteChannel(self._remote, options.connect_timeout)
        return Connection(channel, options, self.trainer, max_workers, 0, client_stats)

    def listings(self, catalogs: Sequence[Catalog]) -> list[Listing]:
        """Each dataset's listing. Shards that have not been listed yet are listed now."""
        # A state may be taken at every step, which must not hold up the reading ahead.
        with nullcontext() if all(catalog.listing for catalog in catalogs) else self.asking():
            return [catalog.listed() for catalog in catalogs]

    def read_as(self, catalogs: list[Catalog], accesses: Sequence[Access]) -> None:
        """From now on, read in the order of a restored state."""
        self.catalogs = catalogs
        for catalog, access in zip(catalogs, accesses, strict=True):
            catalog.read_as(access)

    def windows(self, shuffle: bool | int) -> list[int]:
        """Each dataset's shuffle buffer size, in rows. A Mix divides the buffer by weight."""
        if shuffle is not True:
            return [max(1, round(shuffle * weight)) if shuffle else 0 for weight in self.weights]
        with self.asking():
            return list(map(self._fitting_window, self.catalogs, self.weights))

    def _fitting_window(self, catalog: Catalog, weight: float) -> int:
        try:
            row_bytes = SLOT_BYTES + row_size.row_bytes(catalog)
        except NoRecords:
            return 1
        # The margin is for rows that turn out larger than the sample's.
        budget = min(_AUTO_BUFFER_BYTES, self._batching.options.max_buffer_bytes // 4)
        return max(1, int(weight * min(_AUTO_BUFFER_ROWS, budget / row_bytes)))

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Pause the read-ahead thread, so that the calling thread can safely use the catalogs."""
        self.trainer.waiting = True
        try:
            if self._ahead is not None:
                self._ahead.pause()
            yield
        except BaseException as error:
            self.recover(error)
            raise
        finally:
            self.trainer.waiting = False

    @property
    def reading(self) -> bool:
        return self._ahead is not None

    @property
    def rows_held(self) -> int:
        """The rows now in the shuffle buffers."""
        return sum(stream.buffer.rows_held for stream in self._streams)

    def start(
        self, positions: Sequence[Position], windows: Sequence[int], mixed: int, rank: int
    ) -> None:
        """Start reading at these positions. `mixed` counts the rows already taken from a Mix."""
        batching = self._batching
        with self.asking():
            for catalog, weight, window, position in zip(
                self.catalogs, self.weights, windows, positions, strict=True
            ):
                self._streams.append(
                    DatasetStream(catalog, weight, window, position, rank, batching, self._stats)
                )
        if self._mix:
            schedule = MixSchedule(self.weights, batching.seed, positions[0].segment.world_size)
            steps = mixed_steps(self._streams, schedule, rank, mixed, batching)
        else:
            steps = batches.steps(self._streams[0], batching)
        self._stats.buffer_size = sum(windows)
        depth = batching.options.prefetch_batches if self.workers else 0
        self._ahead = ReadAhead(self._timed(steps), depth)

    def _timed(self, steps: Iterator[Step]) -> Iterator[Step]:
        stats = self._stats
        began = perf_counter()
        for step in steps:
            stats.making += perf_counter() - began
            yield step
            began = perf_counter()

    def next_step(self) -> Step:
        """Wait for the next batch, and return it with the position after it."""
        assert self._ahead is not None
        self.trainer.waiting = True
        try:
            return self._ahead.take()
        finally:
            self.trainer.waiting = False

    def work_ahead(self) -> None:
        """Let the background thread assemble the next batches."""
        if self._ahead is not None:
            self._ahead.work_ahead()

    def stop_reading(self) -> None:
        """Discard everything that was read ahead, but keep the workers."""
        if self._ahead is not None:
            self.trainer.abandoned = True
            self._ahead.close()
            self._ahead, self.trainer.abandoned = None, False
        for stream in self._streams:
            stream.close()
        self._streams = []

    def recover(self, error: BaseException) -> None:
        """Clean up after an error, so that reading can start again.

        A data error only stops the reading. Anything else also closes the connection, because an
        interrupt may have cut a message in half.
        """
        if isinstance(error, Error) and not isinstance(error, ServiceError):
            self.stop_reading()
        else:
            self.close()

    def close(self) -> None:
        """Stop reading, and stop or disconnect from the workers. The session can be used again."""
        if self.inherited:
            return
        if self._ahead is not None and self._ahead.in_own_thread:  # by the garbage collector
            threading.Thread(target=self.close).start()
            return
        with ExitStack() as stack:
            service, self._service = self._service, None
            if service is not None:
                stack.callback(service.close)
            self.stop_reading()
