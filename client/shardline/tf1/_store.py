"""The blocking buffer behind a queue: capacity, order of elements, and closing.

Enqueues are served one at a time in order of arrival, and so are dequeues. The public methods and
the conversion of values are in `_queues`.
"""

import math
import operator
from collections import deque
from collections.abc import Iterable
from random import Random

from shardline_loader.errors import Error, printable

from ._elements import Element
from ._errors import CancelledError, OutOfRangeError
from ._waiting import LOCK, Monitor, RunnerThread, in_main_thread

# How long a thread other than the main one may wait at a queue whose runner has not started. It
# may simply have arrived just before the main thread starts the runners.
START_SECONDS = 5.0

# Advice for the error that is raised when a wait can never end.
_FULL = "It is full: dequeue from another thread, or raise its capacity."
_EMPTY = "It has too few elements: enqueue more, close it, or start the runners that lead to it."
_BLOCKED = "close() waits for blocked enqueues: use close(cancel_pending_enqueues=True)."


def make_rng(seed: int | None) -> Random:
    return Random(None if seed is None else operator.index(seed))


class Store:
    """A bounded, thread-safe, first-in first-out buffer of elements."""

    def __init__(self, name: str, capacity: int | None) -> None:
        self.name = f"queue '{printable(str(name))}'"  # for error messages
        self.closed = False
        self.runner_threads: list[RunnerThread] | None = None  # None if the queue has no runner
        self._capacity = math.inf if capacity is None else capacity
        self._min_after_dequeue = 0  # elements that stay until the queue is closed
        self._wanted = 0  # how many more elements the current `take` needs
        self._elements: deque[Element] = deque()
        self._monitor = Monitor(self.name)
        self._putting: deque[object] = deque()
        self._taking: deque[object] = deque()
        self._failure: BaseException | None = None
        self._joinable = True

    def __len__(self) -> int:
        return len(self._elements)

    def put(self, elements: Iterable[Element]) -> None:
        """Adds the elements in order, waiting for room. Raises CancelledError once closed."""
        with LOCK, self._monitor.turn(self._putting, _FULL):
            for element in elements:
                self._monitor.wait(lambda: self.closed or len(self) < self._capacity, _FULL)
                if self.closed:
                    raise CancelledError(f"{self.name} is closed, so it takes no more elements.")
                self._elements.append(element)
                # Waking the consumer for each element would cost more than making the element.
                self._monitor.notify(
                    len(self) >= min(self._capacity, self._min_after_dequeue + self._wanted)
                )

    def take(self, count: int, least: int) -> list[Element]:
        """Removes `count` elements, or as few as `least` if the queue is closed.

        If this raises an error, all elements stay in the queue.
        """
        taken: list[Element] = []
        with LOCK, self._monitor.turn(self._taking, _EMPTY):
            try:
                while len(taken) < count:
                    self._wanted = count - len(taken)
                    self._monitor.wait(self._can_take, _EMPTY, self._check_started)
                    if not self._elements:
                        break
                    taken.append(self._next())
                    self._monitor.notify()
                if len(taken) < least:
                    raise self._end_of_data_error(count, len(taken))
            except BaseException:
                self._elements.extendleft(reversed(taken))
                raise
        return taken

    def close(self) -> None:
        """Closes the queue, after the enqueues that are already blocked have finished."""
        with LOCK, self._monitor.turn(self._putting, _BLOCKED):
            if self.closed:
                raise CancelledError(f"{self.name} is closed already.")
            self.cancel()

    def cancel(self, failure: BaseException | None = None, joinable: bool = True) -> None:
        """Closes the queue at once. `failure` is the error of a failed thread, if any.

        `joinable` says whether `coord.join()` will raise that error. If not, `take` raises it when
        the elements run out.
        """
        with LOCK:
            if not self.closed:
                self.closed, self._failure, self._joinable = True, failure, joinable
                self._monitor.notify()

    def _can_take(self) -> bool:
        return self.closed or len(self) > self._min_after_dequeue

    def _next(self) -> Element:
        return self._elements.popleft()

    def _check_started(self, waited: float) -> None:
        """Raises an error, instead of hanging, if the queue's runner was never started."""
        if self.runner_threads is None or any(thread.ident for thread in self.runner_threads):
            return
        if in_main_thread() or waited > START_SECONDS:
            raise Error(
                f"{self.name} is read before its queue runner has started. Call "
                "tf1.start_queue_runners(coord=coord) after building the pipeline and before "
                "reading. A runner of your own needs tf1.add_queue_runner first, and batching "
                "takes a function that reads, not what it has read."
            )

    def _end_of_data_error(self, count: int, left: int) -> BaseException:
        """Returns the error for a `take` that finds too few elements in a closed queue."""
        if self._failure is not None and not self._joinable:
            return self._failure
        message = f"{self.name} is closed, and has {left:,} elements of the {count:,} asked for."
        if self._failure is None:
            return OutOfRangeError(message)
        error = OutOfRangeError(f"{message} A thread failed, and coord.join() raises its error.")
        error.__cause__ = self._failure
        return error


class ShuffledStore(Store):
    """Gives elements in random order, and keeps `min_after_dequeue` back until it is closed."""

    def __init__(
        self, name: str, capacity: int | None, min_after_dequeue: int, seed: int | None
    ) -> None:
        super().__init__(name, capacity)
        self._min_after_dequeue = min_after_dequeue
        self._seeded, self._random = seed is not None, make_rng(seed)

    def _next(self) -> Element:
        elements, choices = self._elements, len(self)
        if self._seeded and self.runner_threads is not None:
            # How full the queue is depends on thread timing, and a seeded order must not. So draw
            # only from the oldest elements, which are certain to be there.
            choices = min(choices, self._min_after_dequeue + 1)
        chosen = self._random.randrange(choices)
        elements[0], elements[chosen] = elements[chosen], elements[0]
        return elements.popleft()
