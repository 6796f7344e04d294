"""`sl.inspect`, which reports what a dataset holds and suggests code that loads it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from shardline_loader.errors import printable
from shardline_loader.shards import Compression, Cut, Manifest, Shard, kept_in, narrowed
from shardline_loader.tasks import Settings

from ..features import Features, FeatureSpec
from ..sources import Examples, ShardFiles, chunks, narrowed_here, source_of
from ..storage import Files, as_patterns
from .infer_features import infer

_LISTED = 8


@dataclass(frozen=True)
class ShardSummary:
    """One shard of an inspected dataset.

    Attributes:
        path: The absolute path or the URL.
        bytes: The size of the file.
        compression: "none", or that of the whole file, such as "gzip".
        records: The number of its records that the split has, or None with `count=False`.
    """

    path: str
    bytes: int
    compression: Compression
    records: int | None


@dataclass(frozen=True, repr=False)
class Summary:
    """The result of `sl.inspect`. Print it for a report.

    Attributes:
        shards: Each shard's `path`, `bytes`, `compression` and `records`.
        records: The total number of records, or None with `count=False`.
        bytes: The total size of the files.
        holds: What the records are: "Example", "SequenceExample", "Parquet row",
            "WebDataset sample" or "other".
        features: The inferred specs, which can be passed to `Dataset` as `features`.
        label_names: The class names for each label's key, from TFDS metadata.
        splits: For a TFDS folder, each split's number of records, or None if it is not stated.
        inferred_from: What the specs are based on, such as "a sample of 1,000 records".
        notes: Warnings and hints, such as about skipped files or keys that were left out.
    """

    _source: ShardFiles
    _split: str | None
    shards: list[ShardSummary]
    records: int | None
    bytes: int
    holds: str
    features: dict[str, FeatureSpec]
    label_names: dict[str, list[str]]
    splits: dict[str, int | None]
    inferred_from: str
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as JSON-serializable data, with each spec as a string of code."""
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
        """Return Python code that loads the dataset.

        If no split was named and there are several, the code reads "train", or else the first.
        """
        source, files = self._source, self._source.patterns
        arguments = [repr(files[0] if len(files) == 1 else list(files))]
        held = [name for name, records in self.splits.items() if records != 0]
        split = self._split or ("train" if "train" in held else next(iter(held), None))
        if self.features and split:
            arguments.append(f"split={split!r}")
        elif split:  # which from_records does not take
            arguments = [repr([shard.path for shard in self.shards])]
        if source.partial:
            arguments.append("partial=True")
        if self.features:
            arguments.append(f"{source.features_argument}={self.features!r}")
        unparsed = not (source.keyed or self.features)
        maker = "sl.Dataset.from_records" if unparsed else f"sl.{source.constructor}"
        return (
            f"import shardline as sl\n\ndataset = {maker}({', '.join(arguments)})\n"
            "with sl.Loader(dataset, batch_size=32) as loader:\n"
            "    batch = next(iter(loader), None)\n"
        )

    def __repr__(self) -> str:
        """The report. It is the repr so that a notebook shows it too."""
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
    """Summarise a dataset's files: their shards, record counts and inferred feature specs.

    The files may be TFRecord, ArrayRecord, Parquet or WebDataset tar, which their contents show.

    Print the result for a report. Its attributes are `shards`, `records`, `bytes`, `holds`,
    `features`, `label_names`, `splits`, `inferred_from` and `notes`. Its `snippet()` returns code
    that loads the dataset, and `to_dict()` returns data for JSON.

    Args:
        path: A path, pattern, folder or URL, or a list of them, as `files` in `Dataset`.
        split: The split of a folder to inspect, or slices and sums as in `Dataset`. By default, all
            splits of a TFDS folder.
        count: Whether to count the records, which scans each shard that has no index or TFDS count.
        progress: A function that is called with the number of the shards' bytes counted so far.
        partial: Whether to list missing or empty shards in the notes, instead of raising an error.

    Example:
        >>> with sl.Writer("train", shards=2) as writer:
        ...     for number in range(10):
        ...         writer.write({"id": number})
        >>> summary = sl.inspect("train-*")
        >>> len(summary.shards), summary.records, summary.holds, list(summary.features)
        (2, 10, 'Example', ['id'])
    """
    source = source_of(as_patterns(path), split, partial)
    manifest, diagnostics = source.manifest_and_notes(all_splits=True)
    prepared = None
    if isinstance(source, Examples) and source.tfds(manifest):
        prepared = source.named_tfds()
        next(chunks(source, manifest.shards[0]))  # the rest comes from metadata, so check a shard
    found = infer(source, manifest)
    shards = _summaries(source, manifest, count, progress or (lambda _: None))
    notes = [diagnostic.problem for diagnostic in diagnostics]
    if manifest.terms and not found.features:
        notes.append("from_records takes no split=, so the code reads these shards whole.")
    return Summary(
        _source=source,
        _split=split,
        shards=shards,
        records=sum(shard.records or 0 for shard in shards) if count else None,
        bytes=sum(shard.bytes for shard in shards),
        holds=found.holds,
        features=Features(found.features),
        label_names=source.label_names(),
        splits=prepared.splits if prepared else {},
        inferred_from=found.inferred_from,
        notes=notes + found.conflicts + found.warnings + found.hints,
    )


def _summaries(
    source: ShardFiles, manifest: Manifest, count: bool, report: Callable[[int], None]
) -> list[ShardSummary]:
    """Each file that the split uses, once, with the number of records that it supplies."""
    counts: dict[str, int] = {}
    done = 0

    def records_in(shard: Shard) -> int:
        nonlocal done
        if shard.part:
            return shard.records or 0
        if shard.path not in counts:
            if (records := shard.records) is None:
                ranges, _ = source.ranges(shard, Cut(), Settings(), lambda n: report(done + n))
                records = int(ranges.sum())
            counts[shard.path] = records
            done += shard.size
            report(done)
        return counts[shard.path]

    if count:
        manifest = narrowed(manifest, (), lambda shards: list(map(records_in, shards)))
    elif all(shard.records is not None for shard in manifest.shards):
        manifest = narrowed_here(source, manifest)  # which then reads nothing
    kept: Counter[str] = Counter()
    for shard in manifest.shards if count else ():
        kept[shard.path] += kept_in(shard, records_in(shard))
    return [
        ShardSummary(path, shard.size, shard.compression, kept[path] if count else None)
        for path, shard in {shard.path: shard.file for shard in manifest.shards}.items()
    ]
