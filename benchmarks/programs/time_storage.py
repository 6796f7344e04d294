"""One timed run of a workload on paths or URLs, with how much of the machine stood idle."""

import time
from collections.abc import Iterator
from typing import Any

import psutil

import shardline as sl
from benchmarks.pipelines.with_shardline import open_batches
from benchmarks.programs import serve
from benchmarks.workloads import WORKLOADS


def main(
    name: str, paths: list[str], options: dict[str, Any], warm_up_s: float, seconds: float
) -> dict[str, Any]:
    workload, started = WORKLOADS[name], time.perf_counter()
    with open_batches(workload, paths, options=sl.Options(**options)) as loader:
        batches = iter(loader)
        next(batches)
        first_batch_s = time.perf_counter() - started
        _batches_per_s(batches, warm_up_s)
        psutil.cpu_percent()
        rate = workload.batch_size * _batches_per_s(batches, seconds)
        idle = 1 - psutil.cpu_percent() / 100
    return {"records_per_s": rate, "first_batch_s": first_batch_s, "idle": idle}


def _batches_per_s(batches: Iterator[object], seconds: float) -> float:
    count, started = 0, time.perf_counter()
    while (elapsed_s := time.perf_counter() - started) < seconds:
        next(batches)
        count += 1
    return count / elapsed_s


if __name__ == "__main__":
    serve(main)
