"""The tar workloads in `webdataset`, in PyTorch's DataLoader.

Each worker has its own shards and its part of the shuffle buffer, which holds undecoded samples.
The workers also batch, and decode a whole batch in one call, in place of `.decode()`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib import metadata
from typing import Any

import numpy as np
import webdataset as wds
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from benchmarks.pipelines.torch_workers import Batch, for_trainer, random_crop
from benchmarks.workloads import WORKERS, Workload

VERSION = metadata.version("webdataset")

Sample = dict[str, Any]


def _labels(samples: list[Sample]) -> NDArray[np.int64]:
    return np.array([int(sample["cls"]) for sample in samples], np.int64)


def _mnist(samples: list[Sample]) -> Batch:
    pixels = np.frombuffer(b"".join(sample["bin"] for sample in samples), np.uint8)
    image = pixels.reshape(len(samples), -1) * np.float32(1 / 255) - 0.5
    return {"image": image, "label": _labels(samples)}


def _jpeg(samples: list[Sample]) -> Batch:
    crops = [random_crop(sample["jpg"]) for sample in samples]
    return {"image": np.stack(crops), "label": _labels(samples)}


_COLLATORS: dict[str, Callable[[list[Sample]], Batch]] = {
    "mnist": _mnist,
    "jpeg-antialiased": _jpeg,
}


def open_batches(workload: Workload, paths: list[str]) -> AbstractContextManager[DataLoader]:
    buffer = workload.shuffle // WORKERS
    batches = wds.DataPipeline(
        wds.SimpleShardList(paths),
        wds.split_by_worker,
        wds.shuffle(len(paths)),
        wds.tarfile_to_samples(),
        wds.shuffle(buffer, initial=buffer),
        wds.batched(workload.batch_size, _COLLATORS[workload.name], partial=False),
    ).repeat()
    return nullcontext(DataLoader(batches, None, num_workers=WORKERS, collate_fn=for_trainer))
