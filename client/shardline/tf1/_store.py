"""A queue's elements: room, order, closing, and who waits for what."""

import math
import operator
from collections import deque
from collections.abc import Iterable
from random import Random

from shardline_loader.errors import Error, printable

from ._elements import Element
from ._errors import CancelledError, OutOfRangeError
from ._waiting import LOCK, Monitor, RunnerThread, in_main_thread

# Another thread may come to read just before the main thread starts the runners.
START_SECONDS = 5.0

_FULL = "It is full: dequeue from another thread, or raise its capacity."
_EMPTY = "It has too few elements: enqueue more, close it, or start the runners that lead to it."
_BLOCKED = "close() waits for blocked enqueues: use close(cancel_pending_enqueues=True)."


def generator(seed: int | None) -> Random:
    return Random(None if seed is None else operator.index(seed))


class Store:
    """First in, first out."""

    def __init__(self, name: str, capacity: int | None) -> None:
        self.name = f"queue '{printable(str(name))}'"  # as errors call it
        self.closed = False
        self.feeders: list[RunnerThread] | None = None  # None unless the queue has a runner
        self._capacity = math.inf if capacity is None else capacity
        self._floor = 0
        self._wanted = 0  # how many the taker at the head of the line still lacks
        self._elements: deque[Element] = deque()
        self._monitor = Monitor(self.name)
        self._putting: deque[object] = deque()
        self._taking: deque[object] = deque()
        self._failure: BaseException | None = None
        self._joinable = True

    def __len__(self) -> int:
        return len(self._elements)

    def put(self, elements: Iterable[Element]) -> None:
        with LOCK, self._monitor.turn(self._putting, _FULL):
            for element in elements:
                self._monitor.wait(lambda: self.closed or len(self) < self._capacity, _FULL)
                if self.closed:
                    raise CancelledError(f"{self.name} is closed, so it takes no more elements.")
                self._elements.append(element)
                # Waking the taker for each element would cost more than making the element.
                self._monitor.notify(len(self) >= min(self._capacity, self._floor + self._wanted))

    def take(self, count: int, least: int) -> list[Element]:
        """Fewer than `count` come only from a closed queue. An error leaves all in the queue."""
        taken: list[Element] = []
        with LOCK, self._monitor.turn(self._taking, _EMPTY):
            try:
                while len(taken) < count:
                    self._wanted = count - len(taken)
                    self._monitor.wait(self._can_give, _EMPTY, self._check_started)
                    if not self._elements:
                        break
                    taken.append(self._next())
                    self._monitor.notify()
                if len(taken) < least:
                    raise self._ended(count, len(taken))
            except BaseException:
                self._elements.extendleft(reversed(taken))
                raise
        return taken

    def close(self) -> None:
        """It waits behind the enqueues that are blocked."""
        with LOCK, self._monitor.turn(self._putting, _BLOCKED):
            if self.closed:
                raise CancelledError(f"{self.name} is closed already.")
            self.cancel()

    def cancel(self, failure: BaseException | None = None, joinable: bool = True) -> None:
        """Close at once, perhaps because a thread has failed.

        If that thread is not `joinable`, no `join` can raise its failure, so the last take does.
        """
        with LOCK:
            if not self.closed:
                self.closed, self._failure, self._joinable = True, failure, joinable
                self._monitor.notify()

    def _can_give(self) -> bool:
        return self.closed or len(self) > self._floor

    def _next(self) -> Element:
        return self._elements.popleft()

    def _check_started(self, waited: float) -> None:
        if self.feeders is None or any(thread.ident for thread in self.feeders):
            return
        if in_main_thread() or waited > START_SECONDS:
            raise Error(
                f"{self.name} is read before its queue runner has started. Call "
                "tf1.start_queue_runners(coord=coord) after building the pipeline and before "
                "reading. A runner of your own needs tf1.add_queue_runner first, and batching "
                "takes a function that reads, not what it has read."
            )

    def _ended(self, count: int, left: int) -> BaseException:
        if self._failure is not None and not self._joinable:
            return self._failure
        message = f"{self.name} is closed, and has {left:,} elements of the {count:,} asked for."
        if self._failure is None:
            return OutOfRangeError(message)
        error = OutOfRangeError(f"{message} A thread failed, and coord.join() raises its error.")
        error.__cause__ = self._failure
        return error


class ShuffledStore(Store):
    """Gives a random element, and keeps `floor` of them back until it is closed."""

    def __init__(self, name: str, capacity: int | None, floor: int, seed: int | None) -> None:
        super().__init__(name, capacity)
        self._floor, self._seeded, self._random = floor, seed is not None, generator(seed)

    def _next(self) -> Element:
        elements, choices = self._elements, len(self)
        if self._seeded and self.feeders is not None:
            # How far a runner is ahead is a matter of timing. A seeded order must not depend on
            # that, so it draws among the oldest elements, which are sure to be there.
            choices = min(choices, self._floor + 1)
        chosen = self._random.randrange(choices)
        elements[0], elements[chosen] = elements[chosen], elements[0]
        return elements.popleft()
