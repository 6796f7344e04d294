"""sl.inspect: what a dataset holds, and the code that loads it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from shardline_loader.errors import printable
from shardline_loader.shards import Compression, Cut, Shard
from shardline_loader.tasks import Settings

from ..features import Features, FeatureSpec
from ..listing import raise_errors
from ..sources import Examples, chunks
from ..storage import Files, as_patterns
from .infer_features import Holds, infer

_LISTED = 8


@dataclass(frozen=True)
class ShardSummary:
    path: str
    bytes: int
    compression: Compression
    records: int | None


@dataclass(frozen=True, repr=False)
class Summary:
    """What sl.inspect found. `records` is None where nothing was counted."""

    _files: tuple[str, ...]
    _split: str | None
    _partial: bool
    shards: list[ShardSummary]
    records: int | None
    bytes: int
    holds: Holds
    features: dict[str, FeatureSpec]
    label_names: dict[str, list[str]]
    splits: dict[str, int | None]
    inferred_from: str
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, with each spec as its code."""
        return {
            "shards": [asdict(shard) for shard in self.shards],
            "records": self.records,
            "bytes": self.bytes,
            "holds": self.holds,
            "features": {name: f"sl.{spec!r}" for name, spec in self.features.items()},
            "inferred_from": self.inferred_from,
            "label_names": self.label_names,
            "splits": self.splits,
            "notes": self.notes,
            "snippet": self.snippet(),
        }

    def snippet(self) -> str:
        """Code that loads the dataset. Of several splits it takes "train", or else the first."""
        arguments = [repr(self._files[0] if len(self._files) == 1 else list(self._files))]
        held = [name for name, records in self.splits.items() if records != 0]
        split = self._split or ("train" if "train" in held else next(iter(held), None))
        if self.features and split:
            arguments.append(f"split={split!r}")
        elif split:  # which from_records does not take
            arguments = [repr([shard.path for shard in self.shards])]
        if self._partial:
            arguments.append("partial=True")
        if self.features:
            arguments.append(f"features={self.features!r}")
        maker = "sl.Dataset" if self.features else "sl.Dataset.from_records"
        return (
            f"import shardline as sl\n\ndataset = {maker}({', '.join(arguments)})\n"
            "with sl.Loader(dataset, batch_size=32) as loader:\n"
            "    batch = next(iter(loader), None)\n"
        )

    def __repr__(self) -> str:
        """The report, so that a notebook shows it too."""
        kinds = ", ".join(sorted({shard.compression for shard in self.shards}))
        lines = [
            f"Shards:    {len(self.shards):,}, of {self.bytes:,} bytes (compression: {kinds})",
            f"Records:   {_number(self.records)}",
            f"Holds:     {'records that are no Examples' if self.holds == 'other' else self.holds}",
        ]
        if self.features:
            lines.append(f"Features:  {len(self.features):,}, inferred from {self.inferred_from}")
        if self.splits:
            splits = (f"{name} ({_number(records)})" for name, records in self.splits.items())
            lines.append(f"Splits:    {', '.join(splits)}")
        for key, names in self.label_names.items():
            some = ", ".join(names[:_LISTED]) + ", ..." * (len(names) > _LISTED)
            lines.append(f"Labels:    {key} has {len(names):,} names: {some}")
        lines += [f"Note:      {note}" for note in self.notes]
        return "\n".join(map(printable, [*lines, "", *self.snippet().rstrip().split("\n")]))


def _number(records: int | None) -> str:
    return "not counted" if records is None else f"{records:,}"


def inspect(
    path: Files,
    split: str | None = None,
    *,
    count: bool = True,
    progress: Callable[[int], None] | None = None,
    partial: bool = False,
) -> Summary:
    """Summarise a dataset, or without `split` all the splits of a TFDS folder.

    `progress` is told how many of the shards' bytes have been counted so far. `partial` is as in
    Dataset: with it, missing shards are listed in the notes, and without it they are an error.
    """
    source = Examples(as_patterns(path), split, partial=partial)
    listed, notices = source.listed(all_splits=True)
    raise_errors(notices, partial)
    manifest, prepared = source.manifest_of(listed), source.named_tfds()
    if source.tfds(manifest):  # its metadata answers all else, so only a read shows real shards
        next(chunks(source, manifest.shards[0]))
    found, report = infer(source, manifest), progress or (lambda _: None)

    def counted(shard: Shard, before: int) -> int:
        if (records := shard.records) is None:
            counts, _ = source.ranges(shard, Cut(), Settings(), lambda done: report(before + done))
            records = int(counts.sum())
        report(before + shard.size)
        return records

    shards, done = [], 0
    for shard in manifest.shards:
        records = counted(shard, done) if count else None
        shards.append(ShardSummary(shard.path, shard.size, shard.compression, records))
        done += shard.size
    return Summary(
        _files=source.patterns,
        _split=split,
        _partial=partial,
        shards=shards,
        records=sum(shard.records or 0 for shard in shards) if count else None,
        bytes=done,
        holds=found.holds,
        features=Features(found.features),
        label_names=source.label_names(),
        splits=prepared.splits if prepared else {},
        inferred_from=found.basis,
        notes=[notice.problem for notice in notices]
        + found.conflicts
        + found.warnings
        + found.hints,
    )
