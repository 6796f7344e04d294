"""`batch`, `shuffle_batch` and their `_join` forms, with TensorFlow's signatures.

Each creates a queue, registers a QueueRunner that fills it by calling the user's functions, and
returns a function that dequeues one batch.
"""

import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

from shardline_loader.checks import whole_number

from ._queues import FIFOQueue, PaddingFIFOQueue, Queue, RandomShuffleQueue
from ._runners import QueueRunner, add_queue_runner, check_functions, remove_queue_runner

Tensors: TypeAlias = Callable[[], Any]  # each call gives the next example, or the next batch

_EXAMPLE = "lambda: reader.read(queue)"


def batch(
    tensors: Tensors,
    batch_size: int,
    num_threads: int = 1,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Tensors:
    """Returns a function that gives the next batch of examples from `tensors`.

    Call `start_queue_runners` before taking a batch. The returned function raises OutOfRangeError
    when the data has ended.

    Args:
        tensors: A function that returns one example: a value, or a list, tuple or dict of values.
            It ends the data by raising OutOfRangeError or StopIteration.
        batch_size: Examples per batch.
        num_threads: How many threads call `tensors`. With several, the order depends on timing.
        capacity: The most examples that the queue holds.
        enqueue_many: If true, each call returns several examples along the first axis.
        shapes: The shape that each component of an example must have. By default, shapes only have
            to agree within a batch.
        dynamic_pad: If true, components of different shapes are padded with zeros or empty strings
            to the largest in the batch.
        allow_smaller_final_batch: If true, the examples left at the end form a smaller batch.
            Otherwise they are dropped.
        shared_name: Ignored. Accepted for compatibility with TensorFlow.
        name: The queue's name in error messages.

    Example:
        >>> numbers = iter(range(5))
        >>> next_batch = tf1.batch(lambda: next(numbers), 3, allow_smaller_final_batch=True)
        >>> coord = tf1.Coordinator()
        >>> threads = tf1.start_queue_runners(coord=coord)
        >>> next_batch().tolist(), next_batch().tolist()
        ([0, 1, 2], [3, 4])
        >>> coord.request_stop()
        >>> coord.join(threads)
    """
    return batch_join(
        _one_per_thread(tensors, num_threads),
        batch_size,
        capacity,
        enqueue_many,
        shapes,
        dynamic_pad,
        allow_smaller_final_batch,
        name=name or "batch",
    )


def batch_join(
    tensors_list: Iterable[Tensors],
    batch_size: int,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Tensors:
    """Like `batch`, but takes examples from several functions, each in its own thread.

    Args:
        tensors_list: Functions that each return one example, as `tensors` does in `batch`. The data
            ends when all of them have ended.
        batch_size: Examples per batch.
        capacity: The most examples that the queue holds.
        enqueue_many: If true, each call returns several examples along the first axis.
        shapes: The shape that each component of an example must have. By default, shapes only have
            to agree within a batch.
        dynamic_pad: If true, components of different shapes are padded with zeros or empty strings
            to the largest in the batch.
        allow_smaller_final_batch: If true, the examples left at the end form a smaller batch.
            Otherwise they are dropped.
        shared_name: Ignored. Accepted for compatibility with TensorFlow.
        name: The queue's name in error messages.

    Example:
        >>> evens, odds = iter([0, 2]), iter([1, 3])
        >>> next_batch = tf1.batch_join([lambda: next(evens), lambda: next(odds)], 4)
        >>> coord = tf1.Coordinator()
        >>> threads = tf1.start_queue_runners(coord=coord)
        >>> sorted(next_batch().tolist())
        [0, 1, 2, 3]
        >>> coord.request_stop()
        >>> coord.join(threads)
    """
    kind = PaddingFIFOQueue if dynamic_pad else FIFOQueue
    queue = kind(capacity, shapes=shapes, name=name or "batch_join")
    return _batch_function(queue, tensors_list, batch_size, enqueue_many, allow_smaller_final_batch)


def shuffle_batch(
    tensors: Tensors,
    batch_size: int,
    capacity: int,
    min_after_dequeue: int,
    num_threads: int = 1,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Tensors:
    """Like `batch`, but shuffles the examples in a RandomShuffleQueue.

    Args:
        tensors: A function that returns one example: a value, or a list, tuple or dict of values.
            It ends the data by raising OutOfRangeError or StopIteration.
        batch_size: Examples per batch.
        capacity: The most examples that the queue holds.
        min_after_dequeue: How many examples stay in the queue until the data ends. More give a
            better shuffle. Must be less than `capacity`.
        num_threads: How many threads call `tensors`.
        seed: Makes the order the same in each run, if one thread fills the queue. With a seed,
            `min_after_dequeue=0` does not shuffle.
        enqueue_many: If true, each call returns several examples along the first axis.
        shapes: The shape that each component of an example must have. By default, shapes only have
            to agree within a batch.
        allow_smaller_final_batch: If true, the examples left at the end form a smaller batch.
            Otherwise they are dropped.
        shared_name: Ignored. Accepted for compatibility with TensorFlow.
        name: The queue's name in error messages.

    Example:
        >>> numbers = iter(range(6))
        >>> next_batch = tf1.shuffle_batch(lambda: next(numbers), 6, 10, min_after_dequeue=4)
        >>> coord = tf1.Coordinator()
        >>> threads = tf1.start_queue_runners(coord=coord)
        >>> sorted(next_batch().tolist())
        [0, 1, 2, 3, 4, 5]
        >>> coord.request_stop()
        >>> coord.join(threads)
    """
    return shuffle_batch_join(
        _one_per_thread(tensors, num_threads),
        batch_size,
        capacity,
        min_after_dequeue,
        seed,
        enqueue_many,
        shapes,
        allow_smaller_final_batch,
        name=name or "shuffle_batch",
    )


def shuffle_batch_join(
    tensors_list: Iterable[Tensors],
    batch_size: int,
    capacity: int,
    min_after_dequeue: int,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Tensors:
    """Like `shuffle_batch`, but takes examples from several functions, each in its own thread.

    Args:
        tensors_list: Functions that each return one example, as `tensors` does in `batch`. The data
            ends when all of them have ended.
        batch_size: Examples per batch.
        capacity: The most examples that the queue holds.
        min_after_dequeue: How many examples stay in the queue until the data ends. More give a
            better shuffle. Must be less than `capacity`.
        seed: Makes the order the same in each run, if one thread fills the queue. With a seed,
            `min_after_dequeue=0` does not shuffle.
        enqueue_many: If true, each call returns several examples along the first axis.
        shapes: The shape that each component of an example must have. By default, shapes only have
            to agree within a batch.
        allow_smaller_final_batch: If true, the examples left at the end form a smaller batch.
            Otherwise they are dropped.
        shared_name: Ignored. Accepted for compatibility with TensorFlow.
        name: The queue's name in error messages.

    Example:
        >>> evens, odds = iter([0, 2]), iter([1, 3])
        >>> sources = [lambda: next(evens), lambda: next(odds)]
        >>> next_batch = tf1.shuffle_batch_join(sources, 4, capacity=10, min_after_dequeue=2)
        >>> coord = tf1.Coordinator()
        >>> threads = tf1.start_queue_runners(coord=coord)
        >>> sorted(next_batch().tolist())
        [0, 1, 2, 3]
        >>> coord.request_stop()
        >>> coord.join(threads)
    """
    queue = RandomShuffleQueue(
        capacity, min_after_dequeue, shapes=shapes, seed=seed, name=name or "shuffle_batch_join"
    )
    return _batch_function(queue, tensors_list, batch_size, enqueue_many, allow_smaller_final_batch)


def _one_per_thread(tensors: Tensors, num_threads: int) -> list[Tensors]:
    if not callable(tensors):
        raise TypeError(
            f"tensors takes one function that returns an example, such as {_EXAMPLE}, where "
            f"TensorFlow took tensors. It was given {tensors!r:.80}."
        )
    return [tensors] * whole_number("num_threads", num_threads, 1)


def _batch_function(
    queue: Queue, tensors_list: Iterable[Tensors], batch_size: int, many: bool, smaller: bool
) -> Tensors:
    """Registers a runner that fills `queue`, and returns the function that dequeues a batch."""
    sources = check_functions("tensors_list", tensors_list, _EXAMPLE)
    enqueue = queue.enqueue_many if many else queue.enqueue
    dequeue = queue.dequeue_up_to if smaller else queue.dequeue_many
    next_batch = partial(dequeue, whole_number("batch_size", batch_size, 1))

    def feed(source: Tensors) -> None:
        enqueue(source())

    add_queue_runner(runner := QueueRunner(queue, [partial(feed, source) for source in sources]))
    # Running a notebook cell twice would leave the first runner registered, and it would steal
    # records from the second. So the runner is unregistered when `next_batch` is garbage collected.
    # `next_batch` is a partial, because the notebook's last traceback would keep a closure alive.
    weakref.finalize(next_batch, remove_queue_runner, runner)
    return next_batch
