"""Infers the columns of WebDataset shards from the extensions in a bounded sample of them.

The sample is the start of a few shards. It depends only on the files, not on their listed order.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from shardline_loader.errors import CorruptRecord, Error, printable
from shardline_loader.shards import Manifest, Shard
from shardline_workers.chunk import RECORD
from shardline_workers.features import FeatureSpec, Fixed, Image
from shardline_workers.storage import map_concurrently

from ..base import Schema, Source
from ..counted import chunks
from .samples import KEY, Samples

_SHARDS, _BYTES = 8, 8 * 2**20
_MAX_COLUMNS = 1024

# By the last part of an extension. The first two lists are those of the webdataset library.
_INTEGERS = ("cls", "cls2", "index", "inx", "id")
_TEXTS = ("txt", "text", "transcript")
_IMAGES = ("jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "jp2")
_NETPBM_IMAGES = ("pbm", "pgm", "ppm", "pnm")


@dataclass
class _Start:
    """What the first samples of one shard hold."""

    samples: int = 0
    extensions: Counter[str] = field(default_factory=Counter)  # how many samples have each
    damage: Error | None = None


def infer(source: Source, manifest: Manifest) -> Schema:
    """Damaged samples are left out, and raise only if no good one is found."""
    shards = manifest.filled(_SHARDS)
    read = partial(_start, source, _BYTES // max(1, len(shards)))
    starts = map_concurrently(read, shards, any(shard.remote for shard in shards))
    total = sum(start.samples for start in starts)
    if not total and (damage := next((start.damage for start in starts if start.damage), None)):
        raise damage
    counts = sum((start.extensions for start in starts), Counter[str]())
    features = {KEY: Fixed("str")} | {name: _spec(name) for name in sorted(counts) if name != KEY}
    hints = [
        printable(
            f"Only {counts[name]:,} of {total:,} samples have the member {name!r}, and the others "
            f"are bad records. Leave it out of features, or read it with {_with_default(name)!r}."
        )
        for name in features
        if counts[name] < total
    ]
    conflicts = []
    if len(counts) > _MAX_COLUMNS:
        conflicts.append(
            f"the samples have {len(counts):,} different extensions. A key ends at the first dot "
            "of a file's name, so rename files whose keys have dots, or give features."
        )
    return Schema(features, f"{total:,} samples", "WebDataset sample", hints, conflicts)


def _start(source: Source, budget: int, shard: Shard) -> _Start:
    start = _Start()
    try:
        for chunk in chunks(source, shard):
            start.damage = start.damage or next(iter(chunk.records.faults.values()), None)
            samples = chunk.without_faults().columns[RECORD]
            assert isinstance(samples, Samples)
            start.samples += len(samples)
            for name, mask in samples.keys().items():
                start.extensions[name] += len(samples) if mask is None else int(mask.sum())
            if (budget := budget - int(chunk.records.ranges["size"].sum())) <= 0:
                break
    except CorruptRecord as error:
        start.damage = start.damage or error
    return start


def _spec(extension: str) -> FeatureSpec:
    last = extension.rpartition(".")[2]
    if last in _IMAGES + _NETPBM_IMAGES:
        return Image()
    return Fixed("int64" if last in _INTEGERS else "str" if last in _TEXTS else "bytes")


def _with_default(extension: str) -> Fixed:
    dtype = spec.dtype if isinstance(spec := _spec(extension), Fixed) else "bytes"
    return Fixed(dtype, default={"int64": -1, "str": "", "bytes": b""}[dtype])
