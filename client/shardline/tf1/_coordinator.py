"""Stopping a group of threads together, and handing their first error to whoever joins them."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any

from ._errors import OutOfRangeError
from ._waiting import LOCK, POLL_SECONDS, Monitor, others_are_stuck


class Coordinator:
    """Any thread may ask it for a stop, and `join` raises the error that the first one gave.

    `clean_stop_exception_types` count as no error. By default that is OutOfRangeError.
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
        return self._joined

    def should_stop(self) -> bool:
        return self._stop.is_set()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        return self._stop.wait(timeout)

    def request_stop(self, ex: BaseException | tuple[Any, ...] | None = None) -> None:
        """Closes the runners' queues. `join` raises `ex`, if this is the first request.

        `ex` may also be sys.exc_info(). After `join` nobody would see it, so it is raised here.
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
        """Passes whatever the block raises to `request_stop`."""
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def clear_stop(self) -> None:
        with LOCK:
            self._joined, self._error = False, None
            self._stop.clear()

    def register_thread(self, thread: threading.Thread) -> None:
        with LOCK:
            self._threads.add(thread)

    def raise_requested_exception(self) -> None:
        if self._error is not None:
            raise self._error

    def join(
        self,
        threads: Iterable[threading.Thread] | None = None,
        stop_grace_period_secs: float = 120,
        ignore_live_threads: bool = False,
    ) -> None:
        """Waits for these and the registered threads: after a stop, only for the grace period."""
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
        """Call `action` with the stop's error: under LOCK, so none sees a pipeline half stopped."""
        with LOCK:
            self._at_stop.callback(lambda: action(self._error))
            if self.should_stop():
                self._at_stop.close()
