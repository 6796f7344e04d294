"""One timed run: a trainer that takes batches as fast as they come and does nothing with them.

With `read`, the run goes on for as long again with a trainer that reads every value.
"""

import importlib
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import psutil

from benchmarks import process_tree
from benchmarks.batches import drain, read_every_value, require_columns
from benchmarks.figures import Figures
from benchmarks.programs import serve
from benchmarks.workloads import SHARD_SETS, WORKLOADS


def main(
    pipeline: str,
    name: str,
    shard_set: str,
    folder: str,
    warm_up_s: float,
    seconds: float,
    read: bool,
) -> dict[str, Any]:
    module = importlib.import_module(f"benchmarks.pipelines.{pipeline}")
    workload = replace(WORKLOADS[name], data=SHARD_SETS[shard_set])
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

        reading_records_per_s = None
        if read:
            reading = map(read_every_value, batches)
            # The batches that were prefetched during the snapshot must not count.
            drain(reading, warm_up_s / 4)
            read_records, read_s = drain(reading, seconds)
            reading_records_per_s = read_records / read_s

    figures = Figures(
        records=records,
        elapsed_s=elapsed_s,
        machine_cpu_s=machine_after - machine_before,
        trainer_cpu_s=trainer_after - trainer_before,
        first_batch_s=first_batch_s,
        peak_rss_bytes=sum(process.peak_rss_bytes + process.shared_bytes for process in tree),
        version=module.VERSION,
        reading_records_per_s=reading_records_per_s,
    )
    return asdict(figures)


def _machine_cpu_s() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system + times.irq + times.softirq)


if __name__ == "__main__":
    serve(main)
