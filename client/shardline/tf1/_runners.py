"""Queue runners, whose threads fill queues, and the registry of runners not yet started."""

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


class _ImplicitCoordinator(Coordinator):
    """Used when the user gives no coordinator. Nobody joins it, so the queues raise its error."""


class QueueRunner:
    """Fills a queue by calling each of `enqueue_ops` repeatedly, in a thread of its own.

    A thread ends when its function raises OutOfRangeError or StopIteration, and the last thread to
    end closes the queue. Any other exception stops the coordinator. Without a coordinator, the
    exception is added to the list `exceptions_raised`.

    Args:
        queue: The queue to fill. The runner takes its `name`.
        enqueue_ops: Functions without arguments that enqueue to it.
        close_op: A function to call after the last thread ends, in place of `queue.close`.
        cancel_op: A function to call when the coordinator stops, after the queue is closed.
        queue_closed_exception_types: Exceptions that mean the end of the data, in place of
            OutOfRangeError.

    Example:
        >>> queue, numbers = tf1.FIFOQueue(10), iter(range(3))
        >>> runner = tf1.QueueRunner(queue, [lambda: queue.enqueue(next(numbers))])
        >>> coord = tf1.Coordinator()
        >>> threads = runner.create_threads(coord=coord, start=True)
        >>> queue.dequeue_up_to(10).tolist()
        [0, 1, 2]
        >>> coord.join(threads)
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
        self.enqueue_ops = check_functions(
            "enqueue_ops", enqueue_ops, "lambda: queue.enqueue(value)"
        )
        self.exceptions_raised: list[BaseException] = []
        self._close_op, self._cancel_op = close_op or queue.close, cancel_op
        self._end_of_data_errors = (
            *(queue_closed_exception_types or [OutOfRangeError]),
            StopIteration,
        )
        self._running = 0
        with LOCK:
            if queue._store.runner_threads is None:
                queue._store.runner_threads = []
            self._queue_threads = queue._store.runner_threads

    def create_threads(
        self,
        sess: None = None,
        coord: Coordinator | None = None,
        daemon: bool = False,
        start: bool = False,
    ) -> list[Thread]:
        """Returns a new thread for each enqueue op, or an empty list if earlier ones still run.

        Args:
            sess: Must be None, since there is no session.
            coord: The Coordinator that stops the threads and receives their errors.
            daemon: Ignored. The threads are always daemons.
            start: Whether to start the threads.
        """
        coord = _coordinator(sess, coord)
        with LOCK:
            if self._running:
                return []
            self._running, self.exceptions_raised = len(self.enqueue_ops), []
            threads = [
                RunnerThread(partial(self._run, op, coord), f"{self.name}-{n}", coord.should_stop)
                for n, op in enumerate(self.enqueue_ops)
            ]
            self._queue_threads += threads
            coord._on_stop(partial(self._cancel, not isinstance(coord, _ImplicitCoordinator)))
        for thread in threads:
            coord.register_thread(thread)
            if start:
                thread.start()
        return list(threads)

    def _run(self, op: Callable[[], object], coord: Coordinator) -> None:
        try:
            with suppress(*self._end_of_data_errors):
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
        if isinstance(coord, _ImplicitCoordinator):
            self.exceptions_raised.append(error)
            if isinstance(error, CancelledError):  # the user closed the queue, so readers end
                return
            _log.error("a thread of %s failed: %s", self.queue._store.name, printable(repr(error)))
        coord.request_stop(error)

    def _cancel(self, joinable: bool, error: BaseException | None) -> None:
        self.queue._store.cancel(error, joinable)
        if self._cancel_op:
            with suppress(CancelledError):
                self._cancel_op()


def add_queue_runner(qr: QueueRunner, collection: str = _COLLECTION) -> None:
    """Registers a runner, so that the next call of `start_queue_runners` starts it.

    The input producers and batching functions register their own runners.

    Args:
        qr: The QueueRunner.
        collection: The name of the group to add it to.

    Example:
        >>> queue = tf1.FIFOQueue(10)
        >>> tf1.add_queue_runner(tf1.QueueRunner(queue, [lambda: queue.enqueue(1)]))
        >>> coord = tf1.Coordinator()
        >>> threads = tf1.start_queue_runners(coord=coord)
        >>> queue.dequeue_many(3).tolist()
        [1, 1, 1]
        >>> coord.request_stop()
        >>> coord.join(threads)
    """
    if not isinstance(qr, QueueRunner):
        raise TypeError(f"add_queue_runner takes a QueueRunner, not {qr!r}")
    _unstarted[collection][qr] = None


def remove_queue_runner(qr: QueueRunner) -> None:
    """Undoes `add_queue_runner`, unless the runner has started."""
    _unstarted[_COLLECTION].pop(qr, None)


def start_queue_runners(
    sess: None = None,
    coord: Coordinator | None = None,
    daemon: bool = True,
    start: bool = True,
    collection: str = _COLLECTION,
) -> list[Thread]:
    """Starts the runners that were registered since the last call, and returns their threads.

    Call it after building the pipeline and before reading from it. A pipeline runs once: build it
    again to run it again.

    Args:
        sess: Must be None, since there is no session.
        coord: The Coordinator that stops the threads and receives their errors. Without one, an
            error stops all these runners, and their queues raise it once they are empty.
        daemon: Ignored. The threads are always daemons.
        start: If false, the threads are created but not started.
        collection: The group of runners to start, as given to `add_queue_runner`.

    Example:
        >>> queue = tf1.string_input_producer(["a"])
        >>> coord = tf1.Coordinator()
        >>> threads = tf1.start_queue_runners(coord=coord)
        >>> queue.dequeue()
        b'a'
        >>> coord.request_stop()
        >>> coord.join(threads)
    """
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


def check_functions(argument: str, given: Any, example: str) -> list[Callable[[], Any]]:
    """Returns `given` as a non-empty list of functions, or raises an error that shows `example`."""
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
    return _ImplicitCoordinator() if coord is None else coord
