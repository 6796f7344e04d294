"""The tuned tf.data pipelines behind a tf.data service, in its best case.

The dispatcher and the worker share the trainer's process, and batches are not compressed.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from benchmarks.pipelines.with_tfdata import PREFETCH_BATCHES, tuned
from benchmarks.workloads import Workload

VERSION = tf.__version__


@contextmanager
def open_batches(workload: Workload, paths: list[str]) -> Iterator[tf.data.Dataset]:
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    _, _, address = dispatcher.target.partition("://")
    # A server runs for as long as it is referred to.
    _worker = service.WorkerServer(service.WorkerConfig(dispatcher_address=address))
    distribute = service.distribute("parallel_epochs", dispatcher.target, compression=None)
    yield tuned(workload, paths).apply(distribute).prefetch(PREFETCH_BATCHES)
