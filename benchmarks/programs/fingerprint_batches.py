"""Fingerprints a loader's first batches: as NumPy arrays, and as tensors on a device."""

from dataclasses import replace
from itertools import islice

from benchmarks.batches import Batch, fingerprint
from benchmarks.models import training_step
from benchmarks.pipelines.with_shardline import open_batches
from benchmarks.programs import serve
from benchmarks.workloads import WORKLOADS


def main(
    name: str, paths: list[str], batch_size: int, workers: int, device: str, count: int
) -> dict[str, list[dict[str, str]]]:
    workload = replace(WORKLOADS[name], batch_size=batch_size)
    with open_batches(workload, paths, workers=workers) as loader:
        expected = [fingerprint(batch) for batch in islice(loader, count)]

    step = training_step(name, device)
    kept = []
    with open_batches(workload, paths, workers=workers, device=device) as loader:
        for number, batch in enumerate(islice(loader, count)):
            # Nothing waits for the device in this loop. A clone shows a batch that is read before
            # its copy has arrived, and a batch that is kept shows memory that is reused too soon.
            kept.append(batch if number % 2 else {key: batch[key].clone() for key in batch})
            step(batch)
    return {"numpy": expected, "device": [fingerprint(_to_numpy(batch, device)) for batch in kept]}


def _to_numpy(batch: Batch, device: str) -> Batch:
    for name, column in batch.items():
        if column.device.type != device:
            raise ValueError(f"{name!r} is on {column.device}, not on {device}.")
    return {name: column.cpu().numpy() for name, column in batch.items()}


if __name__ == "__main__":
    serve(main)
