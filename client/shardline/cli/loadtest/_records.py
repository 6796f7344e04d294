"""The load test's dataset: numbered records whose payloads can be recomputed from their ids."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import shardline as sl
from shardline_loader.data import Array
from shardline_loader.tasks import MAX_RECORD_BYTES
from shardline_workers.sources import TFRecords, framing, index
from shardline_workers.storage import as_patterns

from ._settings import Workload

_SHARDS = 8
_WRITE_BYTES = 2**20
_ODD = np.uint64(0x9E3779B97F4A7C15)  # multiplying by an odd number permutes the 64-bit words


def payloads(ids: Array, size: int) -> Array:
    """Returns `size` bytes for each id. No whole 8-byte word repeats, within or across records."""
    words = -(-size // 8)
    places = ids.astype(np.uint64)[:, None] * np.uint64(words) + np.arange(words, dtype=np.uint64)
    places += np.uint64(1)
    places *= _ODD
    rows: Array = places.astype("<u8", copy=False).view(np.uint8)[:, :size]
    return rows


def write(folder: Path, workload: Workload, advance: Callable[[int], object]) -> str:
    """Writes the shards and returns their prefix. Calls `advance` with each count of new records.

    Indexes are stored beside the shards, so that workers leave none in their caches.
    """
    prefix, step = str(folder / "loadtest"), max(1, _WRITE_BYTES // workload.record_bytes)
    with sl.Writer(prefix, shards=min(_SHARDS, workload.records)) as writer:
        for start in range(0, workload.records, step):
            ids = np.arange(start, min(start + step, workload.records))
            for number, payload in zip(
                ids.tolist(), payloads(ids, workload.record_bytes), strict=True
            ):
                writer.write({"id": number, "payload": payload.tobytes()})
            advance(len(ids))
    for shard in TFRecords(as_patterns(writer.paths)).manifest().shards:
        index.store(shard, (sizes for sizes, _ in framing.record_sizes(shard, MAX_RECORD_BYTES)))
    return prefix


def dataset(prefix: str, workload: Workload) -> sl.Dataset:
    """Returns the dataset, with a transform that simulates the cost set by --work."""
    work = partial(_compute if workload.work_kind == "cpu" else _sleep, seconds=workload.work)
    transforms = [sl.Batched(work)] if workload.work else []
    return sl.Dataset(prefix, features(workload), transform=transforms)


def features(workload: Workload) -> dict[str, Any]:
    return {"id": sl.Fixed("int64"), "payload": sl.Raw("uint8", (workload.record_bytes,))}


def _compute(columns: dict[str, Any], seconds: float) -> dict[str, Any]:
    end = time.thread_time() + seconds * len(columns["id"])
    while time.thread_time() < end:
        pass
    return columns


def _sleep(columns: dict[str, Any], seconds: float) -> dict[str, Any]:
    time.sleep(seconds * len(columns["id"]))
    return columns
