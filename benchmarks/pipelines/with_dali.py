"""The workloads in NVIDIA DALI's CPU backend, which checks no CRC.

Its TFRecord reader needs an index of each shard, which is made off the clock.
"""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import count, cycle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia import dali
from nvidia.dali import fn, tfrecord

from benchmarks.records import (
    CATEGORY_KEYS,
    CIFAR_PLANES,
    CIFAR_RECORD_BYTES,
    DENSE_KEYS,
    JPEG_KEY,
    JPEG_LABEL_KEY,
)
from benchmarks.workloads import CROP_SIZE, IMAGENET_MEAN, IMAGENET_STD, WORKERS, Workload

VERSION = dali.__version__
_LENGTH = struct.Struct("<Q")
_FRAMING_BYTES = 16

_BYTES = tfrecord.FixedLenFeature((), tfrecord.string, "")
_FLOAT = tfrecord.FixedLenFeature((), tfrecord.float32, 0.0)
_INTEGER = tfrecord.FixedLenFeature((), tfrecord.int64, -1)
_INTEGERS = tfrecord.VarLenFeature(tfrecord.int64, -1)

Graph = dict[str, dali.data_node.DataNode]


def _index_path(shard: str) -> Path:
    # Inside the shards' folder, so that it goes when they are made anew.
    return Path(shard).parent / ".dali" / f"{Path(shard).name}.index"


def prepare(workload: Workload, paths: list[str]) -> None:
    if workload.data.record_bytes:
        return
    for shard in paths:
        if not (index := _index_path(shard)).exists():
            index.parent.mkdir(exist_ok=True)
            draft = index.with_suffix(".draft")
            draft.write_text("".join(f"{offset} {size}\n" for offset, size in _frames(shard)))
            draft.replace(index)


def _frames(shard: str) -> Iterator[tuple[int, int]]:
    offset = 0
    with open(shard, "rb") as file:
        while header := os.pread(file.fileno(), _LENGTH.size, offset):
            size = _LENGTH.unpack(header)[0] + _FRAMING_BYTES
            yield offset, size
            offset += size


def _read(workload: Workload, paths: list[str], features: dict[str, Any]) -> Graph:
    return fn.readers.tfrecord(
        path=paths,
        index_path=[str(_index_path(shard)) for shard in paths],
        features=features,
        random_shuffle=True,
        initial_fill=workload.shuffle,
        # The default sets aside a megabyte for each slot of the shuffle buffer.
        tensor_init_bytes=sum(map(os.path.getsize, paths)) // workload.data.count,
    )


def _mnist(workload: Workload, paths: list[str]) -> Graph:
    row = _read(workload, paths, {"image_raw": _BYTES, "label": _INTEGER})
    image = fn.normalize(row["image_raw"], mean=127.5, stddev=255.0)
    return {"image": image, "label": row["label"]}


def _fixed_records(workload: Workload, paths: list[str]) -> Iterator[list[NDArray[np.uint8]]]:
    """DALI has no reader for these files. A shard is about one shuffle buffer, and serves as it."""
    rng, size = np.random.default_rng(0), workload.batch_size
    for shard in cycle(paths):
        rows = np.asarray(np.memmap(shard, np.uint8, "r")).reshape(-1, CIFAR_RECORD_BYTES)
        for chosen in rng.permutation(len(rows)).reshape(-1, size):
            yield [rows[chosen, 1:].reshape(size, *CIFAR_PLANES), rows[chosen, 0]]


def _cifar(workload: Workload, paths: list[str]) -> Graph:
    planes, label = fn.external_source(
        _fixed_records(workload, paths), num_outputs=2, layout=["CHW", ""]
    )
    # Channels go last at the end, because sums and broadcasts are faster over whole planes.
    flipped = fn.flip(planes, horizontal=fn.random.coin_flip())
    means = fn.reductions.mean(flipped, axes=(1, 2), keep_dims=True)
    delta, factor = fn.random.uniform(range=(-63, 63)), fn.random.uniform(range=(0.2, 1.8))
    contrasted = flipped * factor + (means * (1 - factor) + delta)
    image = fn.transpose(fn.normalize(contrasted, epsilon=1e-6), perm=(1, 2, 0))
    return {"image": image, "label": label}


def _tabular(workload: Workload, paths: list[str]) -> Graph:
    floats = dict.fromkeys(DENSE_KEYS, _FLOAT)
    integers = dict.fromkeys((*CATEGORY_KEYS, "label"), _INTEGER)
    return _read(workload, paths, floats | integers)


def _tokens(workload: Workload, paths: list[str]) -> Graph:
    row = _read(workload, paths, {"tokens": _INTEGERS, "label": _INTEGER})
    return {"tokens": fn.pad(row["tokens"]), "label": row["label"]}


def _jpeg(workload: Workload, paths: list[str], antialias: bool = False) -> Graph:
    row = _read(workload, paths, {JPEG_KEY: _BYTES, JPEG_LABEL_KEY: _INTEGER})
    crop = fn.decoders.image_random_crop(
        row[JPEG_KEY], random_area=(0.08, 1.0), random_aspect_ratio=(3 / 4, 4 / 3)
    )
    resized = fn.resize(crop, size=CROP_SIZE, antialias=antialias)
    image = fn.flip(resized, horizontal=fn.random.coin_flip())
    return {"image": image, "label": row[JPEG_LABEL_KEY]}


def _jpeg_normalized(workload: Workload, paths: list[str]) -> Graph:
    graph = _jpeg(workload, paths)
    image = fn.crop_mirror_normalize(
        graph["image"], mean=IMAGENET_MEAN, std=IMAGENET_STD, output_layout="CHW"
    )
    return graph | {"image": image}


_GRAPHS: dict[str, Callable[[Workload, list[str]], Graph]] = {
    "mnist": _mnist,
    "cifar": _cifar,
    "tabular": _tabular,
    "tokens": _tokens,
    "jpeg": _jpeg,
    "jpeg-small": _jpeg,
    "jpeg-normalized": _jpeg_normalized,
    "jpeg-antialiased": partial(_jpeg, antialias=True),
}


def open_batches(
    workload: Workload, paths: list[str]
) -> AbstractContextManager[Iterator[dict[str, NDArray[Any]]]]:
    pipeline = dali.Pipeline(workload.batch_size, num_threads=WORKERS, device_id=None)
    with pipeline:
        graph = _GRAPHS[workload.name](workload, paths)
        pipeline.set_outputs(*graph.values())
    pipeline.build()
    return nullcontext(
        {name: column.as_array() for name, column in zip(graph, pipeline.run(), strict=True)}
        for _ in count()
    )
