"""One timed run: a trainer that takes batches as fast as they come and does nothing with them."""

import importlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks import process_tree
from benchmarks.figures import Figures
from benchmarks.programs import serve
from benchmarks.workloads import WORKLOADS, Workload

Batch = Mapping[str, Any]


def main(pipeline: str, name: str, folder: str, warm_up_s: float, seconds: float) -> dict[str, Any]:
    module = importlib.import_module(f"benchmarks.pipelines.{pipeline}")
    workload = WORKLOADS[name]
    paths = [str(path) for path in workload.data.paths(Path(folder))]
    if hasattr(module, "prepare"):
        module.prepare(workload, paths)

    # Building is timed too, because some loaders start their work there and others at `iter`.
    started = time.perf_counter()
    with module.open_batches(workload, paths) as loader:
        batches = iter(loader)
        first = next(batches)
        first_batch_s = time.perf_counter() - started
        _require_columns(workload, first)
        del first

        _drain(batches, warm_up_s)
        machine_before, trainer_before = _machine_cpu_s(), time.process_time()
        records, elapsed_s = _drain(batches, seconds)
        machine_after, trainer_after = _machine_cpu_s(), time.process_time()

        # After the clock has stopped, and while the loader's processes are still alive.
        tree = process_tree.snapshot()

    figures = Figures(
        records=records,
        elapsed_s=elapsed_s,
        machine_cpu_s=machine_after - machine_before,
        trainer_cpu_s=trainer_after - trainer_before,
        first_batch_s=first_batch_s,
        peak_rss_bytes=sum(process.peak_rss_bytes for process in tree),
        version=module.VERSION,
    )
    return asdict(figures)


def _drain(batches: Iterator[Batch], seconds: float) -> tuple[int, float]:
    """Take batches, at least one, until `seconds` have passed. Returns records and time taken."""
    records = 0
    started = time.perf_counter()
    while True:
        records += next(batches)["label"].shape[0]
        elapsed_s = time.perf_counter() - started
        if elapsed_s >= seconds:
            return records, elapsed_s


def _machine_cpu_s() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system + times.irq + times.softirq)


def _require_columns(workload: Workload, batch: Batch) -> None:
    """Rates are comparable only if nobody leaves a column out or hands over a smaller one."""
    if batch.keys() != workload.columns.keys():
        raise ValueError(f"The columns are {sorted(batch)}, not {sorted(workload.columns)}.")
    for name, (dtype, row_shape) in workload.columns.items():
        array, shape = np.asarray(batch[name]), (workload.batch_size, *row_shape)
        fits = array.ndim == len(shape) and all(
            wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
        )
        if array.dtype != dtype or not fits:
            raise ValueError(f"{name!r} is {array.dtype} {array.shape}, not {dtype} {shape}.")


if __name__ == "__main__":
    serve(main)
