"""One timed start of a Loader with an empty index cache, up to its first batch."""

import tempfile
import time
from dataclasses import replace

import psutil

import shardline as sl
from benchmarks.batches import require_columns
from benchmarks.pipelines.with_shardline import open_batches
from benchmarks.programs import serve
from benchmarks.workloads import WORKLOADS

_IDLE_CHECK_S, _IDLE_CORES, _IDLE_CHECKS = 0.2, 0.25, 50


def main(
    name: str, paths: list[str], workers: int, shuffle: int, started: bool
) -> dict[str, float]:
    """With `started`, the clock starts once the workers are up and the shards are indexed."""
    workload = replace(WORKLOADS[name], shuffle=shuffle)
    with tempfile.TemporaryDirectory() as cache:
        options = sl.Options(index_cache=cache)
        began = time.perf_counter()
        with open_batches(
            workload, paths, workers=workers, repeat=False, options=options
        ) as loader:
            if started:
                len(loader)
                _wait_until_idle()
                began = time.perf_counter()
            batch = next(iter(loader))
            seconds = time.perf_counter() - began
            require_columns(workload, batch)
    return {"seconds": seconds}


def _wait_until_idle() -> None:
    """One worker can index all the shards while the others are still importing their modules."""
    for _ in range(_IDLE_CHECKS):
        processes = psutil.Process().children(recursive=True)
        before = _cpu_s(processes)
        time.sleep(_IDLE_CHECK_S)
        if _cpu_s(processes) - before < _IDLE_CORES * _IDLE_CHECK_S:
            return
    raise RuntimeError("The loader's processes stay busy, though no batch has been asked for.")


def _cpu_s(processes: list[psutil.Process]) -> float:
    return sum(times.user + times.system for times in map(psutil.Process.cpu_times, processes))


if __name__ == "__main__":
    serve(main)
