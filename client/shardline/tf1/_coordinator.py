"""The Coordinator, which stops a group of threads together and re-raises their first error."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any

from ._errors import OutOfRangeError
from ._waiting import LOCK, POLL_SECONDS, Monitor, others_are_stuck


class Coordinator:
    """Stops a group of threads together, and passes their first error to `join`.

    Any thread may call `request_stop`. The others poll `should_stop` and return.

    Args:
        clean_stop_exception_types: Exceptions that mean a normal end, which `join` does not raise.
            By default, OutOfRangeError.

    Example:
        >>> coord = tf1.Coordinator()
        >>> with coord.stop_on_exception():
        ...     raise ValueError("bad record")
        >>> coord.should_stop()
        True
        >>> coord.join()
        Traceback (most recent call last):
        ValueError: bad record
    """

    def __init__(
        self, clean_stop_exception_types: Iterable[type[BaseException]] | None = None
    ) -> None:
        clean = clean_stop_exception_types
        self._clean = (OutOfRangeError,) if clean is None else tuple(clean)
        self._stop = threading.Event()
        self._error: BaseException | None = None
        self._joined = False
        self._threads: set[threading.Thread] = set()
        self._monitor = Monitor("coord.join()", timed=False)
        self._at_stop = ExitStack()

    @property
    def joined(self) -> bool:
        """Whether `join` has finished waiting for the threads."""
        return self._joined

    def should_stop(self) -> bool:
        """Returns whether a stop has been requested."""
        return self._stop.is_set()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        """Blocks until a stop is requested. Returns False if the timeout passes first.

        Args:
            timeout: The most seconds to wait, or None for no limit.
        """
        return self._stop.wait(timeout)

    def request_stop(self, ex: BaseException | tuple[Any, ...] | None = None) -> None:
        """Asks all threads to stop, and closes the queues of this coordinator's runners.

        Args:
            ex: The exception that caused the stop, or `sys.exc_info()`. If this is the first
                request, `join` raises it. If `join` has already finished, it is raised here, so
                that it isn't lost.
        """
        error = ex[1] if isinstance(ex, tuple) else ex
        if not isinstance(error, BaseException | None):
            raise TypeError(f"request_stop takes an exception or sys.exc_info(), not {ex!r}")
        if isinstance(error, self._clean):
            error = None
        with LOCK:
            if self._joined and error is not None:
                raise error
            if not self.should_stop():
                self._error = error
                self._stop.set()
                self._monitor.notify()
                self._at_stop.close()

    @contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        """A context manager that catches any exception and passes it to `request_stop`."""
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def clear_stop(self) -> None:
        """Forgets the stop request and its error, so that the coordinator can be used again."""
        with LOCK:
            self._joined, self._error = False, None
            self._stop.clear()

    def register_thread(self, thread: threading.Thread) -> None:
        """Adds a thread to those that `join` waits for.

        Args:
            thread: The thread. Queue runners register theirs automatically.
        """
        with LOCK:
            self._threads.add(thread)

    def raise_requested_exception(self) -> None:
        """Raises the error that was passed to `request_stop`, if there is one."""
        if self._error is not None:
            raise self._error

    def join(
        self,
        threads: Iterable[threading.Thread] | None = None,
        stop_grace_period_secs: float = 120,
        ignore_live_threads: bool = False,
    ) -> None:
        """Waits for the threads to end, then raises the error given to `request_stop`, if any.

        Args:
            threads: Threads to wait for, besides the registered ones.
            stop_grace_period_secs: How long to keep waiting after a stop has been requested.
            ignore_live_threads: If false, threads that outlive the grace period cause a
                RuntimeError.
        """
        with LOCK:
            awaited = self._threads.union(threads or ())
            self._monitor.wait(
                lambda: self.should_stop() or awaited.isdisjoint(threading.enumerate()),
                "Call coord.request_stop() first, or start the runners that the threads wait for.",
            )
        deadline = monotonic() + stop_grace_period_secs
        for thread in awaited:
            while thread.is_alive() and monotonic() < deadline and not others_are_stuck():
                thread.join(POLL_SECONDS)
        with LOCK:
            self._joined, self._threads = True, set()
        self.raise_requested_exception()
        live = sorted(thread.name for thread in awaited.intersection(threading.enumerate()))
        if live and not ignore_live_threads:
            raise RuntimeError(
                f"the threads {live} have not ended after the stop. Have them check "
                "coord.should_stop(), close the queues that they wait at with "
                "cancel_pending_enqueues=True, or raise stop_grace_period_secs."
            )

    def _on_stop(self, action: Callable[[BaseException | None], None]) -> None:
        """Registers `action` to be called at the stop, with the stop's error or None.

        Actions run under LOCK, so that no thread sees a pipeline that is only partly stopped.
        """
        with LOCK:
            self._at_stop.callback(lambda: action(self._error))
            if self.should_stop():
                self._at_stop.close()
