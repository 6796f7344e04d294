"""One timed run of the robotics job: its first batch, and then its rate, memory and mixing."""

import importlib
import time
from collections.abc import Iterator
from statistics import mean
from typing import Any

import numpy as np

from benchmarks.batches import Batch
from benchmarks.episodes import require_windows
from benchmarks.process_tree import total_bytes
from benchmarks.programs import serve

_WARM_UP_BATCHES = 8
_SAMPLE_EVERY_BATCHES = 4


def main(
    pipeline: str, arguments: dict[str, Any], least_rows: int = 0, seconds: float = 0
) -> dict[str, Any]:
    """Without `seconds`, the run ends at the first batch."""
    module = importlib.import_module(f"benchmarks.pipelines.{pipeline}")
    started = time.perf_counter()
    with module.open_batches(**arguments) as loader:
        batches = iter(loader)
        first = next(batches)
        figures = {"first_batch_s": time.perf_counter() - started, "version": module.VERSION}
        require_windows(first, arguments["batch_size"])
        del first
        if seconds:
            for _ in range(_WARM_UP_BATCHES):
                require_windows(next(batches), arguments["batch_size"])
            figures |= _steady(loader, batches, least_rows, seconds)
    return figures


def _steady(
    loader: Any, batches: Iterator[Batch], least_rows: int, seconds: float
) -> dict[str, float]:
    # Memory is sampled, since the kernel keeps no high-water mark of shared memory.
    rows = peak_bytes = buffer_bytes = 0
    episodes: list[int] = []
    started = time.perf_counter()
    while True:
        for _ in range(_SAMPLE_EVERY_BATCHES):
            ids = np.asarray(next(batches)["episode"])
            rows += len(ids)
            episodes.append(len(set(ids.tolist())))
        elapsed_s = time.perf_counter() - started
        peak_bytes = max(peak_bytes, total_bytes())
        if hasattr(loader, "stats"):
            buffer_bytes = max(buffer_bytes, loader.stats()["buffer_bytes"])
        if rows >= least_rows and elapsed_s >= seconds:
            return {
                "rows_per_s": rows / elapsed_s,
                "peak_bytes": peak_bytes,
                "buffer_bytes": buffer_bytes,
                "episodes": mean(episodes),
            }


if __name__ == "__main__":
    serve(main)
