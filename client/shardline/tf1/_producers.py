"""Input producers, which start a pipeline with file names or array rows, epoch after epoch."""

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

from ._elements import as_tensor, row_count
from ._queues import FIFOQueue
from ._runners import QueueRunner, add_queue_runner
from ._store import make_rng


class FilenameQueue(FIFOQueue):
    """The queue that `string_input_producer` returns.

    `endless` holds the names if they repeat for ever. A reader uses it to raise an error, instead
    of looping, when every file is empty.
    """

    endless: frozenset[bytes] = frozenset()


def match_filenames_once(pattern: Files, name: str | None = None) -> list[str]:
    """Returns the files that a Dataset would read, as sorted absolute paths without duplicates.

    Raises an error if nothing matches, or if a shard of a numbered set is missing.

    Args:
        pattern: A path, folder or glob pattern, or a list of them.
        name: Ignored. Accepted for compatibility with TensorFlow.

    Example:
        >>> with sl.Writer("train", shards=2) as writer:
        ...     for label in range(4):
        ...         writer.write({"label": label})
        >>> tf1.match_filenames_once("train-*")
        ['.../train-00000-of-00002', '.../train-00001-of-00002']
    """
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
    """Returns a queue that gives each string, as bytes, once per epoch.

    The queue is filled after `start_queue_runners` is called. Pass it to a reader's `read`.

    Args:
        string_tensor: A list of strings, usually file names.
        num_epochs: How many passes to make before the queue closes. None repeats for ever.
        shuffle: Whether each epoch has a new random order.
        seed: Makes the order the same in each run.
        capacity: The most strings that the queue holds.
        shared_name: Ignored. Accepted for compatibility with TensorFlow.
        name: The queue's name in error messages.
        cancel_op: A function to call when the coordinator stops.

    Example:
        >>> queue = tf1.string_input_producer(["a", "b"], num_epochs=2, shuffle=False)
        >>> coord = tf1.Coordinator()
        >>> threads = tf1.start_queue_runners(coord=coord)
        >>> queue.dequeue_many(4).tolist()
        [b'a', b'b', b'a', b'b']
        >>> coord.request_stop()
        >>> coord.join(threads)
    """
    if isinstance(string_tensor, str | bytes | os.PathLike):
        raise ValueError(
            f"string_input_producer takes a list, not {string_tensor!r}. "
            "Put that in one, or pass it through tf1.match_filenames_once."
        )
    if not (strings := list(map(os.fsencode, string_tensor))):
        raise ValueError("string_input_producer needs at least one string, but the list is empty")
    queue = FilenameQueue(capacity, "string", (), name=name or "input_producer")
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
    """Returns a function that gives a list with the next row of each array.

    Call `start_queue_runners` before taking a row. Only the rows are copied, not the arrays.

    Args:
        tensor_list: A list of arrays with the same number of rows.
        num_epochs: How many passes to make before the function raises OutOfRangeError. None repeats
            for ever.
        shuffle: Whether each epoch has a new random order.
        seed: Makes the order the same in each run.
        capacity: How many row numbers are queued ahead.
        shared_name: Ignored. Accepted for compatibility with TensorFlow.
        name: The queue's name in error messages.

    Example:
        >>> images, labels = np.zeros((3, 28, 28)), np.array([7, 8, 9])
        >>> next_row = tf1.slice_input_producer([images, labels], shuffle=False)
        >>> coord = tf1.Coordinator()
        >>> threads = tf1.start_queue_runners(coord=coord)
        >>> image, label = next_row()
        >>> image.shape, int(label)
        ((28, 28), 7)
        >>> coord.request_stop()
        >>> coord.join(threads)
    """
    if isinstance(tensor_list, np.ndarray):  # its rows would be mistaken for a list of arrays
        raise TypeError(
            "slice_input_producer takes a list of arrays. Write a single one as [array]."
        )
    arrays = list(map(as_tensor, tensor_list))
    if not (count := row_count(arrays, "slice_input_producer")):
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
    """Registers a runner that enqueues all of `values` once per epoch."""
    limit = None if num_epochs is None else whole_number("num_epochs", num_epochs, 1)
    epochs, random = itertools.islice(itertools.count(), limit), make_rng(seed)

    def enqueue_epoch() -> None:
        next(epochs)  # after the last epoch, StopIteration ends the runner
        order = permutation(len(values), random.getrandbits(64)) if shuffle else slice(None)
        queue.enqueue_many([values[order]])

    add_queue_runner(QueueRunner(queue, [enqueue_epoch], cancel_op=cancel_op))
