"""Keeps Writers on one path from replacing each other's shards, or mixing old ones with new.

A *run* is one attempt by all ranks to write a set of shards. It has a numbered hidden folder beside
the shards until the set is complete. Each rank creates a *marker* file there, and locks it while
writing. A rank starts a new run if the latest one already has its marker, or has markers for
another shard count or world size.

The file locks only make a conflict fail early, since a shared file system may lack locks or limit
them to one host. Correctness rests on the check before publishing: a Writer fails if its run is not
the latest.

`RunLock` has the runs and markers, which is all that `sl.save` needs, since it learns its shard
count last. `PathLock` adds a Writer's shards.
"""

import fcntl
import os
import re
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from shardline_loader.errors import Refused, printable

from ..listing import shards_named
from .shard_files import shard_paths

_MARKER, _TRASH, _CLEARED = "rank-", "trash-", "cleared"
_REMEDY = (
    "Give each Writer its own path, or its own rank= with the same shards= and world_size=, "
    "so that they write one set together."
)

_locked: weakref.WeakSet[BinaryIO] = weakref.WeakSet()


def _drop_locks() -> None:
    """Close the markers in a forked child, which would keep them locked if its parent is killed."""
    for marker in _locked:
        marker.close()


os.register_at_fork(after_in_child=_drop_locks)


class RunLock:
    """One rank's place in the latest run on a path. Ranks with equal `settings` share a run."""

    def __init__(self, prefix: str, rank: int = 0, settings: str = "-alone") -> None:
        self._prefix, self._settings = os.path.abspath(f"{prefix}-")[:-1], settings
        self._name = f"{_MARKER}{rank}{settings}"
        self._marker: BinaryIO | None = None

    @property
    def held(self) -> bool:
        """Whether this process holds the lock. False in a forked child."""
        return self._marker is not None and not self._marker.closed

    def acquire(self) -> None:
        """Join the latest run or start a new one, and lock this rank's marker in it."""
        os.makedirs(os.path.dirname(self._prefix), exist_ok=True)
        while self._marker is None:
            self._run = self._run_to_join()
            os.makedirs(self._folder(self._run), exist_ok=True)
            # Another Writer may create this marker first, or may just have removed the folder.
            with suppress(FileExistsError, FileNotFoundError):
                self._marker = open(self._inside(self._name), "xb", 0)  # noqa: SIM115
        _locked.add(self._marker)
        with suppress(OSError):
            fcntl.flock(self._marker, fcntl.LOCK_EX)

    def require_latest(self) -> list[int]:
        """Raise if another Writer has taken over the path. Returns the runs up to this one."""
        runs = self._runs()
        if runs[-1:] != [self._run] or not os.path.exists(self._inside(self._name)):
            raise self._refusal("another Writer was opened on this path after this one")
        return runs

    def release(self) -> None:
        """Give up the lock, and remove its run."""
        if self.held:
            self._unlock()
            self._remove(self._run)

    def remove_earlier_runs(self) -> None:
        for run in self._runs():
            if run < self._run:
                self._remove(run)

    def _unlock(self) -> None:
        assert self._marker is not None
        self._marker.close()

    def _run_to_join(self) -> int:
        latest = max(self._runs(), default=0)
        markers = _names(self._folder(latest), _MARKER)
        if self._name not in markers and all(name.endswith(self._settings) for name in markers):
            return latest
        if any(_is_locked(os.path.join(self._folder(latest), name)) for name in markers):
            raise self._refusal("another Writer is open on this path, or sl.save is writing to it")
        return latest + 1

    def _remove(self, run: int) -> None:
        # Remove the "cleared" flag first, so that a run that reuses this folder clears old shards.
        with suppress(OSError):
            os.unlink(os.path.join(self._folder(run), _CLEARED))
        shutil.rmtree(self._folder(run), ignore_errors=True)

    def _runs(self) -> list[int]:
        folder, stem = os.path.split(self._folder(""))
        numbers = (name.removeprefix(stem) for name in _names(folder, stem))
        return sorted(int(number) for number in numbers if re.fullmatch("[0-9]+", number))

    def _folder(self, run: int | str) -> str:
        folder, name = os.path.split(self._prefix)
        return os.path.join(folder, f".{name}.run-{run}")

    def _inside(self, name: str) -> str:
        return os.path.join(self._folder(self._run), name)

    def _refusal(self, cause: str) -> Refused:
        return Refused(f"{printable(self._prefix)}: {cause}. {_REMEDY}")


class PathLock(RunLock):
    """One rank's right to write `paths`, its part of the set `prefix-NNNNN-of-NNNNN`."""

    def __init__(self, prefix: str, shards: int, rank: int, world_size: int) -> None:
        super().__init__(prefix, rank, f"-of-{world_size}-for-{shards}")
        own = slice(shards * rank // world_size, shards * (rank + 1) // world_size)
        self.paths = shard_paths(prefix, shards)[own]
        self._all = shard_paths(self._prefix, shards)
        self._own, self._rank, self._alone = self._all[own], rank, world_size == 1

    def acquire(self) -> None:
        self._refuse_other_sets()
        self._before = self._file_states()
        super().acquire()

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """A context in which to publish `paths`. Raises if another Writer has taken over the path.

        Enough old shards are removed first that, wherever publishing is interrupted, old and new
        shards never add up to a complete set.
        """
        runs = self.require_latest()
        if not self._file_states() <= self._before:
            raise self._refusal("other shards were written to this path while this Writer was open")
        self._refuse_other_sets()
        if not self._alone:
            self._remove_old_shards()
        elif len(self._all) > 1:
            with suppress(FileNotFoundError):
                os.unlink(self._all[-1])
        yield
        self._unlock()
        if len(shards_named(self._prefix)) == len(self._all):
            for run in runs:
                self._remove(run)

    def release(self) -> None:
        """Give up the lock. With several ranks the marker stays, so a retry starts a new run."""
        if self._alone:
            super().release()
        elif self.held:
            self._unlock()

    def _remove_old_shards(self) -> None:
        """Remove the old shards of all ranks, unless another rank of this run has done so.

        Several may do so at once. Each moves the shards into its own trash folder, and all these
        folders are removed before any rank publishes, so a slow rank can't move a new shard.
        """
        os.mkdir(trash := self._inside(f"{_TRASH}{self._rank}"))
        if not os.path.exists(cleared := self._inside(_CLEARED)):
            for path in self._all:
                with suppress(FileNotFoundError):
                    os.rename(path, os.path.join(trash, "shard"))
            open(cleared, "ab").close()
        for name in _names(self._folder(self._run), _TRASH):
            shutil.rmtree(self._inside(name), ignore_errors=True)

    def _refuse_other_sets(self) -> None:
        found = shards_named(self._prefix)
        if stale := [name for name, count in found.items() if count != len(self._all)]:
            raise Refused(
                f"{printable(min(stale))} belongs to another set of shards, and would be read "
                "along with these. Remove that set, or write to another path."
            )

    def _file_states(self) -> set[tuple[str, int, int]]:
        """The path, size and mtime of each of this rank's shards that exists."""
        states = set()
        for path in self._own:
            with suppress(FileNotFoundError):
                status = os.stat(path)
                states.add((path, status.st_size, status.st_mtime_ns))
        return states


def _names(folder: str, start: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.startswith(start)]
    except FileNotFoundError:
        return []


def _is_locked(path: str) -> bool:
    try:
        with open(path, "rb") as marker:
            fcntl.flock(marker, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
