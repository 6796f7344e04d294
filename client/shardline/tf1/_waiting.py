"""How threads wait for each other, and how a wait that can never end becomes an error."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from shardline_loader.errors import Error, ServiceError

from ._errors import CancelledError

# One lock for all queues, so that a deadlock is seen exactly. It is reentrant, since a signal
# handler may ask for a stop.
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

TIMEOUT_SECONDS = 600.0
POLL_SECONDS = 0.05

# For each thread that waits here, a function that tells whether its wait is over.
_may_go_on: dict[threading.Thread, Callable[[], bool]] = {}


class RunnerThread(threading.Thread):
    """Its waits end once it is `stopped`. It is a daemon, so that no exit waits for it."""

    def __init__(self, target: Callable[[], None], name: str, stopped: Callable[[], bool]) -> None:
        super().__init__(target=target, name=name, daemon=True)
        self.stopped = stopped


def in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class Monitor:
    """What the threads at one queue, reader or coordinator wait on.

    `wait` and `notify` need LOCK held. If it is `timed`, the main thread's waits have a deadline.
    """

    def __init__(self, name: str, timed: bool = True) -> None:
        self._name, self._timed = name, timed
        self._changed = threading.Condition(LOCK)
        self._changed_at = 0.0

    def notify(self, urgent: bool = True) -> None:
        """A change that is not urgent wakes nobody, and is seen at the next poll."""
        self._changed_at = monotonic()
        if urgent:
            self._changed.notify_all()

    def wait(
        self, ready: Callable[[], object], remedy: str, check: Callable[[float], None] | None = None
    ) -> None:
        """`check` is given the seconds since the last change, and may end the wait by raising."""
        if ready():
            return
        thread, began = threading.current_thread(), monotonic()
        stopped = thread.stopped if isinstance(thread, RunnerThread) else lambda: False
        try:
            _may_go_on[thread] = lambda: bool(ready()) or stopped()
            while not ready():
                if stopped():
                    raise CancelledError(f"{self._name}: the coordinator has stopped this thread.")
                still = monotonic() - max(began, self._changed_at)
                if check:
                    check(still)
                if self._timed and in_main_thread() and still > TIMEOUT_SECONDS:
                    raise ServiceError(
                        f"{self._name} has stood still for {TIMEOUT_SECONDS:g} seconds. {remedy}"
                    )
                woken = self._changed.wait(POLL_SECONDS)
                # In this order: a thread needs no lock to end, and its end may be what is awaited.
                if not woken and _must_break_deadlock(thread) and not ready():
                    raise Error(
                        f"{self._name} would wait for ever: no thread is left that could end the "
                        f"wait. {remedy}"
                    )
        finally:
            _may_go_on.pop(thread, None)

    @contextmanager
    def turn(self, line: deque[object], remedy: str) -> Iterator[None]:
        """Lets the callers that share a line through one at a time, in order."""
        ticket = object()
        try:
            with LOCK:
                line.append(ticket)
                self.wait(lambda: line[0] is ticket, remedy)
            yield
        finally:
            with LOCK:
                if ticket in line:  # Ctrl-C may have come first
                    line.remove(ticket)
                if line:
                    self.notify()


def _must_break_deadlock(thread: threading.Thread) -> bool:
    """Whether there is a deadlock that this thread should raise.

    The main thread raises it. Once that has ended, the threads that hold up the exit do.
    """
    main = threading.main_thread()
    if thread.daemon or (thread is not main and main.is_alive()):
        return False
    return others_are_stuck()


def others_are_stuck() -> bool:
    """Whether every other thread waits here, for something that has not come."""
    me, main = threading.current_thread(), threading.main_thread()
    with LOCK:
        others = set(threading.enumerate()) - ({me} if main.is_alive() else {me, main})
        return all(other in _may_go_on and not _may_go_on[other]() for other in others)
