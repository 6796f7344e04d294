"""The exceptions that closed queues raise, named as in TensorFlow."""

from shardline_loader.errors import Error


class OutOfRangeError(Error):
    """Raised at the end of the data: the queue is closed and has too few elements left.

    Example:
        >>> queue = tf1.FIFOQueue(10)
        >>> queue.close()
        >>> try:
        ...     queue.dequeue()
        ... except tf1.OutOfRangeError:
        ...     print("done")
        done
    """


class CancelledError(Error):
    """Raised by `enqueue` or `close` on a closed queue, and in a waiting runner thread at a stop.

    Example:
        >>> queue = tf1.FIFOQueue(10)
        >>> queue.close()
        >>> try:
        ...     queue.enqueue(1)
        ... except tf1.CancelledError as error:
        ...     print(error)
        queue 'fifo_queue' is closed, so it takes no more elements.
    """
