"""All that a loader has running: its service, its readers and its read-ahead thread.

It is apart from the Loader so that a Loader that is dropped can be collected, and close this.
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
    Trainer,
)
from .._stats import LoaderStats
from . import batches, row_size
from .batches import Step
from .catalog import Catalog, Listing, NoRecords
from .mix import mixed_steps
from .read_ahead import ReadAhead
from .shuffle import SLOT_BYTES
from .stream import Batching, DatasetStream

# What shuffle=True aims for. Saved states keep their own size, so these may change.
_AUTO_BUFFER_BYTES, _AUTO_BUFFER_ROWS = 256 * 2**20, 100_000


class Session:
    def __init__(
        self,
        parts: Sequence[tuple[Pipeline, float]],
        listings: Sequence[Listing | None],
        sorted_files: bool,
        mix: bool,
        batching: Batching,
        meter: LoaderStats,
        workers: int,
        remote: Remote | None,
    ) -> None:
        self._batching, self._mix, self._meter = batching, mix, meter
        settings = worker_settings(batching.options, batching.skip_errors)
        self.catalogs = [
            Catalog(pipeline, self._started, settings, batching.options, listing, sorted_files)
            for (pipeline, _), listing in zip(parts, listings, strict=True)
        ]
        self.shares = [share for _, share in parts]
        self.workers, self._remote = workers, remote
        self._pid = os.getpid()
        self.trainer = Trainer(waiting=False)
        self._service: Backend | None = None
        self._readers: list[DatasetStream] = []
        self._ahead: ReadAhead[Step] | None = None

    @property
    def inherited(self) -> bool:
        """Whether this process is a fork of the trainer, to which none of this belongs."""
        return os.getpid() != self._pid

    def _started(self) -> Backend:
        if self._service is None:
            self._service = self._connect() if self.workers else InlineBackend()
        return self._service

    def _connect(self) -> Connection:
        options, seats = self._batching.options, self.workers
        pulse = ClientStatsSampler(self._meter, self.trainer).take
        if self._remote is None:
            return Connection(LocalChannel(seats), options, self.trainer, seats, seats, pulse)
        channel = RemoteChannel(self._remote, options.connect_timeout)
        return Connection(channel, options, self.trainer, seats, 0, pulse)

    def listings(self, catalogs: Sequence[Catalog]) -> list[Listing]:
        # A state may be taken at every step, which must not hold up the reading ahead.
        with nullcontext() if all(catalog.listing for catalog in catalogs) else self.asking():
            return [catalog.listed() for catalog in catalogs]

    def read_as(self, catalogs: list[Catalog], accesses: Sequence[Access]) -> None:
        """From now on, read in the order of a restored state."""
        self.catalogs = catalogs
        for catalog, access in zip(catalogs, accesses, strict=True):
            catalog.read_as(access)

    def windows(self, shuffle: bool | int) -> list[int]:
        """Each dataset's rows in the shuffle buffer."""
        if shuffle is not True:
            return [max(1, round(shuffle * share)) if shuffle else 0 for share in self.shares]
        with self.asking():
            return list(map(self._fitting_window, self.catalogs, self.shares))

    def _fitting_window(self, catalog: Catalog, share: float) -> int:
        try:
            row_bytes = SLOT_BYTES + row_size.row_bytes(catalog)
        except NoRecords:
            return 1
        # The margin is for rows that turn out larger than the sample's.
        budget = min(_AUTO_BUFFER_BYTES, self._batching.options.max_buffer_bytes // 4)
        return max(1, int(share * min(_AUTO_BUFFER_ROWS, budget / row_bytes)))

    @contextmanager
    def asking(self) -> Iterator[None]:
        """For the trainer's use of the catalogs, which may need the service."""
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
        return sum(reader.buffer.rows_held for reader in self._readers)

    def start(
        self, positions: Sequence[Position], windows: Sequence[int], mixed: int, rank: int
    ) -> None:
        batching = self._batching
        with self.asking():
            for catalog, share, window, position in zip(
                self.catalogs, self.shares, windows, positions, strict=True
            ):
                self._readers.append(
                    DatasetStream(catalog, share, window, position, rank, batching, self._meter)
                )
        if self._mix:
            schedule = MixSchedule(self.shares, batching.seed, positions[0].segment.world_size)
            steps = mixed_steps(self._readers, schedule, rank, mixed, batching)
        else:
            steps = batches.steps(self._readers[0], batching)
        self._meter.buffer_size = sum(windows)
        depth = batching.options.prefetch_batches if self.workers else 0
        self._ahead = ReadAhead(self._metered(steps), depth)

    def _metered(self, steps: Iterator[Step]) -> Iterator[Step]:
        meter = self._meter
        began = perf_counter()
        for step in steps:
            meter.making += perf_counter() - began
            yield step
            began = perf_counter()

    def next_step(self) -> Step:
        assert self._ahead is not None
        self.trainer.waiting = True
        try:
            return self._ahead.take()
        finally:
            self.trainer.waiting = False

    def work_ahead(self) -> None:
        if self._ahead is not None:
            self._ahead.work_ahead()

    def stop_reading(self) -> None:
        if self._ahead is not None:
            self.trainer.abandoned = True
            self._ahead.close()
            self._ahead, self.trainer.abandoned = None, False
        for reader in self._readers:
            reader.close()
        self._readers = []

    def recover(self, error: BaseException) -> None:
        """An interrupt can strike in the middle of a message, so it costs the service too."""
        if isinstance(error, Error) and not isinstance(error, ServiceError):
            self.stop_reading()
        else:
            self.close()

    def close(self) -> None:
        """It can be used again afterwards."""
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
