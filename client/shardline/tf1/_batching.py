"""Batching: threads call functions for examples, and a queue gathers those into batches.

The four signatures are TensorFlow's.
"""

import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

from shardline_loader.checks import whole_number

from ._queues import FIFOQueue, PaddingFIFOQueue, Queue, RandomShuffleQueue
from ._runners import QueueRunner, add_queue_runner, functions, withdraw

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
    """A function that gives the next batch of what `tensors()` returns."""
    return batch_join(
        _repeated(tensors, num_threads),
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
    """As `batch`, with a thread for each function."""
    kind = PaddingFIFOQueue if dynamic_pad else FIFOQueue
    queue = kind(capacity, shapes=shapes, name=name or "batch_join")
    return _batches(queue, tensors_list, batch_size, enqueue_many, allow_smaller_final_batch)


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
    """As `batch`, through a RandomShuffleQueue."""
    return shuffle_batch_join(
        _repeated(tensors, num_threads),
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
    """As `shuffle_batch`, with a thread for each function."""
    queue = RandomShuffleQueue(
        capacity, min_after_dequeue, shapes=shapes, seed=seed, name=name or "shuffle_batch_join"
    )
    return _batches(queue, tensors_list, batch_size, enqueue_many, allow_smaller_final_batch)


def _repeated(tensors: Tensors, num_threads: int) -> list[Tensors]:
    if not callable(tensors):
        raise TypeError(
            f"tensors takes one function that returns an example, such as {_EXAMPLE}, where "
            f"TensorFlow took tensors. It was given {tensors!r:.80}."
        )
    return [tensors] * whole_number("num_threads", num_threads, 1)


def _batches(
    queue: Queue, tensors_list: Iterable[Tensors], batch_size: int, many: bool, smaller: bool
) -> Tensors:
    sources = functions("tensors_list", tensors_list, _EXAMPLE)
    enqueue = queue.enqueue_many if many else queue.enqueue
    dequeue = queue.dequeue_up_to if smaller else queue.dequeue_many
    next_batch = partial(dequeue, whole_number("batch_size", batch_size, 1))

    def feed(source: Tensors) -> None:
        enqueue(source())

    add_queue_runner(runner := QueueRunner(queue, [partial(feed, source) for source in sources]))
    # A notebook cell that runs twice would leave a runner behind, to take its successor's records.
    # So a runner is not started once its function is gone. That function is a partial, because a
    # closure's frame would live on in the notebook's last traceback.
    weakref.finalize(next_batch, withdraw, runner)
    return next_batch
