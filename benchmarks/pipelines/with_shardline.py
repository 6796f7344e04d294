"""The workloads in Shardline, through the public API and with default options."""

from collections.abc import Callable
from importlib import metadata
from typing import Any

import shardline as sl
from benchmarks.pipelines.row_function import scale_pixels
from benchmarks.records import (
    CATEGORY_KEYS,
    CIFAR_PLANES,
    CIFAR_RECORD_BYTES,
    DENSE_KEYS,
    JPEG_KEY,
    JPEG_LABEL_KEY,
    MNIST_PIXELS,
)
from benchmarks.workloads import CROP_SIZE, IMAGENET_MEAN, IMAGENET_STD, WORKERS, Workload
from shardline import ops

VERSION = metadata.version("shardline")


def _mnist(paths: list[str]) -> sl.Dataset:
    return sl.Dataset(
        paths,
        features={
            "image": sl.Raw("uint8", (MNIST_PIXELS,), key="image_raw"),
            "label": sl.Fixed("int64"),
        },
        transform=[ops.Scale("image", multiply=1 / 255, add=-0.5)],
    )


def _mnist_python(paths: list[str]) -> sl.Dataset:
    features = {"image_raw": sl.Fixed("bytes"), "label": sl.Fixed("int64")}
    return sl.Dataset(paths, features, transform=scale_pixels)


def _cifar(paths: list[str]) -> sl.Dataset:
    return sl.Dataset.from_fixed(
        paths,
        CIFAR_RECORD_BYTES,
        features={"image": sl.Raw("uint8", CIFAR_PLANES, offset=1), "label": sl.Raw("uint8", ())},
        transform=[
            ops.Transpose("image", axes=(1, 2, 0)),
            ops.RandomFlip("image"),
            ops.RandomBrightness("image", max_delta=63),
            ops.RandomContrast("image", lower=0.2, upper=1.8),
            ops.Standardize("image"),
        ],
    )


def _jpeg(paths: list[str], *further_ops: Any) -> sl.Dataset:
    return sl.Dataset(
        paths,
        features={"image": sl.Image(key=JPEG_KEY), "label": sl.Fixed("int64", key=JPEG_LABEL_KEY)},
        transform=[
            ops.RandomResizedCrop("image", size=CROP_SIZE, antialias=False),
            ops.RandomFlip("image"),
            *further_ops,
        ],
    )


def _jpeg_normalized(paths: list[str]) -> sl.Dataset:
    return _jpeg(
        paths,
        ops.Normalize("image", mean=IMAGENET_MEAN, std=IMAGENET_STD),
        ops.Transpose("image", axes=(2, 0, 1)),
    )


def _tabular(paths: list[str]) -> sl.Dataset:
    floats = {key: sl.Fixed("float32") for key in DENSE_KEYS}
    integers = {key: sl.Fixed("int64") for key in (*CATEGORY_KEYS, "label")}
    return sl.Dataset(paths, features=floats | integers)


def _tokens(paths: list[str]) -> sl.Dataset:
    return sl.Dataset(
        paths, features={"tokens": sl.VarLen("int64", pad=0), "label": sl.Fixed("int64")}
    )


_DATASETS: dict[str, Callable[[list[str]], sl.Dataset]] = {
    "mnist": _mnist,
    "cifar": _cifar,
    "tabular": _tabular,
    "tokens": _tokens,
    "jpeg": _jpeg,
    "jpeg-normalized": _jpeg_normalized,
    "tabular-gzip": _tabular,
    "mnist-python": _mnist_python,
}


def open_batches(
    workload: Workload,
    paths: list[str],
    *,
    workers: int = WORKERS,
    repeat: bool = True,
    **keywords: Any,
) -> sl.Loader:
    """Makes the workload's Loader. Any other `keywords` are passed to `sl.Loader`."""
    return sl.Loader(
        _DATASETS[workload.name](paths),
        batch_size=workload.batch_size,
        shuffle=workload.shuffle,
        workers=workers,
        repeat=repeat,
        **keywords,
    )
