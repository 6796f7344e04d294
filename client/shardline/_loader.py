"""Loader: the training loop's view. It owns the position, and the rules for loops and epochs."""

import logging
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Literal, Self

import cloudpickle

from shardline_loader.errors import Error, Refused
from shardline_loader.position import Leg, Position
from shardline_workers import pickling
from shardline_workers.dataset import Dataset, Mix, parts_of
from shardline_workers.files import Files
from shardline_workers.specs import whole_number

from . import _frameworks, _ranks, _remote, _state
from ._batches import Step, step_count
from ._catalog import Listing
from ._options import Options
from ._reader import Batching
from ._session import Session
from ._stats import Meter

# A shorter step leaves a thread nothing to overlap with.
_WORTH_READING_AHEAD = 0.001

_log = logging.getLogger("shardline")


@dataclass(slots=True)
class _Cursor:
    positions: Sequence[Position]
    mixed: int = 0
    reached_as: tuple[int, int] | None = None  # the rank and world size
    restored: bool = False

    @property
    def epoch(self) -> int:
        return min(position.epoch for position in self.positions)


class Loader:
    """Batches of a dataset, as dicts of NumPy arrays that the caller owns. One loop is one epoch.

    Args:
        dataset: A Dataset, a Mix, or what Dataset takes as its files.
        batch_size: Rows per batch on this rank.
        shuffle: Rows in the shuffle buffer. True picks a size; False keeps the files' order.
        seed: With the files and these settings, it decides every batch.
        repeat: One endless stream, whose batches run across epochs.
        last: The final short batch is kept, dropped, or padded with copies of real rows. With
            "pad", every batch has a boolean column "_valid".
        workers: Worker processes; by default this rank's share of the CPUs. 0 uses the caller.
            With an address, the most of the service's workers to use; by default 32.
        address: A running broker's tcp://HOST:PORT; by default SHARDLINE_ADDRESS. "" is none.
        auth_key: Its key, or the Path of a key file; by default SHARDLINE_AUTH_KEY, or else
            SHARDLINE_AUTH_KEY_FILE, or else the file that a broker on this machine makes.
        rank, world_size: By default from an initialised torch or JAX, or else the environment.
        even: All ranks take the same number of steps.
        skip_errors: How many bad records this rank may skip in an epoch.
        collate: Called on each batch as it is handed over.
        options: Limits and deadlines.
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
        auth_key: _remote.AuthKey | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        even: bool = True,
        skip_errors: int = 0,
        collate: Callable[[dict[str, Any]], Any] | None = None,
        options: Options | None = None,
    ) -> None:
        if last not in ("keep", "drop", "pad"):
            raise ValueError(f"last must be 'keep', 'drop' or 'pad', not {last!r}")
        if isinstance(dataset, Mix) and not repeat:
            raise Refused("a Mix is endless, so it needs repeat=True")
        if collate is not None and not callable(collate):
            raise TypeError(f"collate must be a function, not {collate!r}")
        if options is not None and not isinstance(options, Options):
            raise TypeError(f"options must be an sl.Options, not {options!r}")
        self._mix = isinstance(dataset, Mix)
        self._parts = parts_of(dataset if isinstance(dataset, Dataset | Mix) else Dataset(dataset))
        self._filtered = any(pipeline.changes_row_count for pipeline, _ in self._parts)
        self._batching = Batching(
            batch_size=whole_number("batch_size", batch_size, 1),
            seed=whole_number("seed", seed, -(2**63)) % 2**64,
            repeat=bool(repeat),
            last=last,
            even=bool(even),
            skip_errors=whole_number("skip_errors", skip_errors),
            options=options or Options(),
        )
        self._shuffle = (
            shuffle if isinstance(shuffle, bool) else whole_number("shuffle", shuffle) or False
        )
        self._workers = None if workers is None else whole_number("workers", workers)
        self._remote = _remote.remote_of(address, auth_key, self._workers)
        self._ranks = self._given_ranks = _ranks.given(rank, world_size)
        self._collate = collate
        self._windows: list[int] | None = None
        self._inherited: list[Listing | None] = [None] * len(self._parts)
        self._meter = Meter()
        self._session: Session | None = None
        self._closed = False
        self._loop = 0  # the number of the loop that may go on
        self._left_at: float | None = None
        self._move_to(_Cursor([Position(0)] * len(self._parts)))
        _frameworks.introduce(Loader)

    @property
    def epoch(self) -> int:
        """The epoch of the next batch. In a Mix, that of the dataset furthest behind."""
        return self._cursor.epoch

    @property
    def rank(self) -> int:
        return self._rank_and_world_size()[0]

    @property
    def world_size(self) -> int:
        return self._rank_and_world_size()[1]

    @property
    def batch_sampler(self) -> _frameworks.BatchSampler:
        """For Lightning. With no len() it takes a batch first, and then it is too late to move."""
        sized = not (self._batching.repeat or self._filtered)
        sampler = _frameworks.Sampler(self._begin_epoch) if sized else None
        return _frameworks.BatchSampler(self._batching.batch_size, sampler)

    def __iter__(self) -> Iterator[Any]:
        _frameworks.introduce(Loader)
        return _Loop(self)

    def __repr__(self) -> str:
        batching, closed = self._batching, ", closed" if self._closed else ""
        return (
            f"<shardline.Loader batch_size={batching.batch_size}, shuffle={self._shuffle}, "
            f"seed={batching.seed}, at epoch {self.epoch}{closed}>"
        )

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        """This rank's steps in a whole epoch. Compressed shards are inflated once to count them."""
        if self._batching.repeat or self._filtered:
            why = "repeats endlessly" if self._batching.repeat else "has a Filter or FlatMap"
            raise TypeError(f"a Loader that {why} has no len()")
        session, (window,) = self._live_session(), self._window_sizes()
        with session.asking():
            rows = session.catalogs[0].table(window).total
        rank, world_size = self._rank_and_world_size()
        return step_count(rows, Leg(world_size).share(rank, rows), world_size, self._batching)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of this epoch. If it is the current one, nothing changes."""
        if whole_number("epoch", epoch) < self._beginning.epoch and self._beginning.restored:
            warnings.warn(
                f"set_epoch({epoch}) goes back behind the restored state, which is at epoch "
                f"{self._beginning.epoch}. To go on from there, loop over "
                "range(loader.epoch, epochs).",
                stacklevel=2,
            )
        self._go_to_epoch(int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """A little JSON that continues with the batch after the last one handed over."""
        return _state.to_dict(self._state(self._window_sizes(), self._owner()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from any rank's state, at any world size and batch size."""
        saved = _state.from_dict(state)
        owner = self._rank_and_world_size() if self._filtered else None
        _state.require_match(saved, self._state([0] * len(self._parts), owner))
        self._windows = [part.window for part in saved.parts]
        positions = [part.position for part in saved.parts]
        self._move_to(_Cursor(positions, saved.mixed, saved.owner, restored=True))
        self._own_session().read_as([part.access for part in saved.parts])

    def stats(self) -> dict[str, Any]:
        """Counts and times since the loader was made, and a sentence on the bottleneck."""
        return self._meter.report(self._session.rows_held if self._session else 0)

    def close(self) -> None:
        """End the workers. The state and the statistics stay readable."""
        self._closed = True
        if self._session is not None:
            self._session.close()
            self._session.workers = self._worker_count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> bytes:
        """A copy has the position. It finds its own rank, and starts workers of its own."""
        own: dict[str, Any] = {"_session": None, "_meter": Meter(), "_ranks": self._given_ranks}
        own["_inherited"] = self._listings()
        return pickling.dumps(self.__dict__ | own)

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(cloudpickle.loads(state))
        _frameworks.introduce(Loader)

    def _rank_and_world_size(self) -> tuple[int, int]:
        # Finding none is not final: a launcher may yet initialise torch in this very process.
        if self._ranks is None and (found := _ranks.detect()):
            self._ranks = found
            self._stop_reading()  # it was reading as the only rank
        return self._ranks or (0, 1)

    def _own_session(self) -> Session:
        if self._session is None or self._session.inherited:
            _frameworks.refuse_in_torch_worker()
            self._session = Session(
                self._parts,
                self._listings(),
                self._mix,
                self._batching,
                self._meter,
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
            return self._workers or _remote.DEFAULT_WORKERS
        if self._closed:
            return 0  # state_dict() may yet list the files
        return _ranks.default_workers(self.world_size) if self._workers is None else self._workers

    def _listings(self) -> list[Listing | None]:
        """What a copy or a fork must keep to, if the position is to hold."""
        return [c.listing for c in self._session.catalogs] if self._session else self._inherited

    def _live_session(self) -> Session:
        if self._closed:
            raise ValueError("this Loader is closed")
        return self._own_session()

    def _window_sizes(self) -> list[int]:
        self._windows = self._windows or self._own_session().windows(self._shuffle)
        return self._windows

    def _state(self, windows: Sequence[int], owner: tuple[int, int] | None) -> _state.State:
        session, batching = self._own_session(), self._batching
        parts = [
            _state.Part(listing.files, share, window, position, listing.access)
            for listing, share, window, position in zip(
                session.listings(), session.shares, windows, self._cursor.positions, strict=True
            )
        ]
        seed, repeat, mixed = batching.seed, batching.repeat, self._cursor.mixed
        return _state.State(_state.VERSION, seed, self._shuffle, repeat, owner, mixed, parts)

    def _owner(self) -> tuple[int, int] | None:
        """With Filter or FlatMap, the only rank that can go on from within an epoch."""
        if not self._filtered:
            return None
        begun = any(position.history for position in self._cursor.positions)
        return self._cursor.reached_as if begun else self._rank_and_world_size()

    def _move_to(self, cursor: _Cursor) -> None:
        """Make this the place where the epoch, or what is left of it, begins."""
        self._stop_reading()
        self._cursor = self._beginning = cursor
        self._since_beginning = 0
        self._loop += 1

    def _go_to_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self._move_to(_Cursor([Position(epoch)] * len(self._parts)))

    def _begin_epoch(self, epoch: int) -> None:
        """Lightning's set_epoch(), which also starts an unfinished epoch again without a word."""
        self._go_to_epoch(whole_number("epoch", epoch))
        self._move_to(self._beginning)

    def _begin_loop(self) -> int:
        self._rank_and_world_size()
        self._left_at = None
        if self._since_beginning > 1 and not self._batching.repeat:
            warnings.warn(
                f"epoch {self.epoch} was left after {self._since_beginning:,} batches, and this "
                "loop repeats them. For new ones, call set_epoch(), or use repeat=True. To go on "
                "from where a loop was left, call loader.load_state_dict(loader.state_dict()).",
                stacklevel=3,
            )
        if not self._batching.repeat:
            self._move_to(self._beginning)
        return self._loop

    def _start_reading(self, session: Session) -> None:
        rank, world_size = self._rank_and_world_size()
        batching = self._batching
        if self._filtered and world_size > 1 and batching.even and not batching.repeat:
            raise Refused(
                "with Filter or FlatMap, ranks can't know their numbers of steps. "
                "Use repeat=True and count the steps yourself, or even=False."
            )
        if (owner := self._owner()) and owner != (rank, world_size):
            raise Refused(
                f"this loader was read as rank {owner[0]} of {owner[1]}, and is now rank "
                f"{rank} of {world_size}. With Filter or FlatMap no rank can go on from "
                "another's position. Take the earlier batches from a Loader of their own."
            )
        positions = [position.at_world_size(world_size) for position in self._cursor.positions]
        self._meter.rank, self._meter.world_size = rank, world_size
        session.start(positions, self._window_sizes(), self._cursor.mixed, rank)

    def _next_step(self, session: Session) -> Step:
        try:
            if not session.reading:
                self._start_reading(session)
            return session.next_step()
        except Error as error:  # its message says where, and our frames would bury that
            error.__traceback__ = None
            raise

    def _hand_over(self) -> tuple[Step, Any]:
        began, meter, session = perf_counter(), self._meter, self._live_session()
        stepping = 0.0 if self._left_at is None else began - self._left_at
        try:
            step = self._next_step(session)
            batch = step.batch
            if self._collate is not None and batch:
                before = perf_counter()
                batch = self._collate(batch)
                meter.collating += perf_counter() - before
        except BaseException as error:
            session.recover(error)
            raise
        for hole in step.holes:
            _log.warning("skipped a bad record: %s", hole.message)
        self._cursor = _Cursor(step.positions, step.mixed, self._ranks or (0, 1))
        self._since_beginning += 1
        if step.ends_epoch:
            self._move_to(self._cursor)
        elif stepping > _WORTH_READING_AHEAD or self._left_at is None:
            session.work_ahead()
        self._left_at = perf_counter()
        meter.skipped += len(step.holes)
        meter.dropped += step.dropped
        if step.batch:
            meter.hand_over(step.rows, stepping, self._left_at - began)
        return step, batch


class _Loop:
    """It does nothing until its first batch is asked for, so a throwaway one is harmless."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._number: int | None = None
        self._ended = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        loader = self._loader
        if self._ended:
            raise StopIteration
        if self._number is None:
            self._number = loader._begin_loop()
        elif self._number != loader._loop and not loader._batching.repeat:
            raise RuntimeError(
                "this loop can't go on: a newer loop, set_epoch() or load_state_dict() has moved "
                "its Loader. Start a new loop, or use a Loader for each."
            )
        step, batch = loader._hand_over()
        self._ended = step.ends_epoch
        if not step.batch:
            raise StopIteration
        return batch
