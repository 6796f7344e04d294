"""TensorFlow 1's queues, readers and batching, with no graph or session: see docs/migrating.md."""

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
