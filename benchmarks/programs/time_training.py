"""One timed run of a model's training, on batches from one source."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice

import torch

from benchmarks.batches import Batch
from benchmarks.models import training_step
from benchmarks.pipelines import with_shardline, with_torch
from benchmarks.programs import serve
from benchmarks.workloads import WORKLOADS, Workload

_RESIDENT_BATCHES = 8


def main(
    name: str,
    paths: list[str],
    batch_size: int,
    workers: int,
    device: str,
    source: str,
    warm_up_s: float,
    seconds: float,
) -> dict[str, float]:
    workload = replace(WORKLOADS[name], batch_size=batch_size)
    step = training_step(name, device)
    with _SOURCES[source](workload, paths, workers, device) as batches:
        # The first step is slow, and the loader gets ahead meanwhile. The warm-up uses that up.
        step(next(batches))
        _steps_per_s(step, batches, device, warm_up_s)
        return {"steps_per_s": _steps_per_s(step, batches, device, seconds)}


def _steps_per_s(
    step: Callable[[Batch], None], batches: Iterator[Batch], device: str, seconds: float
) -> float:
    """Waits for the GPU only at both ends, so that loading and steps overlap as in training."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    steps, started = 0, time.perf_counter()
    while not steps or time.perf_counter() - started < seconds:
        step(next(batches))
        steps += 1
    synchronize()
    return steps / (time.perf_counter() - started)


def _to_device(batch: Batch, device: str, *, non_blocking: bool = False) -> Batch:
    return {
        name: torch.as_tensor(column).to(device, non_blocking=non_blocking)
        for name, column in batch.items()
    }


@contextmanager
def _resident(
    workload: Workload, paths: list[str], workers: int, device: str
) -> Iterator[Iterator[Batch]]:
    with with_shardline.open_batches(workload, paths, workers=workers) as loader:
        batches = [_to_device(batch, device) for batch in islice(loader, _RESIDENT_BATCHES)]
    yield cycle(batches)


@contextmanager
def _shardline(
    workload: Workload, paths: list[str], workers: int, device: str
) -> Iterator[Iterator[Batch]]:
    with with_shardline.open_batches(workload, paths, workers=workers, device=device) as loader:
        yield iter(loader)


@contextmanager
def _data_loader(
    workload: Workload, paths: list[str], workers: int, device: str
) -> Iterator[Iterator[Batch]]:
    pinned = device == "cuda"
    with with_torch.open_batches(workload, paths, workers=workers, pin_memory=pinned) as loader:
        yield (_to_device(batch, device, non_blocking=pinned) for batch in loader)


_SOURCES = {"resident": _resident, "Shardline": _shardline, "DataLoader": _data_loader}

if __name__ == "__main__":
    serve(main)
