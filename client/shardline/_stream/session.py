"""Owns everything that a loader has running: its workers, dataset streams and background thread.

This is separate from Loader so that nothing running refers to it. An unused Loader can then be
garbage collected, which closes its session.
"""

import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from time import perf_counter

from msgspec.structs import replace

from shardline_loader.errors import Error, ServiceError
from shardline_loader.plan import MixSchedule
from shardline_loader.shards import Access
from shardline_workers.pipeline import Pipeline

from .._devices import Device
from .._options import worker_settings
from .._service import (
    Backend,
    Channel,
    ClientStatsSampler,
    Connection,
    InlineBackend,
    LocalChannel,
    Remote,
    RemoteChannel,
)
from .._state import State
from .._stats import LoaderStats
from . import batches, row_size
from .assembly import Assembler
from .catalog import Catalog, Listing, NoRecords
from .delivery import Delivery, Step
from .lookahead import Lookahead
from .mix import mixed_plans
from .shuffle import REF_BYTES
from .stream import Batching, DatasetStream, Start

# What shuffle=True aims for. Saved states keep their own size, so these may change.
_AUTO_BUFFER_BYTES, _AUTO_BUFFER_ROWS = 256 * 2**20, 100_000
# Between two loops. Spare memory is freed for such a pause, but it is slow to get back.
_PAUSE_SECONDS = 1.0

_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()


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
        self.inherited = False  # whether this process is a fork of the one that owns the session
        _sessions.add(self)
        self._service: Backend | None = None
        self._streams: list[DatasetStream] = []
        self.delivery: Delivery | None = None  # set while it reads
        self._lookahead = Lookahead(None)
        self.next_epoch: int | None = None  # set between two epochs, if it reads on
        self._rows_before = 0
        # Whether the next loop is likely to come late, as a validation loader's does.
        self._pauses, self._ended_at = True, 0.0

    def _started(self) -> Backend:
        if self._service is None:
            self._service = self._connect() if self.workers else InlineBackend()
        return self._service

    def _connect(self) -> Connection:
        options, max_workers = self._batching.options, self.workers
        sample_stats = ClientStatsSampler(self._stats).take
        if self._remote is None:
            channel: Channel = LocalChannel(max_workers)
            return Connection(channel, options, max_workers, max_workers, sample_stats)
        channel = RemoteChannel(self._remote, options.connect_timeout)
        return Connection(channel, options, max_workers, 0, sample_stats)

    def listings(self, catalogs: Sequence[Catalog]) -> list[Listing]:
        """Each dataset's listing. Shards that have not been listed yet are listed now."""
        with self.asking():
            return [catalog.listed() for catalog in catalogs]

    def upgraded(self, state: State, catalogs: Sequence[Catalog]) -> State:
        """A state of any version, with what it says of these datasets put in today's terms."""
        if state.version >= 3:
            return state
        with self.asking():
            parts = list(map(Catalog.upgraded, catalogs, state.parts))
        return replace(state, parts=parts + state.parts[len(parts) :])

    @contextmanager
    def trying(self, catalogs: list[Catalog], accesses: Sequence[Access]) -> Iterator[None]:
        """Read in the order of a state from now on, unless the block fails to restore it.

        The state may lack the last datasets.
        """
        before = self.catalogs, [catalog.listed().access for catalog in catalogs]
        try:
            self.catalogs = catalogs
            _read_as(catalogs, accesses)
            yield
        except BaseException:
            self.catalogs = before[0]
            _read_as(catalogs, before[1])
            raise

    def window(self, number: int, shuffle: bool | int) -> int:
        """A dataset's shuffle buffer size, in rows. A Mix divides the buffer by weight."""
        weight = self.weights[number]
        if shuffle is not True or not weight:
            return max(1, round(shuffle * weight)) if shuffle else 0
        with self.asking():
            return self._fitting_window(self.catalogs[number], weight)

    def _fitting_window(self, catalog: Catalog, weight: float) -> int:
        try:
            row_bytes = REF_BYTES + row_size.row_bytes(
                catalog, self._batching.options.prefetch_bytes
            )
        except NoRecords:
            return 1
        # The margin is for rows that turn out larger than the sample's.
        budget = self._batching.options.max_buffer_bytes // 4
        rows = budget / row_bytes
        if not catalog.pipeline.has_windows:  # an episode's rows are alike, so those take more
            rows = min(_AUTO_BUFFER_ROWS, min(_AUTO_BUFFER_BYTES, budget) / row_bytes)
        return max(1, int(weight * rows))

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Wraps a use of the catalogs, to clean up if it fails."""
        try:
            yield
        except BaseException as error:
            self.recover(error)
            raise

    def buffer_use(self) -> int:
        """Update the statistics of the buffers, and return the rows read but not yet delivered."""
        buffers = [stream.buffer for stream in self._streams]
        stats = self._stats
        stats.buffer_bytes = sum(buffer.window_bytes for buffer in buffers) or stats.buffer_bytes
        stats.buffer_limited |= any(buffer.limited for buffer in buffers)
        rows = sum(buffer.rows_read for buffer in buffers) - (stats.rows_used - self._rows_before)
        return max(0, rows)

    def start(
        self, starts: Sequence[Start], mixed: int, rank: int, world_size: int, device: Device | None
    ) -> None:
        """Start reading each dataset whose weight is not 0. `mixed` is as in a Cursor."""
        batching, stats, streams = self._batching, self._stats, self._streams
        positions = [start.position for start in starts]
        self._lookahead = lookahead = Lookahead(None if batching.repeat else positions[0].epoch)
        stats.buffer_size, self._rows_before = 0, stats.rows_used
        for catalog, weight, start in zip(self.catalogs, self.weights, starts, strict=True):
            if weight:
                streams.append(
                    DatasetStream(catalog, weight, start, rank, batching, stats, lookahead)
                )
                stats.buffer_size += start.shuffle
        assembler = Assembler(streams, batching, rank, not (device and device.widens), stats)
        most = assembler.most_batches
        if self._mix:
            schedule = MixSchedule(list(filter(None, self.weights)), batching.seed, world_size)
            plans = mixed_plans(streams, schedule, positions, rank, mixed, batching, most)
        else:
            plans = batches.plans(streams[0], rank, batching, most)
            if (grouping := starts[0].grouping) and grouping.row is not None:
                plans = batches.counting_rows(plans, mixed, batching.batch_size)
        stats.local = self._remote is None
        self.delivery = Delivery(
            streams, plans, assembler, device, lookahead, batching.options, stats
        )

    def end_epoch(self, following: int) -> None:
        """Note that an epoch's last batch has been delivered."""
        self.next_epoch, self._ended_at = following, perf_counter()
        idles = self._pauses and not self._lookahead.allowed
        if self._service and self._service.memory and idles:
            self._service.memory.trim()

    def first_step(self, now: float) -> Step | None:
        """Go on into the next epoch. Returns None, and stops reading, if its data has an error.

        That error may have been found long ago, and its cause mended since.
        """
        assert self.delivery is not None and self.next_epoch is not None
        self._lookahead.begin(self.next_epoch)
        self.next_epoch, self._pauses = None, now - self._ended_at > _PAUSE_SECONDS
        try:
            return self.delivery.next_step(now, has_time=True)
        except ServiceError:
            raise
        except Error:
            self.stop_reading()
            return None

    def stop_reading(self) -> None:
        """Discard everything that was read ahead, but keep the workers."""
        self.buffer_use()
        delivery, streams = self.delivery, self._streams
        self.delivery, self._streams, self.next_epoch = None, [], None
        if delivery is not None:
            delivery.close()
        for stream in streams:
            stream.close()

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
        with ExitStack() as stack:
            service, self._service = self._service, None
            if service is not None:
                stack.callback(service.close)
            self.stop_reading()


def _read_as(catalogs: Sequence[Catalog], accesses: Sequence[Access]) -> None:
    for catalog, access in zip(catalogs, accesses, strict=False):
        catalog.read_as(access)


def _after_fork() -> None:
    for session in _sessions:
        session.inherited = True


os.register_at_fork(after_in_child=_after_fork)
