"""The queue classes, with TensorFlow 1's arguments and methods.

A queue combines an `ElementSpec`, which checks and converts values, with a `Store`, which holds
them and does the blocking.
"""

from typing import Any

from shardline_loader.checks import whole_number

from ._elements import ElementSpec
from ._store import ShuffledStore, Store


class Queue:
    """The methods that all queues share. They are thread-safe.

    An element is a single value, a list or tuple of components, or a dict of components.
    """

    def __init__(self, name: str, store: Store, spec: ElementSpec) -> None:
        self.name = name
        self._store, self._spec = store, spec

    def enqueue(self, vals: Any, name: str | None = None) -> None:
        """Adds one element, waiting for room. Raises CancelledError if the queue is closed.

        Args:
            vals: A single value, or a list, tuple or dict with one value per component. Arrays are
                copied.
            name: Ignored. Accepted for compatibility with TensorFlow.
        """
        self._store.put([self._spec.element(vals)])

    def enqueue_many(self, vals: Any, name: str | None = None) -> None:
        """Adds one element per row of `vals`, with no other thread's elements between them.

        Args:
            vals: As for `enqueue`, but each component has an extra first axis of the same length.
                Write a single component as `[values]`.
            name: Ignored. Accepted for compatibility with TensorFlow.
        """
        self._store.put(self._spec.elements(vals))

    def dequeue(self, name: str | None = None) -> Any:
        """Removes and returns one element, waiting until there is one.

        Raises OutOfRangeError if the queue is closed and empty.

        Args:
            name: Ignored. Accepted for compatibility with TensorFlow.
        """
        return self._spec.value(self._store.take(1, 1)[0])

    def dequeue_many(self, n: int, name: str | None = None) -> Any:
        """Removes `n` elements, waiting for them, and returns them stacked as a batch.

        A closed queue with fewer elements keeps them, and raises OutOfRangeError.

        Args:
            n: The batch size.
            name: Ignored. Accepted for compatibility with TensorFlow.
        """
        return self._spec.batch(self._store.take(whole_number("n", n), n))

    def dequeue_up_to(self, n: int, name: str | None = None) -> Any:
        """Like `dequeue_many`, but returns a smaller batch if a closed queue has fewer left.

        Args:
            n: The largest batch size.
            name: Ignored. Accepted for compatibility with TensorFlow.
        """
        return self._spec.batch(self._store.take(whole_number("n", n), min(n, 1)))

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> None:
        """Closes the queue to new elements. The elements in it can still be dequeued.

        Args:
            cancel_pending_enqueues: If true, blocked enqueues raise CancelledError. Otherwise this
                call waits for them to finish.
            name: Ignored. Accepted for compatibility with TensorFlow.
        """
        if cancel_pending_enqueues:
            self._store.cancel()
        else:
            self._store.close()

    def is_closed(self, name: str | None = None) -> bool:
        """Returns whether the queue is closed.

        Args:
            name: Ignored. Accepted for compatibility with TensorFlow.
        """
        return self._store.closed

    def size(self, name: str | None = None) -> int:
        """Returns the number of elements in the queue.

        Args:
            name: Ignored. Accepted for compatibility with TensorFlow.
        """
        return len(self._store)


class FIFOQueue(Queue):
    """A blocking queue that gives elements in first-in, first-out order.

    An element is a single value, a list or tuple of components, or a dict of components.

    Args:
        capacity: The most elements that the queue holds, or -1 for no limit.
        dtypes: The dtype of each component, such as "float32" or "string". By default, the dtypes
            of the first element.
        shapes: The shape of each component. By default, shapes only have to agree within a batch.
        names: The name of each component, if elements are dicts.
        shared_name: Ignored. Accepted for compatibility with TensorFlow.
        name: The queue's name in error messages.

    Example:
        >>> queue = tf1.FIFOQueue(10, ["int64", "string"])
        >>> queue.enqueue([1, "cat"])
        >>> queue.enqueue([2, "dog"])
        >>> labels, words = queue.dequeue_many(2)
        >>> labels.tolist(), words.tolist()
        ([1, 2], [b'cat', b'dog'])
    """

    def __init__(
        self,
        capacity: int,
        dtypes: Any = None,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "fifo_queue",
    ) -> None:
        store = Store(name, _limit(capacity))
        super().__init__(name, store, ElementSpec(store.name, dtypes, shapes, names))


class PaddingFIFOQueue(Queue):
    """A FIFO queue that pads each batch to its largest element, for `dynamic_pad=True`."""

    def __init__(self, capacity: int, shapes: Any, name: str) -> None:
        store = Store(name, _limit(capacity))
        super().__init__(name, store, ElementSpec(store.name, None, shapes, None, padded=True))


class RandomShuffleQueue(Queue):
    """A blocking queue that gives elements in random order.

    An element is a single value, a list or tuple of components, or a dict of components.

    Args:
        capacity: The most elements that the queue holds, or -1 for no limit.
        min_after_dequeue: How many elements stay in the queue until it is closed. More give a
            better shuffle. Must be less than `capacity`.
        dtypes: The dtype of each component, such as "float32" or "string". By default, the dtypes
            of the first element.
        shapes: The shape of each component. By default, shapes only have to agree within a batch.
        names: The name of each component, if elements are dicts.
        seed: Makes the order the same in each run, if one thread fills the queue. To that end, a
            seeded queue with a QueueRunner draws only from its oldest `min_after_dequeue + 1`
            elements.
        shared_name: Ignored. Accepted for compatibility with TensorFlow.
        name: The queue's name in error messages.

    Example:
        >>> queue = tf1.RandomShuffleQueue(10, min_after_dequeue=2, seed=0)
        >>> queue.enqueue_many([np.arange(5)])
        >>> queue.close()
        >>> sorted(queue.dequeue_many(5).tolist())
        [0, 1, 2, 3, 4]
    """

    def __init__(
        self,
        capacity: int,
        min_after_dequeue: int,
        dtypes: Any = None,
        shapes: Any = None,
        names: Any = None,
        seed: int | None = None,
        shared_name: str | None = None,
        name: str = "random_shuffle_queue",
    ) -> None:
        limit, reserved = _limit(capacity), whole_number("min_after_dequeue", min_after_dequeue)
        if limit is not None and limit <= reserved:
            raise ValueError(f"capacity={limit} must be more than min_after_dequeue={reserved}")
        store = ShuffledStore(name, limit, reserved, seed)
        super().__init__(name, store, ElementSpec(store.name, dtypes, shapes, names))


def _limit(capacity: int) -> int | None:
    return None if capacity == -1 else whole_number("capacity", capacity, 1)
