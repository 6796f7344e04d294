"""The workloads: which shards each one reads, with what shuffle buffer and batch size.

To add one, list it in `WORKLOADS` and name its transform in each module of `pipelines`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from benchmarks import records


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

    def paths(self, folder: Path) -> list[Path]:
        suffix = ".bin" if self.record_bytes else ".tfrecord"
        suffix += ".gz" if self.compression else ""
        return [
            folder / f"{self.name}-{shard:05}-of-{self.shards:05}{suffix}"
            for shard in range(self.shards)
        ]


@dataclass(frozen=True)
class Workload:
    """One job that every loader does alike."""

    name: str
    data: ShardSet
    shuffle: int
    batch_size: int


_FASHION = DebianFiles("dataset-fashion-mnist", (records.FASHION_IMAGES, records.FASHION_LABELS))
_PHOTOS = DebianFiles("mate-backgrounds", (records.PHOTOS,))

MNIST = ShardSet("mnist", records.mnist, count=960_000, needs=_FASHION)
MNIST_TENTH = replace(MNIST, name="mnist-tenth", count=MNIST.count // 10)
CIFAR = ShardSet(
    "cifar", records.cifar, count=320_000, record_bytes=records.CIFAR_RECORD_BYTES, needs=_PHOTOS
)
JPEG = ShardSet("jpeg", records.jpeg, count=8_192, needs=_PHOTOS)
TABULAR = ShardSet("tabular", records.tabular, count=1_000_000)
TABULAR_GZIP = replace(TABULAR, name="tabular-gzip", compression="GZIP")
TOKENS = ShardSet("tokens", records.tokens, count=400_000)

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("mnist", MNIST, shuffle=10_000, batch_size=100),
        Workload("cifar", CIFAR, shuffle=20_000, batch_size=100),
        Workload("tabular", TABULAR, shuffle=100_000, batch_size=4_096),
        Workload("tokens", TOKENS, shuffle=10_000, batch_size=64),
        Workload("jpeg", JPEG, shuffle=1_024, batch_size=128),
        Workload("tabular-gzip", TABULAR_GZIP, shuffle=100_000, batch_size=4_096),
    )
}

SHARD_SETS = {
    data.name: data for data in (MNIST_TENTH, *(workload.data for workload in WORKLOADS.values()))
}
