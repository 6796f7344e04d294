"""The threads that fill queues, and the runners that wait to be started."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import Any

from shardline_loader.errors import printable

from ._coordinator import Coordinator
from ._errors import CancelledError, OutOfRangeError
from ._queues import Queue
from ._waiting import LOCK, RunnerThread

_COLLECTION = "queue_runners"

_log = logging.getLogger("shardline")
_unstarted: defaultdict[str, dict["QueueRunner", None]] = defaultdict(dict)  # ordered sets


class _Unattended(Coordinator):
    """Stands in where the user gave none. Nobody joins it, so the queues raise its error."""


class QueueRunner:
    """Calls each of `enqueue_ops` over and over, in a thread of its own.

    OutOfRangeError or StopIteration ends that thread, and the last to end closes the queue.
    """

    def __init__(
        self,
        queue: Queue,
        enqueue_ops: Iterable[Callable[[], object]],
        close_op: Callable[[], object] | None = None,
        cancel_op: Callable[[], object] | None = None,
        queue_closed_exception_types: tuple[type[BaseException], ...] | None = None,
    ) -> None:
        if not isinstance(queue, Queue):
            raise TypeError(f"QueueRunner takes a tf1 queue, not {queue!r}")
        self.queue, self.name = queue, queue.name
        self.enqueue_ops = functions("enqueue_ops", enqueue_ops, "lambda: queue.enqueue(value)")
        self.exceptions_raised: list[BaseException] = []
        self._close_op, self._cancel_op = close_op or queue.close, cancel_op
        self._endings = (*(queue_closed_exception_types or [OutOfRangeError]), StopIteration)
        self._running = 0
        with LOCK:
            if queue._store.feeders is None:
                queue._store.feeders = []
            self._feeders = queue._store.feeders

    def create_threads(
        self,
        sess: None = None,
        coord: Coordinator | None = None,
        daemon: bool = False,
        start: bool = False,
    ) -> list[Thread]:
        """A thread for each op, or none while earlier ones run. They are always daemons."""
        coord = _coordinator(sess, coord)
        with LOCK:
            if self._running:
                return []
            self._running, self.exceptions_raised = len(self.enqueue_ops), []
            threads = [
                RunnerThread(partial(self._run, op, coord), f"{self.name}-{n}", coord.should_stop)
                for n, op in enumerate(self.enqueue_ops)
            ]
            self._feeders += threads
            coord._on_stop(partial(self._cancel, not isinstance(coord, _Unattended)))
        for thread in threads:
            coord.register_thread(thread)
            if start:
                thread.start()
        return list(threads)

    def _run(self, op: Callable[[], object], coord: Coordinator) -> None:
        try:
            with suppress(*self._endings):
                while not coord.should_stop():
                    op()
        except BaseException as error:
            self._report(error, coord)
        with LOCK:
            self._running -= 1
            last = not self._running
        if last and not coord.should_stop():
            with coord.stop_on_exception(), suppress(CancelledError):
                self._close_op()

    def _report(self, error: BaseException, coord: Coordinator) -> None:
        if coord.should_stop():  # only the first error counts
            return
        if isinstance(coord, _Unattended):
            self.exceptions_raised.append(error)
            if isinstance(error, CancelledError):  # closed by hand, so its readers do end
                return
            _log.error("a thread of %s failed: %s", self.queue._store.name, printable(repr(error)))
        coord.request_stop(error)

    def _cancel(self, joinable: bool, error: BaseException | None) -> None:
        self.queue._store.cancel(error, joinable)
        if self._cancel_op:
            with suppress(CancelledError):
                self._cancel_op()


def add_queue_runner(qr: QueueRunner, collection: str = _COLLECTION) -> None:
    """The next `start_queue_runners` starts it."""
    if not isinstance(qr, QueueRunner):
        raise TypeError(f"add_queue_runner takes a QueueRunner, not {qr!r}")
    _unstarted[collection][qr] = None


def withdraw(qr: QueueRunner) -> None:
    """Undo `add_queue_runner`, unless the runner has started."""
    _unstarted[_COLLECTION].pop(qr, None)


def start_queue_runners(
    sess: None = None,
    coord: Coordinator | None = None,
    daemon: bool = True,
    start: bool = True,
    collection: str = _COLLECTION,
) -> list[Thread]:
    """Starts the runners that were added since the last call, and returns their threads."""
    coord = _coordinator(sess, coord)
    runners = list(_unstarted.pop(collection, ()))
    if start and not runners:
        _log.warning(
            "start_queue_runners has no runner to start. A pipeline runs once: build it again to "
            "run it again. A runner of your own needs tf1.add_queue_runner first."
        )
    threads = [thread for qr in runners for thread in qr.create_threads(coord=coord)]
    if start:
        for thread in threads:
            thread.start()
    return threads


def functions(argument: str, given: Any, example: str) -> list[Callable[[], Any]]:
    """Checks an argument that takes functions, where TensorFlow took ops or tensors."""
    listed = list(given) if isinstance(given, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise TypeError(
            f"{argument} takes a list of functions, such as [{example}], where TensorFlow took "
            f"tensors or ops. It was given {given!r:.80}."
        )
    if not listed:
        raise ValueError(f"{argument} is empty. Give at least one function, such as {example}.")
    return listed


def _coordinator(sess: object, coord: Coordinator | None) -> Coordinator:
    if sess is not None:
        raise TypeError("there is no session: leave sess out, and give the coordinator as coord=.")
    return _Unattended() if coord is None else coord
