"""The workloads in PyTorch's DataLoader, over the `tfrecord` package, which checks no CRC.

Each worker has its own shards and its part of the shuffle buffer, which holds unparsed records and
so fills quickly. What can be done to a whole batch is done so, in the collate function.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tfrecord.example_pb2 import Example
from tfrecord.iterator_utils import shuffle_iterator
from tfrecord.reader import extract_feature_dict, tfrecord_iterator
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from benchmarks.pipelines.row_function import scale_pixels
from benchmarks.pipelines.torch_workers import Batch, for_trainer, random_crop
from benchmarks.records import CIFAR_PLANES, JPEG_KEY, JPEG_LABEL_KEY
from benchmarks.workloads import IMAGENET_MEAN, IMAGENET_STD, WORKERS, Workload

VERSION = str(torch.__version__)
READ_BUFFER_BYTES = 2**20

Row = dict[str, Any]


def _parse(payloads: list[bytes], keys: list[str] | None = None) -> list[Row]:
    examples = map(Example.FromString, payloads)
    return [extract_feature_dict(example.features, keys, {}) for example in examples]


def _scalars(rows: list[Row], key: str) -> NDArray[Any]:
    # The package gives a single number as an array of one.
    return np.concatenate([row[key] for row in rows])


def _bytes(payloads: list[bytes]) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join(payloads), np.uint8).reshape(len(payloads), -1)


def _mnist(payloads: list[bytes]) -> Batch:
    rows = _parse(payloads, ["image_raw", "label"])
    pixels = _bytes([row["image_raw"] for row in rows])
    return {"image": pixels * np.float32(1 / 255) - 0.5, "label": _scalars(rows, "label")}


def _mnist_python(payloads: list[bytes]) -> Batch:
    rows = list(map(scale_pixels, _parse(payloads, ["image_raw", "label"])))
    return {"image": np.array([row["image"] for row in rows]), "label": _scalars(rows, "label")}


def _cifar(payloads: list[bytes]) -> Batch:
    rows = _bytes(payloads)
    # Channels go last at the end, because sums and broadcasts are faster over whole planes.
    planes = torch.from_numpy(rows[:, 1:].astype(np.float32)).reshape(-1, *CIFAR_PLANES)
    flipped = torch.rand(len(rows)) < 0.5
    planes[flipped] = planes[flipped].flip(3)
    per_image = torch.empty(len(rows), 1, 1, 1)
    planes += per_image.uniform_(-63, 63)
    means = planes.mean((2, 3), keepdim=True)
    planes.sub_(means).mul_(per_image.uniform_(0.2, 1.8)).add_(means)
    image = torch.nn.functional.layer_norm(planes, CIFAR_PLANES).permute(0, 2, 3, 1).contiguous()
    return {"image": image.numpy(), "label": rows[:, 0].copy()}


def _jpeg(payloads: list[bytes]) -> Batch:
    rows = _parse(payloads)
    crops = [random_crop(row[JPEG_KEY]) for row in rows]
    return {"image": np.stack(crops), "label": _scalars(rows, JPEG_LABEL_KEY)}


def _jpeg_normalized(payloads: list[bytes]) -> Batch:
    batch = _jpeg(payloads)
    # Channels go first at the start, because broadcasts are faster over whole planes.
    planes = batch["image"].transpose(0, 3, 1, 2).astype(np.float32, order="C")
    planes -= np.array(IMAGENET_MEAN, np.float32).reshape(3, 1, 1)
    planes *= 1 / np.array(IMAGENET_STD, np.float32).reshape(3, 1, 1)
    return batch | {"image": planes}


def _tabular(payloads: list[bytes]) -> Batch:
    rows = _parse(payloads)
    return {key: _scalars(rows, key) for key in rows[0]}


def _tokens(payloads: list[bytes]) -> Batch:
    rows = _parse(payloads)
    padded = np.zeros((len(rows), max(len(row["tokens"]) for row in rows)), np.int64)
    for line, row in zip(padded, rows, strict=True):
        line[: len(row["tokens"])] = row["tokens"]
    return {"tokens": padded, "label": _scalars(rows, "label")}


_COLLATORS: dict[str, Callable[[list[bytes]], Batch]] = {
    "mnist": _mnist,
    "cifar": _cifar,
    "tabular": _tabular,
    "tokens": _tokens,
    "jpeg": _jpeg,
    "jpeg-small": _jpeg,
    "jpeg-normalized": _jpeg_normalized,
    "jpeg-antialiased": _jpeg,
    "tabular-gzip": _tabular,
    "mnist-python": _mnist_python,
}


class _Shards(IterableDataset):
    def __init__(self, workload: Workload, paths: list[str]) -> None:
        self._workload, self._paths = workload, paths

    def __iter__(self) -> Iterator[bytes]:
        worker = get_worker_info()
        # With more workers than shards, several workers read the same shard.
        own = cycle(self._paths[worker.id % len(self._paths) :: worker.num_workers])
        payloads = (payload for path in own for payload in self._read(path))
        return shuffle_iterator(payloads, self._workload.shuffle // worker.num_workers)

    def _read(self, path: str) -> Iterator[bytes]:
        data = self._workload.data
        if data.record_bytes:
            with open(path, "rb", READ_BUFFER_BYTES) as file:
                yield from iter(partial(file.read, data.record_bytes), b"")
        else:
            compression = data.compression.lower() or None
            # The package reuses the buffer under each view.
            yield from map(bytes, tfrecord_iterator(path, compression_type=compression))


def _collate(name: str, pinned: bool, payloads: list[bytes]) -> dict[str, Any]:
    return for_trainer(_COLLATORS[name](payloads), pinned)


def open_batches(
    workload: Workload, paths: list[str], *, workers: int = WORKERS, pin_memory: bool = False
) -> AbstractContextManager[DataLoader]:
    collate = partial(_collate, workload.name, pin_memory)
    shards = _Shards(workload, paths)
    return nullcontext(
        DataLoader(
            shards,
            workload.batch_size,
            num_workers=workers,
            collate_fn=collate,
            pin_memory=pin_memory,
        )
    )
