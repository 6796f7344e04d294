"""sl.inspect: what a dataset holds, and the code that loads it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from shardline_loader.errors import SchemaError, printable
from shardline_loader.manifest import Compression, Cut, Shard
from shardline_loader.tasks import Settings

from .dataset import Features
from .example import Feature
from .files import Files, patterns
from .infer import infer
from .sources.examples import Examples


@dataclass(frozen=True)
class ShardSummary:
    path: str
    bytes: int
    compression: Compression
    records: int | None


@dataclass(frozen=True)
class Summary:
    """What sl.inspect found. `records` is None where nothing was counted."""

    files: tuple[str, ...]
    split: str | None
    shards: list[ShardSummary]
    records: int | None
    bytes: int
    holds: Literal["Example", "SequenceExample", "other"]
    features: dict[str, Feature]
    label_names: dict[str, list[str]]
    splits: dict[str, int | None]

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, with each spec as its code."""
        return {
            "shards": [asdict(shard) for shard in self.shards],
            "records": self.records,
            "bytes": self.bytes,
            "holds": self.holds,
            "features": {name: f"sl.{spec!r}" for name, spec in self.features.items()},
            "label_names": self.label_names,
            "splits": self.splits,
            "snippet": self.snippet(),
        }

    def snippet(self) -> str:
        """Code that loads the dataset."""
        files = self.files[0] if len(self.files) == 1 else list(self.files)
        dataset = f"sl.Dataset({files!r}, features={self.features!r})"
        if self.holds == "other":
            dataset = f"sl.Dataset.from_records({files!r})"
        return (
            f"import shardline as sl\n\ndataset = {dataset}\n"
            "with sl.Loader(dataset, batch_size=32) as loader:\n    batch = next(iter(loader))\n"
        )

    def __str__(self) -> str:
        lines = [f"{len(self.shards):,} shards, {self.bytes:,} bytes of {self.holds}"]
        return "\n".join(map(printable, lines + self.snippet().split("\n")))


def inspect(
    path: Files,
    split: str | None = None,
    *,
    count: bool = True,
    progress: Callable[[int], None] | None = None,
) -> Summary:
    """Summarise a dataset. `progress` is told how many of its bytes have been counted so far."""
    source = Examples(patterns(path), split)
    manifest, report = source.manifest(), progress or (lambda _: None)

    def counted(shard: Shard, before: int) -> int:
        counts, _ = source.ranges(shard, Cut(), Settings(), lambda done: report(before + done))
        report(before + shard.size)
        return int(counts.sum())

    shards, done = [], 0
    for shard in manifest.shards:
        records = counted(shard, done) if count else None
        shards.append(ShardSummary(shard.path, shard.size, shard.compression, records))
        done += shard.size
    try:
        features = Features(infer(manifest))
    except SchemaError:
        features = Features()
    total = sum(shard.records or 0 for shard in shards) if count else None
    holds: Literal["Example", "other"] = "Example" if features else "other"
    return Summary(source.patterns, split, shards, total, done, holds, features, {}, {})
