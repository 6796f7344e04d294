"""The workloads in tf.data, tuned for two cores.

Several whole pipelines run side by side, each sequential and with its part of the shuffle buffer,
and whichever has a batch ready goes next. This gives up a reproducible order and exact epochs,
both of which Shardline keeps, so that the baseline is tf.data at its fastest.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import tensorflow as tf

from benchmarks.records import CATEGORY_KEYS, DENSE_KEYS
from benchmarks.workloads import Workload

VERSION = tf.__version__
LANES = 3
READ_BUFFER_BYTES = 2**20
PREFETCH_BATCHES = 8

_BYTES = tf.io.FixedLenFeature((), tf.string)
_FLOAT = tf.io.FixedLenFeature((), tf.float32)
_INTEGER = tf.io.FixedLenFeature((), tf.int64)
_PADDED_INTEGERS = tf.io.FixedLenSequenceFeature((), tf.int64, allow_missing=True)

Batch = dict[str, tf.Tensor]


def _mnist(payloads: tf.Tensor) -> Batch:
    batch: Batch = tf.io.parse_example(payloads, {"image_raw": _BYTES, "label": _INTEGER})
    pixels = tf.io.decode_raw(batch.pop("image_raw"), tf.uint8)
    batch["image"] = tf.cast(pixels, tf.float32) * (1 / 255) - 0.5
    return batch


def _tabular(payloads: tf.Tensor) -> Batch:
    floats = dict.fromkeys(DENSE_KEYS, _FLOAT)
    integers = dict.fromkeys((*CATEGORY_KEYS, "label"), _INTEGER)
    return dict(tf.io.parse_example(payloads, floats | integers))


def _tokens(payloads: tf.Tensor) -> Batch:
    return dict(tf.io.parse_example(payloads, {"tokens": _PADDED_INTEGERS, "label": _INTEGER}))


# Each takes a whole batch, so that tf.data's cost per call is paid once for all its records.
_DECODERS: dict[str, Callable[[tf.Tensor], Batch]] = {
    "mnist": _mnist,
    "tabular": _tabular,
    "tokens": _tokens,
    "tabular-gzip": _tabular,
}


def _lane(workload: Workload, paths: list[str]) -> tf.data.Dataset:
    queue = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)).repeat()
    return (
        tf.data.TFRecordDataset(queue, workload.data.compression, READ_BUFFER_BYTES)
        .shuffle(workload.shuffle // LANES)
        .batch(workload.batch_size)
        .map(_DECODERS[workload.name])
    )


def open_batches(workload: Workload, paths: list[str]) -> AbstractContextManager[tf.data.Dataset]:
    # The lanes already fill the cores: threads within an op and the autotuner would only compete.
    options = tf.data.Options()
    options.autotune.enabled = False
    options.threading.max_intra_op_parallelism = 1
    merged = tf.data.Dataset.range(LANES).interleave(
        lambda _: _lane(workload, paths),
        cycle_length=LANES,
        num_parallel_calls=LANES,
        deterministic=False,
    )
    return nullcontext(merged.prefetch(PREFETCH_BATCHES).with_options(options))
