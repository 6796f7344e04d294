"""One memory scenario: a trainer on the mnist workload that notes its processes' RSS twice."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks import process_tree
from benchmarks.pipelines.with_shardline import open_batches
from benchmarks.programs import serve
from benchmarks.workloads import SHARD_SETS, WORKLOADS

# Several shuffle windows, so that every buffer has been filled and reused.
SETTLING_RECORDS = 50_000


def main(name: str, folder: str, epochs: int, stall_s: float) -> dict[str, list[dict[str, Any]]]:
    """Note RSS once settled, stall for `stall_s`, finish the epochs, and note RSS again."""
    data = SHARD_SETS[name]
    paths = [str(path) for path in data.paths(Path(folder))]
    records = 0
    early: list[process_tree.ProcessMemory] = []
    final = early

    with open_batches(WORKLOADS["mnist"], paths, repeat=False) as loader:
        for _ in range(epochs):
            for batch in loader:
                records += len(batch["label"])
                if not early and records >= SETTLING_RECORDS:
                    early = process_tree.snapshot()
                    time.sleep(stall_s)
                if records == epochs * data.count - WORKLOADS["mnist"].shuffle:
                    final = process_tree.snapshot()  # before the last epoch frees its memory

    if records != epochs * data.count:
        raise RuntimeError(f"{epochs} epochs of {data.count:,} records delivered {records:,}.")
    return {"early": [asdict(one) for one in early], "final": [asdict(one) for one in final]}


if __name__ == "__main__":
    serve(main)
