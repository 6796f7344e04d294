"""Loader, the class that a training loop iterates over.

This file has the public methods, and ties together the position (_progress.py), the saved state
(_state.py), the rank (_ranks.py) and the reading itself (_stream/).
"""

import logging
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, Literal, Self

import cloudpickle

from shardline_loader.checks import true_or_false, whole_number
from shardline_loader.errors import Error, Refused
from shardline_loader.plan import Position
from shardline_workers.dataset import Dataset
from shardline_workers.functions import BatchTransform
from shardline_workers.mix import Mix, parts_of
from shardline_workers.pipeline import pickling
from shardline_workers.storage import Files

from . import _devices, _rank_agreement, _ranks, _state
from ._frameworks import (
    BatchSampler,
    Sampler,
    accelerate_wrapper,
    divides_batches,
    lightning_reads_ahead,
    own_state,
    read_ahead_error,
    refuse_in_torch_worker,
    register_types,
    sharded_twice_error,
    unrestored_by_lightning,
    with_other_ranks,
)
from ._options import Options
from ._parts import Buffer, Parts
from ._progress import Cursor, Progress
from ._service import remote
from ._stats import LoaderStats
from ._stream import Batching, Catalog, Events, Listing, Session, Step, step_count

# Seconds. A shorter training step is not worth using to prepare the next batches.
_WORTH_WORKING_AHEAD = 0.001

_log = logging.getLogger("shardline")


class Loader:
    """Iterates over a dataset in batches, which worker processes read and transform.

    A batch is a dict of NumPy arrays that the caller owns. One `for` loop is one epoch. Workers
    start on first use, and stop with `close()` or at the end of a `with` block.

    Args:
        dataset: A Dataset, a Mix, or anything that Dataset accepts as its files.
        batch_size: Rows per batch on this rank.
        shuffle: The size of the shuffle buffer, in rows. True picks a size; False keeps the files'
            order.
        seed: Seeds the shuffle and the transforms' random draws. The same files, settings and seed
            give the same batches.
        repeat: Whether to yield one endless stream, whose batches run across epochs.
        last: What to do with a final short batch: "keep" it, "drop" it, or "pad" it with copies of
            real rows. With "pad", every batch has a boolean column "_valid".
        workers: The number of worker processes; by default the CPUs divided among this host's
            ranks. 0 runs everything in the calling process. With an address, the limit on
            how many remote workers to use; by default 32.
        address: A running broker's tcp://HOST:PORT; by default SHARDLINE_ADDRESS. Pass "" to ignore
            that variable and use local workers.
        auth_key: The broker's key, or the Path of a key file; by default SHARDLINE_AUTH_KEY, or
            else SHARDLINE_AUTH_KEY_FILE, or else the file that a broker on this machine writes.
        rank, world_size: This process's place in a distributed job. By default they come from an
            initialised torch or JAX, or else from RANK and WORLD_SIZE. They are required if srun or
            MPI started several tasks and neither source is available.
        even: Whether all ranks must take the same number of steps.
        skip_errors: How many bad records this rank may skip in an epoch.
        bucket_by: A column's name. Within the shuffle buffer, rows of similar length in it share a
            batch, which then needs little padding.
        interleave: Whether unshuffled ranks take turns through the data, a batch at a time. By
            default each reads one part of it.
        origin: Whether to add the columns "_path" and "_record": each row's file, and its record's
            number there.
        batch_transform: A function from a batch to a batch, which the workers call, as for Mixup.
            If it has a parameter named `rng`, that gets a `numpy.random.Generator` that is seeded
            by the seed, epoch, rank and step.
        device: A torch device or its name, or a JAX device or sharding. Batches are copied there
            ahead of their step, and then hold tensors or JAX arrays.
        collate: A function to call last on each batch, in the training loop's thread. The loop gets
            its result.
        options: An Options, with memory limits and timeouts.

    Example:
        >>> dataset = sl.Dataset.from_arrays({"x": np.arange(5)})
        >>> with sl.Loader(dataset, batch_size=2, workers=0) as loader:
        ...     for batch in loader:
        ...         print(batch["x"].tolist())
        [0, 1]
        [2, 3]
        [4]
    """

    def __init__(
        self,
        dataset: Dataset | Mix | Files,
        batch_size: int,
        *,
        shuffle: bool | int = False,
        seed: int = 0,
        repeat: bool = False,
        last: Literal["keep", "drop", "pad"] = "keep",
        workers: int | None = None,
        address: str | None = None,
        auth_key: remote.AuthKey | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        even: bool = True,
        skip_errors: int = 0,
        bucket_by: str | None = None,
        interleave: bool = False,
        origin: bool = False,
        batch_transform: Callable[..., Any] | None = None,
        device: Any = None,
        collate: Callable[[dict[str, Any]], Any] | None = None,
        options: Options | None = None,
    ) -> None:
        if last not in ("keep", "drop", "pad"):
            raise ValueError(f"last must be 'keep', 'drop' or 'pad', not {last!r}")
        if isinstance(dataset, Mix) and not repeat:
            raise Refused("a Mix is endless, so it needs repeat=True")
        for name, function in {"batch_transform": batch_transform, "collate": collate}.items():
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be a function, not {function!r}")
        if device is not None:
            _devices.check(device)
        if options is not None and not isinstance(options, Options):
            raise TypeError(f"options must be an sl.Options, not {options!r}")
        self._mix = isinstance(dataset, Mix)
        parts = parts_of(dataset if isinstance(dataset, Dataset | Mix) else Dataset(dataset))
        weights = [weight for _, weight in parts]
        if batch_transform is not None:
            first, weight = parts[number := list(map(bool, weights)).index(True)]
            own = replace(first, batch_transform=BatchTransform(batch_transform))
            parts[number] = own, weight
        self._filtered = any(pipeline.changes_row_count for pipeline, _ in parts)
        self._batching = Batching(
            batch_size=whole_number("batch_size", batch_size, 1),
            seed=whole_number("seed", seed, -(2**63)) % 2**64,
            repeat=bool(repeat),
            last=last,
            even=bool(even),
            skip_errors=whole_number("skip_errors", skip_errors),
            options=options or Options(),
            origin=true_or_false("origin", origin),
        )
        self._shuffle = (
            shuffle if isinstance(shuffle, bool) else whole_number("shuffle", shuffle) or False
        )
        if not isinstance(bucket_by, str | None):
            raise TypeError(f"bucket_by takes a column's name, not {bucket_by!r}")
        if bucket_by is not None and not self._shuffle:
            raise Refused("bucket_by sorts the rows in the shuffle buffer, so it needs shuffle=")
        if true_or_false("interleave", interleave) and self._shuffle:
            raise Refused("interleave=True keeps the files' order, so it can't go with shuffle=")
        size = self._batching.batch_size
        self._parts = Parts(parts, self._shuffle, size, bucket_by, interleave)
        # A shuffled order must not depend on the order of a list of files, such as glob.glob()'s.
        self._sorted_files = bool(self._shuffle)
        self._workers = None if workers is None else whole_number("workers", workers)
        self._remote = remote.remote_of(address, auth_key, self._workers)
        self._ranks = self._given_ranks = _ranks.given(rank, world_size)
        self._collate, self._device_spec = collate, device
        self._device: _devices.Device | None = None
        self._inherited: list[Listing | None] = [None] * len(parts)
        self._stats = LoaderStats()
        self._session: Session | None = None
        self._closed = False
        self._returned_at: float | None = None
        self._progress = Progress(weights, self._batching.repeat, bool(self._shuffle))
        self._name = _rank_agreement.name_new_loader() if rank is None else ""
        self._restores, self._agreed = 0, False
        self._under_accelerate = False
        register_types(Loader)

    @property
    def epoch(self) -> int:
        """The epoch in progress, or else the next one. In a Mix, the lowest of those read."""
        return self._progress.epoch

    @property
    def rank(self) -> int:
        """This process's rank, as given or detected, or else 0."""
        return self._rank_and_world_size()[0]

    @property
    def world_size(self) -> int:
        """The number of ranks, as given or detected, or else 1."""
        return self._rank_and_world_size()[1]

    @property
    def batch_sampler(self) -> BatchSampler:
        """A stand-in for a DataLoader's attribute, through which Lightning sets the epoch."""
        sampler = None if self._batching.repeat else Sampler(self._begin_epoch)
        return BatchSampler(self._batching.batch_size, sampler)

    def __iter__(self) -> Iterator[Any]:
        """Start a loop over one epoch, or with repeat=True continue the endless stream."""
        register_types(Loader)
        # Accelerate may ask only rank 0 for batches, and the error must reach the others too.
        wrapper = accelerate_wrapper()
        if divides_batches(wrapper) and self.world_size > 1:
            raise sharded_twice_error(self.world_size)
        return _Loop(self, wrapper)

    def __repr__(self) -> str:
        batching, closed = self._batching, ", closed" if self._closed else ""
        return (
            f"<shardline.Loader batch_size={batching.batch_size}, shuffle={self._shuffle}, "
            f"seed={batching.seed}, at epoch {self.epoch}{closed}>"
        )

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        """The number of batches that this rank gets in a whole epoch.

        Compressed shards without an index are decompressed once to count them. Raises TypeError
        with repeat=True, Filter, FlatMap, or Pack or Windows after a function.
        """
        if self._batching.repeat or self._filtered:
            uncounted = "has a Filter or FlatMap, or Pack or Windows after a function,"
            why = "repeats endlessly" if self._batching.repeat else uncounted
            raise TypeError(f"a Loader that {why} has no len()")
        return self._steps_from(Position(0))

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop start at the beginning of an epoch.

        Args:
            epoch: The epoch's number, from 0. If it is the current epoch, the next loop starts
                where the last one did, so a restored position is kept.
        """
        beginning = self._progress.beginning
        # In a Mix, the furthest dataset counts.
        furthest = max((position.epoch, position.begun) for position in beginning.positions)
        moves = whole_number("epoch", epoch) != self._progress.epoch_of(beginning)
        if moves and (epoch, False) < furthest and beginning.restored:
            warnings.warn(
                f"set_epoch({epoch}) goes back behind the restored state, which is at epoch "
                f"{furthest[0]}. To go on from there, loop over range(loader.epoch, epochs).",
                stacklevel=2,
            )
        self._progress.set_epoch(int(epoch))
        self._follow_progress()

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch yielded, as a small JSON-compatible dict.

        Pass it to `load_state_dict` to resume. One rank's state serves all ranks, except with
        Filter or FlatMap, where each rank must save its own.
        """
        if self._under_accelerate:
            raise read_ahead_error()
        catalogs = self._own_session().catalogs
        state = _state.to_dict(self._state(catalogs, self._buffers(), self._owner()))
        may_differ = self._filtered or self._ranks.found_in == "arguments"
        return with_other_ranks(state) if may_differ else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a saved state, so that the next loop continues right after it.

        The files, `seed`, `shuffle` and `repeat` must be the same as when it was saved, or this
        raises Error. The batch size may differ. So may the rank and world size, except with Filter
        or FlatMap. A Mix may have other weights, and more datasets at its end.

        Args:
            state: What `state_dict()` returned.
        """
        owner = self._rank_and_world_size() if self._filtered else None
        saved, session = _state.from_dict(own_state(state), owner), self._own_session()
        sorted_files = saved.sorted_files or bool(self._shuffle)
        catalogs = [catalog.in_order(sorted_files) for catalog in session.catalogs]
        saved = session.upgraded(saved, catalogs)
        _state.require_match(saved, self._state(catalogs, [Buffer(0, 0, 0)] * len(catalogs), owner))
        with session.trying(catalogs, [part.access for part in saved.parts]):
            positions = self._parts.restore(saved, session)
        self._sorted_files, self._restores, self._agreed = sorted_files, self._restores + 1, False
        self._progress.restore(Cursor(positions, saved.mixed, saved.owner, restored=True))
        self._follow_progress()

    def stats(self) -> dict[str, Any]:
        """Return counts and timings since the loader was created, as a dict.

        "wait_share" is the fraction of the time that the training loop waited for batches, and
        "bottleneck" is a sentence that names the slowest stage and a remedy.
        """
        return self._stats.report(self._session.buffer_use() if self._session else 0)

    def close(self) -> None:
        """Stop the local workers, or leave the service. `state_dict()` and `stats()` still work."""
        self._closed = True
        if self._session is not None:
            self._session.close()
            self._session.workers = self._worker_count()

    def __enter__(self) -> Self:
        """The end of the `with` block calls `close()`."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> bytes:
        """A copy keeps the position, but detects its own rank and starts its own workers."""
        own: dict[str, Any] = {
            "_session": None,
            "_device": None,
            "_stats": LoaderStats(),
            "_ranks": self._given_ranks,
        }
        own |= {"_inherited": self._listings(), "_agreed": False}
        return pickling.dumps(self.__dict__ | own)

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(cloudpickle.loads(state))
        register_types(Loader)

    def _epoch_rows(self) -> int:
        """The rows of all ranks together, for a loader that has a len()."""
        session, (buffer,) = self._live_session(), self._buffers()
        with session.asking():
            return session.catalogs[0].table(buffer.range_window).total

    def _steps_from(self, position: Position) -> int:
        """This rank's batches from a position to the end of its epoch."""
        total = self._epoch_rows()
        rank, world_size = self._rank_and_world_size()
        position = position.at_world_size(world_size)
        segment, rows = position.segment, position.rows_in_segment(total)
        own = segment.rows_for(rank, rows) - segment.taken(rank)
        return step_count(rows - segment.rows, own, world_size, self._batching)

    def _rank_and_world_size(self) -> tuple[int, int]:
        self._set_ranks(_ranks.detect(self._ranks))
        return self._ranks[:2]

    def _set_ranks(self, ranks: _ranks.Ranks) -> None:
        if ranks != self._ranks:
            self._stop_reading()
            self._ranks, self._agreed = ranks, False

    def _own_session(self) -> Session:
        """This process's session. A forked process gets a new one."""
        if self._session is None or self._session.inherited:
            refuse_in_torch_worker()
            self._session = Session(
                self._parts.datasets,
                self._listings(),
                self._sorted_files,
                self._mix,
                self._batching,
                self._stats,
                self._worker_count(),
                self._remote,
            )
            weakref.finalize(self, self._session.close)
        return self._session

    def _stop_reading(self) -> None:
        if self._session is not None and not self._session.inherited:
            self._session.stop_reading()

    def _worker_count(self) -> int:
        if self._remote:
            return self._workers or remote.DEFAULT_WORKERS
        if self._closed:
            return 0  # state_dict() may still need to list the files, in this process
        return _ranks.default_workers(self.world_size) if self._workers is None else self._workers

    def _listings(self) -> list[Listing | None]:
        """The file listings that a copy or a fork must match for the position to stay valid."""
        return [c.listing for c in self._session.catalogs] if self._session else self._inherited

    def _live_session(self) -> Session:
        if self._closed:
            raise ValueError("this Loader is closed")
        return self._own_session()

    def _buffers(self) -> list[Buffer]:
        return self._parts.buffers(self._own_session())

    def _state(
        self, catalogs: Sequence[Catalog], buffers: Sequence[Buffer], owner: tuple[int, int] | None
    ) -> _state.State:
        cursor = self._progress.cursor
        parts = self._parts.saved(self._own_session().listings(catalogs), buffers, cursor)
        settings = self._batching.seed, self._shuffle, self._batching.repeat
        return _state.State(
            _state.VERSION, *settings, owner, cursor.mixed, parts, self._sorted_files
        )

    def _owner(self) -> tuple[int, int] | None:
        """With Filter or FlatMap, the only (rank, world size) that can resume this position."""
        if not self._filtered:
            return None
        cursor = self._progress.cursor
        if cursor.reached_as and any(position.history for position in cursor.positions):
            return cursor.reached_as[:2]
        return self._rank_and_world_size()

    def _follow_progress(self) -> None:
        """Discard what was read ahead, if the position has jumped to another place than it has."""
        if self._progress.jumped:
            self._progress.jumped = self._under_accelerate = False
            cursor = self._progress.cursor
            epoch = self._session.next_epoch if self._session else None
            if epoch is None or cursor.restored or list(cursor.positions) != [Position(epoch)]:
                self._stop_reading()

    def _begin_epoch(self, epoch: int) -> None:
        """set_epoch() for Lightning: it restarts an unfinished epoch without a warning."""
        self._progress.set_epoch(whole_number("epoch", epoch), quietly=True)
        self._follow_progress()

    def _begin_loop(self) -> int:
        if unrestored := unrestored_by_lightning(self):
            epoch, state = unrestored
            self.load_state_dict(state) if self._batching.repeat else self._begin_epoch(epoch)
        self._returned_at = None
        self._progress.begin_loop(self.world_size)
        self._follow_progress()
        return self._progress.loop

    def _end_loop(self, number: int) -> None:
        self._progress.end_loop(number)
        self._follow_progress()

    def _start_reading(self, session: Session) -> None:
        rank, world_size = self._rank_and_world_size()
        batching = self._batching
        if self._filtered and world_size > 1 and batching.even and not batching.repeat:
            raise Refused(
                "with Filter or FlatMap, or Pack or Windows after a function, ranks can't know "
                "their numbers of steps. Use repeat=True and count the steps yourself, or "
                "even=False, or write the rows once with sl.save."
            )
        if (owner := self._owner()) and owner != (rank, world_size):
            raise Refused(
                f"this loader was read as rank {owner[0]} of {owner[1]}, and is now rank "
                f"{rank} of {world_size}. With Filter or FlatMap no rank can go on from "
                "another's position. Take the earlier batches from a Loader of their own."
            )
        cursor = self._progress.cursor
        starts = self._parts.starts(session, cursor, world_size, batching.repeat)
        if not self._agreed:
            state = self._state(session.catalogs, self._buffers(), None)
            name = f"{self._name}/{self._restores}/{self.epoch}"
            _rank_agreement.require_agreement(
                self._ranks, name, state, [each.position for each in starts]
            )
            self._agreed = True
        self._stats.rank, self._stats.world_size = rank, world_size
        if self._device is None and self._device_spec is not None:
            self._device = _devices.device_of(self._device_spec)
        session.start(starts, cursor.mixed, rank, world_size, self._device)

    def _first_step(self, session: Session, now: float) -> Step:
        """The first of an epoch, or after reading has stopped."""
        if session.delivery is not None and (step := session.first_step(now)):
            return step
        self._start_reading(session)
        assert session.delivery is not None
        return session.delivery.next_step(now, has_time=True)

    def _deliver(self, in_advance: bool) -> tuple[Step, Any]:
        """Get the next batch, and update the position and the statistics.

        A batch that Lightning fetches `in_advance` moves the position only at the next call.
        """
        if in_advance:
            self._progress.confirm()
        # A framework may be initialised between two batches of one loop.
        if self._ranks.found_in in _ranks.PROVISIONAL and (found := _ranks.from_framework()):
            self._set_ranks(found)
        began, stats, session = perf_counter(), self._stats, self._session
        if session is None or session.inherited or self._closed:
            session = self._live_session()
        stepping = 0.0 if self._returned_at is None else began - self._returned_at
        try:
            try:
                if session.delivery is None or session.next_epoch is not None:
                    step = self._first_step(session, began)
                else:
                    step = session.delivery.next_step(began, stepping > _WORTH_WORKING_AHEAD)
            except Error as error:  # its message has the location; a long traceback would bury it
                error.__traceback__ = None
                raise
            batch = step.batch
            if self._collate is not None and batch:
                before = perf_counter()
                batch = self._collate(batch)
                stats.collating += perf_counter() - before
        except BaseException as error:
            session.recover(error)
            raise
        ends_epoch = step.events is not None and self._note_events(session, step, step.events)
        self._progress.deliver((step.reached, step.number, self._ranks), ends_epoch, in_advance)
        self._returned_at = perf_counter()
        if step.batch:
            stats.count_batch(step.rows, stepping, self._returned_at - began)
        return step, batch

    def _note_events(self, session: Session, step: Step, events: Events) -> bool:
        """Returns whether the step ends its epoch."""
        for hole in events.holes:
            _log.warning("skipped a bad record: %s", hole.message)
        if events.dropped and not step.batch and not self._stats.batches:
            _log.warning('the epoch has no full step, so last="drop" leaves out all its rows')
        self._stats.skipped += len(events.holes)
        self._stats.dropped += events.dropped
        if events.ends_epoch:
            session.end_epoch(step.reached(step.number)[0][0].epoch)
        return events.ends_epoch


class _Loop:
    """The iterator of one loop. Creating it has no effect until its first batch is requested."""

    def __init__(self, loader: Loader, accelerate_wrapper: Any) -> None:
        self._loader = loader
        # With use_stateful_dataloader, Accelerate takes the state before it reads ahead.
        keeps_state = getattr(accelerate_wrapper, "use_stateful_dataloader", False)
        self._under_accelerate = accelerate_wrapper is not None and not keeps_state
        self._number: int | None = None
        self._ended = self._in_advance = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        loader = self._loader
        if self._number is None:
            self._in_advance = lightning_reads_ahead()
            self._number = loader._begin_loop()
        if not self._ended:
            if self._number != loader._progress.loop and not loader._batching.repeat:
                raise RuntimeError(
                    "this loop can't go on: a newer loop, set_epoch() or load_state_dict() has "
                    "moved its Loader. Start a new loop, or use a Loader for each."
                )
            step, batch = loader._deliver(self._in_advance)
            self._ended = step.events is not None and step.events.ends_epoch
            loader._under_accelerate = self._under_accelerate
            if step.batch:
                return batch
        loader._end_loop(self._number)
        raise StopIteration
