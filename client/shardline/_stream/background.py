"""One thread for the copies that the trainer makes during its training step.

It is not a ThreadPoolExecutor, since those refuse work once the main thread has ended, and a
training loop may run in a thread that outlives it.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

Result = TypeVar("Result")
_Call: TypeAlias = tuple[Future[Any], Callable[[], Any]]


class Background:
    """Runs functions in order. The thread starts on first use."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._closed = False

    def submit(self, function: Callable[[], Result]) -> Future[Result]:
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="shardline", daemon=True)
            self._thread.start()
        future: Future[Result] = Future()
        self._calls.put((future, function))
        return future

    def close(self) -> None:
        """Drop the calls that have not begun, and wait for the one that has."""
        self._closed = True
        self._calls.put(None)
        # The garbage collector may close a loader from within this very thread.
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()

    def _serve(self) -> None:
        while self._run(self._calls.get()):
            pass

    def _run(self, call: _Call | None) -> bool:
        """A function of its own, so that an idle thread keeps no batch alive."""
        if call is None or self._closed:
            return False
        future, function = call
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        return True
