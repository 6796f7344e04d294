"""The queues, with TensorFlow 1's arguments and methods."""

from typing import Any

from shardline_loader.checks import whole_number

from ._elements import Form
from ._store import ShuffledStore, Store


class Queue:
    """An element is one value, a list or tuple of components, or a dict of them."""

    def __init__(self, name: str, store: Store, form: Form) -> None:
        self.name = name
        self._store, self._form = store, form

    def enqueue(self, vals: Any, name: str | None = None) -> None:
        """Waits for room. Raises CancelledError if the queue is closed."""
        self._store.put([self._form.element(vals)])

    def enqueue_many(self, vals: Any, name: str | None = None) -> None:
        """Enqueues the components' rows, with no other thread's between them."""
        self._store.put(self._form.elements(vals))

    def dequeue(self, name: str | None = None) -> Any:
        """Waits for an element. Raises OutOfRangeError if the queue is closed and empty."""
        return self._form.value(self._store.take(1, 1)[0])

    def dequeue_many(self, n: int, name: str | None = None) -> Any:
        """A batch of `n`. A closed queue that has fewer keeps them, and raises OutOfRangeError."""
        return self._form.batch(self._store.take(whole_number("n", n), n))

    def dequeue_up_to(self, n: int, name: str | None = None) -> Any:
        """A batch of `n`, or of the fewer that a closed queue has left."""
        return self._form.batch(self._store.take(whole_number("n", n), min(n, 1)))

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> None:
        """Waits for blocked enqueues, or cancels them. What is in the queue can still be read."""
        if cancel_pending_enqueues:
            self._store.cancel()
        else:
            self._store.close()

    def is_closed(self, name: str | None = None) -> bool:
        return self._store.closed

    def size(self, name: str | None = None) -> int:
        return len(self._store)


class FIFOQueue(Queue):
    """Gives elements in the order that they came. A capacity of -1 sets no limit."""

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
        super().__init__(name, store, Form(store.name, dtypes, shapes, names))


class PaddingFIFOQueue(Queue):
    """Its batches are padded to their largest element."""

    def __init__(self, capacity: int, shapes: Any, name: str) -> None:
        store = Store(name, _limit(capacity))
        super().__init__(name, store, Form(store.name, None, shapes, None, padded=True))


class RandomShuffleQueue(Queue):
    """Gives elements at random, and keeps `min_after_dequeue` of them back until it is closed."""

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
        limit, floor = _limit(capacity), whole_number("min_after_dequeue", min_after_dequeue)
        if limit is not None and limit <= floor:
            raise ValueError(f"capacity={limit} must be more than min_after_dequeue={floor}")
        store = ShuffledStore(name, limit, floor, seed)
        super().__init__(name, store, Form(store.name, dtypes, shapes, names))


def _limit(capacity: int) -> int | None:
    return None if capacity == -1 else whole_number("capacity", capacity, 1)
