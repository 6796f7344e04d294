"""TensorFlow 1's input queues, readers and batching, with no graph or session.

Use this package to port a queue-runner program with few changes. Each call acts at once and returns
NumPy values. Where TensorFlow took tensors or ops, pass a function. Everything runs in Python
threads, one record at a time, so `shardline.Loader` is much faster. See docs/migrating.md.

The files, in the order that data flows:

- `_producers`: queues of file names or array rows, epoch after epoch.
- `_readers`: records from the files in such a queue.
- `_parsing`, `_fast_parse`: one record's features.
- `_batching`: batches from a function that returns examples.

They are built on:

- `_queues`: the public queue classes. `_elements` checks and converts their values, and `_store`
  holds them.
- `_runners`, `_coordinator`: the threads that fill queues, and how they stop together.
- `_waiting`: blocking with deadlock detection. `_errors`: the two exceptions.
"""

from shardline_workers.pipeline import publish as _publish

from ._batching import batch, batch_join, shuffle_batch, shuffle_batch_join
from ._coordinator import Coordinator
from ._errors import CancelledError, OutOfRangeError
from ._parsing import decode_raw, parse_single_example
from ._producers import match_filenames_once, slice_input_producer, string_input_producer
from ._queues import FIFOQueue, RandomShuffleQueue
from ._readers import FixedLengthRecordReader, TFRecordReader, WholeFileReader
from ._runners import QueueRunner, add_queue_runner, start_queue_runners

__all__ = [
    "CancelledError",
    "Coordinator",
    "FIFOQueue",
    "FixedLengthRecordReader",
    "OutOfRangeError",
    "QueueRunner",
    "RandomShuffleQueue",
    "TFRecordReader",
    "WholeFileReader",
    "add_queue_runner",
    "batch",
    "batch_join",
    "decode_raw",
    "match_filenames_once",
    "parse_single_example",
    "shuffle_batch",
    "shuffle_batch_join",
    "slice_input_producer",
    "start_queue_runners",
    "string_input_producer",
]

_publish(__name__)
