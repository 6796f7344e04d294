"""Assembles the next batches in a background thread during the training step.

If no batch is ready or in progress, the training loop's own thread assembles one. So a loop with
very short steps doesn't pay for switching between threads.
"""

import threading
from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


class ReadAhead(Generic[Item]):
    """All methods are for the trainer's thread."""

    def __init__(self, items: Iterator[Item], depth: int) -> None:
        self._items, self._depth = items, depth
        self._ready: deque[Item | BaseException] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._busy = self._wanted = self._finished = False

    def take(self) -> Item:
        if self._wanted and not self._ready:
            self.pause()
        if not self._ready:
            return next(self._items)
        item = self._ready.popleft()
        if isinstance(item, BaseException):
            raise item
        return item

    def work_ahead(self) -> None:
        if self._thread is None and self._depth:
            self._thread = threading.Thread(target=self._run, name="shardline", daemon=True)
            self._thread.start()
        with self._changed:
            self._wanted = True
            self._changed.notify_all()

    def pause(self) -> None:
        """The thread then leaves the items alone until it is next told to work ahead."""
        with self._changed:
            self._wanted = False
            self._changed.wait_for(lambda: not self._busy)

    @property
    def in_own_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def close(self) -> None:
        """Waits for the batch under way, so the caller should make its waits end first."""
        with self._changed:
            self._finished = True
            self._changed.notify_all()
        if self._thread is not None:
            self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._finished or (self._wanted and len(self._ready) < self._depth)
                )
                if self._finished:
                    return
                self._busy = True
            item: Item | BaseException
            try:
                item = next(self._items)
            except BaseException as error:
                item = error
            with self._changed:
                self._ready.append(item)
                self._busy = False
                self._finished |= isinstance(item, BaseException)
                self._changed.notify_all()
