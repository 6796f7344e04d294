"""The workloads in Shardline, from `shardline broker` and `shardline worker` over encrypted TCP."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import shardline as sl
from benchmarks.pipelines import with_shardline
from benchmarks.workloads import WORKERS, Workload
from shardline._service import launch
from shardline_loader.net import auth

VERSION = with_shardline.VERSION


@contextmanager
def open_batches(workload: Workload, paths: list[str]) -> Iterator[sl.Loader]:
    with ExitStack() as stack:
        key = auth.new_key_text()
        broker, address = launch.start_broker("127.0.0.1:0", key)
        stack.callback(broker.stop)
        stack.callback(launch.start_workers(address, key, WORKERS).stop)
        yield stack.enter_context(
            with_shardline.open_batches(workload, paths, address=address, auth_key=key)
        )
