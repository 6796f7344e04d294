"""The workloads in Grain, on ArrayRecord copies of their shards, tuned for two cores.

Two threads each read blocks of neighbouring records in random order, and shuffle them in their part
of the shuffle buffer. Grain's usual form, a global shuffle of single records in worker processes,
mixes better but is slower.

Grain has no parser for `Example`, and protobuf's Python API is slow on small features. So each
batch goes through the tf.data pipeline's functions, compiled by `tf.function`.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from functools import cache, partial
from importlib import metadata
from itertools import chain
from typing import Any

import grain
import numpy as np
import tensorflow as tf
from array_record.python.array_record_module import ArrayRecordReader
from numpy.typing import NDArray

from benchmarks.pipelines.row_function import scale_pixels
from benchmarks.pipelines.with_tfdata import BATCH_DECODERS, PREFETCH_BATCHES, RECORD_DECODERS
from benchmarks.workloads import WORKERS, Workload

VERSION = metadata.version("grain")
# Grain's threads already fill the cores, so neither library needs threads within a call.
_READER_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"
tf.config.threading.set_intra_op_parallelism_threads(1)

Batch = dict[str, NDArray[Any]]
Decoder = Callable[[tf.Tensor], dict[str, tf.Tensor]]

_UNSCALED = {
    "image_raw": tf.io.FixedLenFeature((), tf.string),
    "label": tf.io.FixedLenFeature((), tf.int64),
}


@cache
def _reader(path: str) -> ArrayRecordReader:
    # Kept outside the source, because Grain copies that for each thread. Reads are thread-safe.
    return ArrayRecordReader(path, _READER_OPTIONS)


class _Blocks:
    """A Grain source whose elements are lists of `size` records, each from one read."""

    def __init__(self, paths: list[str], size: int) -> None:
        self._blocks = [
            (path, stop - size, stop)
            for path in paths
            for stop in range(size, _reader(path).num_records() + 1, size)
        ]

    def __len__(self) -> int:
        return len(self._blocks)

    def __getitem__(self, index: int) -> list[bytes]:
        path, start, stop = self._blocks[index]
        return _reader(path).read(start, stop)


class _ShuffleIntoBatches(grain.experimental.FlatMapTransform):
    """Shuffles the records of a window's blocks into as many batches as there are blocks."""

    def flat_map(self, blocks: Sequence[list[bytes]]) -> list[list[bytes]]:
        payloads = list(chain.from_iterable(blocks))
        batches = np.random.permutation(len(payloads)).reshape(len(blocks), -1)
        return [[payloads[index] for index in batch] for batch in batches.tolist()]


def _compiled(decoder: Decoder) -> Callable[[list[bytes]], Batch]:
    function = tf.function(decoder).get_concrete_function(tf.TensorSpec((None,), tf.string))
    return lambda payloads: {
        key: np.asarray(column) for key, column in function(tf.constant(payloads)).items()
    }


def _for_each(decoder: Decoder, payloads: tf.Tensor) -> dict[str, tf.Tensor]:
    row = tf.function(decoder).get_concrete_function(tf.TensorSpec((), tf.string))
    dtypes = {key: column.dtype for key, column in row.structured_outputs.items()}
    return tf.map_fn(decoder, payloads, fn_output_signature=dtypes)


def _scale_each(batch: Batch) -> Batch:
    pairs = zip(batch["image_raw"], batch["label"], strict=True)
    rows = [scale_pixels({"image_raw": pixels, "label": label}) for pixels, label in pairs]
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def _decoded(name: str, batches: grain.IterDataset) -> grain.IterDataset:
    if name == "mnist-python":
        parse = _compiled(lambda payloads: tf.io.parse_example(payloads, _UNSCALED))
        return batches.map(parse).map(_scale_each)
    if name in RECORD_DECODERS:
        return batches.map(_compiled(partial(_for_each, RECORD_DECODERS[name])))
    return batches.map(_compiled(BATCH_DECODERS[name]))


def open_batches(
    workload: Workload, paths: list[str]
) -> AbstractContextManager[grain.DatasetIterator]:
    blocks = grain.MapDataset.source(_Blocks(paths, workload.batch_size)).shuffle(0).repeat()
    in_this_thread = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    blocks_per_window = workload.shuffle // WORKERS // workload.batch_size
    windows = blocks.to_iter_dataset(in_this_thread).batch(blocks_per_window, batch_fn=list)
    batches = grain.experimental.FlatMapIterDataset(windows, _ShuffleIntoBatches())
    decoded = _decoded(workload.name, batches)
    return closing(
        iter(grain.experimental.multithread_prefetch(decoded, WORKERS, PREFETCH_BATCHES))
    )
