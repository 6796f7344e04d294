"""Blocking waits for queues, readers and coordinators, with deadlock detection.

Every wait goes through a `Monitor`, which records the condition that the thread waits for. If all
live threads are waiting and no condition holds, one of them raises an error instead of hanging.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from shardline_loader.errors import Error, ServiceError

from ._errors import CancelledError

# All queues share one lock, so that deadlock detection sees a consistent state. It is reentrant,
# since a signal handler may call `request_stop`.
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

TIMEOUT_SECONDS = 600.0
POLL_SECONDS = 0.05

# For each thread that waits in a Monitor, a function that returns whether its wait is over.
_wait_is_over: dict[threading.Thread, Callable[[], bool]] = {}


class RunnerThread(threading.Thread):
    """A queue runner's thread. Its waits raise CancelledError once `stopped()` is true.

    The thread is a daemon, so that it never delays the program's exit.
    """

    def __init__(self, target: Callable[[], None], name: str, stopped: Callable[[], bool]) -> None:
        super().__init__(target=target, name=name, daemon=True)
        self.stopped = stopped


def in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class Monitor:
    """A condition variable for the threads that wait at one queue, reader or coordinator.

    Hold LOCK when calling `wait` or `notify`. If `timed`, a wait in the main thread fails after
    TIMEOUT_SECONDS without a change.
    """

    def __init__(self, name: str, timed: bool = True) -> None:
        self._name, self._timed = name, timed
        self._changed = threading.Condition(LOCK)
        self._changed_at = 0.0

    def notify(self, urgent: bool = True) -> None:
        """Records a change. Unless it is `urgent`, waiters only see it at their next poll."""
        self._changed_at = monotonic()
        if urgent:
            self._changed.notify_all()

    def wait(
        self, ready: Callable[[], object], remedy: str, check: Callable[[float], None] | None = None
    ) -> None:
        """Blocks until `ready()` is true. `remedy` is the advice in a deadlock or timeout error.

        `check` is called at each poll with the seconds since the last change, and may end the wait
        by raising.
        """
        if ready():
            return
        thread, began = threading.current_thread(), monotonic()
        stopped = thread.stopped if isinstance(thread, RunnerThread) else lambda: False
        try:
            _wait_is_over[thread] = lambda: bool(ready()) or stopped()
            while not ready():
                if stopped():
                    raise CancelledError(f"{self._name}: the coordinator has stopped this thread.")
                idle_seconds = monotonic() - max(began, self._changed_at)
                if check:
                    check(idle_seconds)
                if self._timed and in_main_thread() and idle_seconds > TIMEOUT_SECONDS:
                    raise ServiceError(
                        f"{self._name} has stood still for {TIMEOUT_SECONDS:g} seconds. {remedy}"
                    )
                woken = self._changed.wait(POLL_SECONDS)
                # Check `ready` last: it may be waiting for a thread to end, which can happen at any
                # time, since ending needs no lock.
                if not woken and _must_break_deadlock(thread) and not ready():
                    raise Error(
                        f"{self._name} would wait for ever: no thread is left that could end the "
                        f"wait. {remedy}"
                    )
        finally:
            _wait_is_over.pop(thread, None)

    @contextmanager
    def turn(self, waiters: deque[object], remedy: str) -> Iterator[None]:
        """A fair lock: callers that share `waiters` enter one at a time, in order of arrival."""
        ticket = object()
        try:
            with LOCK:
                waiters.append(ticket)
                self.wait(lambda: waiters[0] is ticket, remedy)
            yield
        finally:
            with LOCK:
                if ticket in waiters:  # Ctrl-C may have come before the append
                    waiters.remove(ticket)
                if waiters:
                    self.notify()


def _must_break_deadlock(thread: threading.Thread) -> bool:
    """Whether there is a deadlock, and `thread` is the one that should raise the error.

    That is the main thread or, once it has ended, any non-daemon thread, which blocks the exit.
    """
    main = threading.main_thread()
    if thread.daemon or (thread is not main and main.is_alive()):
        return False
    return others_are_stuck()


def others_are_stuck() -> bool:
    """Whether every other thread is waiting in a Monitor for a condition that is still false."""
    me, main = threading.current_thread(), threading.main_thread()
    with LOCK:
        others = set(threading.enumerate()) - ({me} if main.is_alive() else {me, main})
        return all(other in _wait_is_over and not _wait_is_over[other]() for other in others)
