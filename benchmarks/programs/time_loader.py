"""One timed run: a trainer that takes batches as fast as they come and does nothing with them."""

import importlib
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from benchmarks import process_tree
from benchmarks.batches import drain, require_columns
from benchmarks.figures import Figures
from benchmarks.programs import serve
from benchmarks.workloads import WORKLOADS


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
        require_columns(workload, first)
        del first

        drain(batches, warm_up_s)
        machine_before, trainer_before = _machine_cpu_s(), time.process_time()
        records, elapsed_s = drain(batches, seconds)
        machine_after, trainer_after = _machine_cpu_s(), time.process_time()

        # After the clock has stopped, and while the loader's processes are still alive.
        tree = process_tree.snapshot()

    figures = Figures(
        records=records,
        elapsed_s=elapsed_s,
        machine_cpu_s=machine_after - machine_before,
        trainer_cpu_s=trainer_after - trainer_before,
        first_batch_s=first_batch_s,
        peak_rss_bytes=sum(process.peak_rss_bytes + process.shared_bytes for process in tree),
        version=module.VERSION,
    )
    return asdict(figures)


def _machine_cpu_s() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system + times.irq + times.softirq)


if __name__ == "__main__":
    serve(main)
