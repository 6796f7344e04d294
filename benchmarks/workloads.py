"""The workloads: which shards each one reads, how it batches them, and what a batch must hold.

To add one, list it in `WORKLOADS` and name its transform in each module of `pipelines`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from benchmarks import records

# Of every loader that is told how many processes or threads to use.
WORKERS = 2
CROP_SIZE = (224, 224)
HASH_BUCKETS = 2**20
# Of ImageNet's red, green and blue values, on a scale of 0 to 255.
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)

# A dtype and the shape of one row, in which None is as long as the batch's longest.
Column = tuple[str, tuple[int | None, ...]]
# The formats that a shard set can be copied to. Each is also the suffix of its files.
CopyFormat = Literal["array_record", "parquet", "tar"]


@dataclass(frozen=True)
class DebianFiles:
    """Source data that a Debian package installs."""

    package: str
    paths: tuple[Path, ...]


@dataclass(frozen=True)
class ShardSet:
    """Equal shards of `count` records in all, made by cycling through `distinct()`."""

    name: str
    distinct: Callable[[], Iterator[records.Record]]
    count: int
    shards: int = 16
    # TensorFlow's spelling: it takes any other to mean no compression.
    compression: Literal["", "GZIP"] = ""
    # Set for files of fixed-length records, which have no TFRecord framing.
    record_bytes: int | None = None
    needs: DebianFiles | None = None
    copy_format: CopyFormat | None = None

    def copy_as(self, copy_format: CopyFormat) -> "ShardSet":
        """The same records in the same shards, in another format with its default compression."""
        name = f"{self.name}-{copy_format}"
        return replace(self, name=name, compression="", copy_format=copy_format)

    def counts(self) -> list[int]:
        """The number of records in each shard."""
        return [len(range(shard, self.count, self.shards)) for shard in range(self.shards)]

    def paths(self, folder: Path) -> list[Path]:
        suffix = "." + (self.copy_format or ("bin" if self.record_bytes else "tfrecord"))
        suffix += ".gz" if self.compression else ""
        return [
            folder / f"{self.name}-{shard:05}-of-{self.shards:05}{suffix}"
            for shard in range(self.shards)
        ]


@dataclass(frozen=True)
class Workload:
    """A data pipeline that every loader implements in the same way."""

    name: str
    data: ShardSet
    shuffle: int
    batch_size: int
    columns: Mapping[str, Column]


_FASHION = DebianFiles("dataset-fashion-mnist", (records.FASHION_IMAGES, records.FASHION_LABELS))
_PHOTOS = DebianFiles("mate-backgrounds", (records.PHOTOS,))

MNIST = ShardSet("mnist", records.mnist, count=960_000, needs=_FASHION)
MNIST_TENTH = replace(MNIST, name="mnist-tenth", count=MNIST.count // 10)
CIFAR = ShardSet(
    "cifar", records.cifar, count=320_000, record_bytes=records.CIFAR_RECORD_BYTES, needs=_PHOTOS
)
JPEG = ShardSet("jpeg", records.jpeg, count=8_192, needs=_PHOTOS)
JPEG_HALF = replace(JPEG, name="jpeg-half", count=JPEG.count // 2)
JPEG_SMALL = replace(JPEG, name="jpeg-small", distinct=records.small_jpeg)
TABULAR = ShardSet("tabular", records.tabular, count=1_000_000)
TABULAR_GZIP = replace(TABULAR, name="tabular-gzip", compression="GZIP")
STRINGS = ShardSet("strings", records.strings, count=1_000_000)
TOKENS = ShardSet("tokens", records.tokens, count=400_000)

_LABEL: dict[str, Column] = {"label": ("int64", ())}
_DIGITS: dict[str, Column] = {"image": ("float32", (records.MNIST_PIXELS,)), **_LABEL}
_THUMBNAILS: dict[str, Column] = {"image": ("float32", (32, 32, 3)), "label": ("uint8", ())}
_CROPS: dict[str, Column] = {"image": ("uint8", (*CROP_SIZE, 3)), **_LABEL}
_PLANES: dict[str, Column] = {"image": ("float32", (3, *CROP_SIZE)), **_LABEL}
_TEXTS: dict[str, Column] = {"tokens": ("int64", (None,)), **_LABEL}
_CLICKS: dict[str, Column] = {
    **dict.fromkeys(records.DENSE_KEYS, ("float32", ())),
    **dict.fromkeys(records.CATEGORY_KEYS, ("int64", ())),
    **_LABEL,
}

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("mnist", MNIST, shuffle=10_000, batch_size=100, columns=_DIGITS),
        Workload("cifar", CIFAR, shuffle=20_000, batch_size=100, columns=_THUMBNAILS),
        Workload("tabular", TABULAR, shuffle=100_000, batch_size=4_096, columns=_CLICKS),
        Workload("strings", STRINGS, shuffle=100_000, batch_size=4_096, columns=_CLICKS),
        Workload("tokens", TOKENS, shuffle=10_000, batch_size=64, columns=_TEXTS),
        Workload("jpeg", JPEG, shuffle=1_024, batch_size=128, columns=_CROPS),
        Workload("jpeg-normalized", JPEG, shuffle=1_024, batch_size=128, columns=_PLANES),
        Workload("jpeg-antialiased", JPEG, shuffle=1_024, batch_size=128, columns=_CROPS),
        Workload("jpeg-small", JPEG_SMALL, shuffle=1_024, batch_size=128, columns=_CROPS),
        Workload("tabular-gzip", TABULAR_GZIP, shuffle=100_000, batch_size=4_096, columns=_CLICKS),
        Workload("mnist-python", MNIST, shuffle=10_000, batch_size=100, columns=_DIGITS),
    )
}

_ORIGINALS = (MNIST_TENTH, JPEG_HALF, *(workload.data for workload in WORKLOADS.values()))
_COPIES = tuple(data.copy_as(each) for data in _ORIGINALS for each in get_args(CopyFormat))
SHARD_SETS = {data.name: data for data in (*_ORIGINALS, *_COPIES)}
