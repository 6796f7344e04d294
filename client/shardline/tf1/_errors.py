"""The two errors by which queues tell that they are closed."""

from shardline_loader.errors import Error


class OutOfRangeError(Error):
    """The data has ended: a closed queue has too few elements."""


class CancelledError(Error):
    """A queue was closed before this enqueue or close, or the thread was told to stop."""
