"""Where pipelines begin: file names and rows of arrays, epoch after epoch."""

import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from shardline_loader.checks import whole_number
from shardline_loader.data import Array, objects
from shardline_loader.plan import permutation
from shardline_workers.listing import expand
from shardline_workers.storage import Files, PathName, as_patterns

from ._elements import rows_in, tensor
from ._queues import FIFOQueue
from ._runners import QueueRunner, add_queue_runner
from ._store import generator


class Filenames(FIFOQueue):
    """`endless` has the names that it repeats for ever, if it does."""

    endless: frozenset[bytes] = frozenset()


def match_filenames_once(pattern: Files, name: str | None = None) -> list[str]:
    """The files that a Dataset would read: sorted, and each once. No match is an error."""
    return sorted(expand(dict.fromkeys(as_patterns(pattern))))


def string_input_producer(
    string_tensor: Iterable[PathName | bytes],
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
    cancel_op: Callable[[], object] | None = None,
) -> FIFOQueue:
    """A queue that gives each string, as bytes, once in each epoch."""
    if isinstance(string_tensor, str | bytes | os.PathLike):
        raise ValueError(
            f"string_input_producer takes a list, not {string_tensor!r}. "
            "Put that in one, or pass it through tf1.match_filenames_once."
        )
    if not (strings := list(map(os.fsencode, string_tensor))):
        raise ValueError("string_input_producer needs at least one string, but the list is empty")
    queue = Filenames(capacity, "string", (), name=name or "input_producer")
    if num_epochs is None:
        queue.endless = frozenset(strings)
    _produce(queue, objects(strings), num_epochs, shuffle, seed, cancel_op)
    return queue


def slice_input_producer(
    tensor_list: Iterable[Any],
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> Callable[[], list[Any]]:
    """A function that gives the next row of each array. It copies rows, and not the arrays."""
    if isinstance(tensor_list, np.ndarray):  # its rows would pass for the list's arrays
        raise TypeError(
            "slice_input_producer takes a list of arrays. Write a single one as [array]."
        )
    arrays = list(map(tensor, tensor_list))
    if not (count := rows_in(arrays, "slice_input_producer")):
        raise ValueError("slice_input_producer needs at least one row, but the arrays are empty")
    queue = FIFOQueue(capacity, "int64", (), name=name or "input_producer")
    _produce(queue, np.arange(count), num_epochs, shuffle, seed)

    def next_row() -> list[Any]:
        row = [queue.dequeue()]
        return [array[row][0] for array in arrays]

    return next_row


def _produce(
    queue: FIFOQueue,
    values: Array,
    num_epochs: int | None,
    shuffle: bool,
    seed: int | None,
    cancel_op: Callable[[], object] | None = None,
) -> None:
    limit = None if num_epochs is None else whole_number("num_epochs", num_epochs, 1)
    epochs, random = itertools.islice(itertools.count(), limit), generator(seed)

    def enqueue_epoch() -> None:
        next(epochs)  # its StopIteration ends the runner
        order = permutation(len(values), random.getrandbits(64)) if shuffle else slice(None)
        queue.enqueue_many([values[order]])

    add_queue_runner(QueueRunner(queue, [enqueue_epoch], cancel_op=cancel_op))
