"""Runs of rows in their final order, and the queue that passes them from one step to the next.

No step of the data path blocks. One that needs a task's result returns `Waiting`, and is called
again once the trainer has waited for it, or has done a training step.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from shardline_loader.data import Refs
from shardline_loader.errors import Error

from .._service import Request
from .bookmarks import Window


class Waiting(NamedTuple):
    """Nothing more until `request` is answered or, if it is None, the next epoch may begin."""

    request: Request | None


_NO_REQUEST = Waiting(None)


@dataclass(slots=True)
class Run:
    """Consecutive rows and holes. `spans` has the (window, start, stop) that they came from."""

    refs: Refs
    spans: list[tuple[Window, int, int]]

    @staticmethod
    def joined(runs: Sequence["Run"]) -> "Run":
        spans = [span for run in runs for span in run.spans]
        return Run(Refs.joined([run.refs for run in runs]), spans)

    def __len__(self) -> int:
        return len(self.refs)

    def split(self, count: int) -> tuple["Run", "Run"]:
        """The first `count` rows, and the rest."""
        head, tail, left = [], [], count
        for window, start, stop in self.spans:
            middle = min(stop, start + left)
            left -= middle - start
            if start < middle:
                head.append((window, start, middle))
            if middle < stop:
                tail.append((window, middle, stop))
        return Run(self.refs[:count], head), Run(self.refs[count:], tail)


def locate(spans: Sequence[tuple[Window, int, int]], row: int) -> tuple[Window, int]:
    """The window that a run's row came from, and how many of its rows were emitted before."""
    for window, start, stop in spans:
        if row < stop - start:
            return window, start + row
        row -= stop - start
    raise IndexError(row)


# Takes the number of rows wanted, and returns a run of any length, or None at an epoch's end.
Source: TypeAlias = Callable[[int], Run | Waiting | None]


class RowQueue:
    """Collects the rows of one epoch from a source. An error comes after the rows before it."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.runs: deque[Run] = deque()
        self.count = 0
        self.ended = False  # clear this to go on with the next epoch
        self.failure: Error | None = None
        self._waiting = _NO_REQUEST

    def fill(self, wanted: int) -> int:
        """Try to have `wanted` rows, and return how many there are."""
        self._waiting = _NO_REQUEST  # an old request would keep its result alive
        while self.count < wanted and not (self.ended or self.failure):
            try:
                run = self._source(wanted - self.count)
            except Error as error:
                self.failure = error
                break
            if isinstance(run, Waiting):
                self._waiting = run
                break
            if run is None:
                self.ended = True
            else:
                self.runs.append(run)
                self.count += len(run)
        return self.count

    def waiting(self) -> Waiting:
        """Why `fill` has too few rows, in an epoch that has not ended. Raises if it is an error."""
        if self.failure:
            raise self.failure
        return self._waiting

    def pop(self, count: int) -> Run:
        """Remove the first `count` rows."""
        self.count -= count
        taken = []
        while count:
            run = self.runs.popleft()
            if len(run) > count:
                run, rest = run.split(count)
                self.runs.appendleft(rest)
            taken.append(run)
            count -= len(run)
        return Run.joined(taken)
