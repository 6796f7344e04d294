"""The workloads in Shardline, through the public API and with default options."""

from collections.abc import Callable
from functools import partial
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
from benchmarks.workloads import (
    CROP_SIZE,
    HASH_BUCKETS,
    IMAGENET_MEAN,
    IMAGENET_STD,
    WORKERS,
    CopyFormat,
    Workload,
)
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


def _crop_and_flip(*, antialias: bool) -> list[Any]:
    crop = ops.RandomResizedCrop("image", size=CROP_SIZE, antialias=antialias)
    return [crop, ops.RandomFlip("image")]


def _jpeg(paths: list[str], *further_ops: Any, antialias: bool = False) -> sl.Dataset:
    return sl.Dataset(
        paths,
        features={"image": sl.Image(key=JPEG_KEY), "label": sl.Fixed("int64", key=JPEG_LABEL_KEY)},
        transform=[*_crop_and_flip(antialias=antialias), *further_ops],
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


def _strings(paths: list[str]) -> sl.Dataset:
    floats = {key: sl.Fixed("float32") for key in DENSE_KEYS}
    strings = {key: sl.Fixed("bytes") for key in CATEGORY_KEYS}
    return sl.Dataset(
        paths,
        features=floats | strings | {"label": sl.Fixed("int64")},
        transform=ops.Hash(CATEGORY_KEYS, buckets=HASH_BUCKETS),
    )


def _tokens(paths: list[str]) -> sl.Dataset:
    return sl.Dataset(
        paths, features={"tokens": sl.VarLen("int64", pad=0), "label": sl.Fixed("int64")}
    )


def _tokens_parquet(paths: list[str]) -> sl.Dataset:
    columns = {"tokens": sl.VarLen("int64", pad=0), "label": sl.Fixed("int64")}
    return sl.Dataset.from_parquet(paths, columns)


def _jpeg_parquet(paths: list[str]) -> sl.Dataset:
    columns = {"image": sl.Image(), "label": sl.Fixed("int64")}
    return sl.Dataset.from_parquet(paths, columns, transform=_crop_and_flip(antialias=True))


def _mnist_tar(paths: list[str]) -> sl.Dataset:
    image = sl.Raw("uint8", (MNIST_PIXELS,), key="bin")
    features = {"image": image, "label": sl.Fixed("int64", key="cls")}
    scale = ops.Scale("image", multiply=1 / 255, add=-0.5)
    return sl.Dataset.from_tar(paths, features, transform=scale)


def _jpeg_tar(paths: list[str]) -> sl.Dataset:
    features = {"image": sl.Image(key="jpg"), "label": sl.Fixed("int64", key="cls")}
    return sl.Dataset.from_tar(paths, features, transform=_crop_and_flip(antialias=True))


_Builders = dict[str, Callable[[list[str]], sl.Dataset]]

_DATASETS: _Builders = {
    "mnist": _mnist,
    "cifar": _cifar,
    "tabular": _tabular,
    "strings": _strings,
    "tokens": _tokens,
    "jpeg": _jpeg,
    "jpeg-small": _jpeg,
    "jpeg-normalized": _jpeg_normalized,
    "jpeg-antialiased": partial(_jpeg, antialias=True),
    "tabular-gzip": _tabular,
    "mnist-python": _mnist_python,
}
_DATASETS_BY_FORMAT: dict[CopyFormat | None, _Builders] = {
    None: _DATASETS,
    "array_record": _DATASETS,
    "parquet": {
        # Not the method itself, because this module is also imported with releases that lack it.
        "tabular": lambda paths: sl.Dataset.from_parquet(paths),
        "tokens": _tokens_parquet,
        "jpeg-antialiased": _jpeg_parquet,
    },
    "tar": {"mnist": _mnist_tar, "jpeg-antialiased": _jpeg_tar},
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
        _DATASETS_BY_FORMAT[workload.data.copy_format][workload.name](paths),
        batch_size=workload.batch_size,
        shuffle=workload.shuffle,
        workers=workers,
        repeat=repeat,
        **keywords,
    )
