"""One run of a trainer that sleeps through each step, and notes its wait for every batch."""

import time
from collections.abc import Iterable

from benchmarks.pipelines.with_shardline import open_batches
from benchmarks.programs import serve
from benchmarks.workloads import WORKLOADS


def main(name: str, paths: list[str], workers: int, step_s: float) -> dict[str, list[list[float]]]:
    with open_batches(WORKLOADS[name], paths, workers=workers, repeat=False) as loader:
        return {"waits_s": waits_by_epoch(loader, step_s, epochs=3)}


def waits_by_epoch(loader: Iterable[object], step_s: float, epochs: int) -> list[list[float]]:
    """The seconds from each step's end to the next batch. The last epoch stops at its first batch.

    An epoch's first wait includes ending the previous loop and starting the new one.
    """
    waits: list[list[float]] = []
    step_ended = time.perf_counter()
    for epoch in range(1, epochs + 1):
        waits.append([])
        for _ in loader:
            waits[-1].append(time.perf_counter() - step_ended)
            if epoch == epochs:
                break
            time.sleep(step_s)
            step_ended = time.perf_counter()
    return waits


if __name__ == "__main__":
    serve(main)
