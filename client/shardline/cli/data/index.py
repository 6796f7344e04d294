"""`shardline index`: builds each shard's index of record sizes, and stores it beside the shard.

With stored indexes, a job can count and locate records without scanning the shards first. A
compressed shard also gets checkpoints, with which it is read as ranges.
"""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass

import click
import numpy as np

from shardline_loader.data import Array
from shardline_loader.errors import printable
from shardline_loader.shards import Shard
from shardline_workers.listing import raise_errors
from shardline_workers.sources import (
    Examples,
    UnusableIndex,
    checkpoints,
    checkpoints_path,
    framing,
    load_stored,
    store,
    stored_path,
)
from shardline_workers.storage import as_patterns, decompress

from .. import _options
from .._terminal import echo_json
from ._shards import in_parallel

_LARGEST_RECORD = 2**31 - 1  # an index must work with any max_record_bytes


@dataclass
class _IndexResult:
    """The result for one shard. The field names are keys of the JSON output."""

    path: str
    index: str
    built: bool
    records: int = 0
    cut_short: bool = False
    checkpoints: str | None = None  # their path, for a compressed shard

    def counting(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """Yields each block of record sizes, and counts the records.

        A size of 0 marks where the shard is truncated.
        """
        for sizes in blocks:
            self.records += int(np.count_nonzero(sizes))
            self.cut_short = not sizes.all()
            yield sizes


@click.command(short_help="Store indexes with the shards, so that no job has to count them.")
@_options.files
@_options.split
@_options.partial
@_options.number("--threads", default=8, help="Shards to read at once.")
@click.option("--force", is_flag=True, help="Also rebuild the indexes that seem up to date.")
@_options.json()
def index(
    files: tuple[str, ...],
    split: str | None,
    partial: bool,
    threads: int,
    force: bool,
    as_json: bool,
) -> None:
    """Index FILES: paths, folders, patterns or URLs of TFRecord shards, or a TFDS folder's splits.

    The indexes go in a folder named _shardline beside the shards, and hold for any copy of both.
    Remote shards need them for len() and for several ranks. Compressed shards also get checkpoints,
    which let a loader start anywhere in them. Exits with 1 if a shard is cut short.

    \b
    Examples:
      shardline index 's3://bucket/train-*'
      shardline index tensorflow_datasets/mnist --split train
    """
    shards, diagnostics = Examples(as_patterns(files), split, partial=partial).list_shards(
        all_splits=True
    )
    raise_errors(diagnostics, partial)
    outcomes = in_parallel("Indexing", functools.partial(_index_one, force=force), shards, threads)
    records = sum(outcome.records for outcome in outcomes)
    if as_json:
        echo_json({"records": records, "shards": list(map(asdict, outcomes))})
    else:
        built = sum(outcome.built for outcome in outcomes)
        folders = sorted({os.path.dirname(outcome.index) for outcome in outcomes})
        more = f" and {len(folders) - 1:,} more" if len(folders) > 1 else ""
        click.echo(f"Shards:  {len(outcomes):,}\nRecords: {records:,}")
        click.echo(f"Indexes: {built:,} built, {len(outcomes) - built:,} up to date")
        click.echo(f"Folder:  {printable(folders[0])}{more}")
    if cut := [printable(outcome.path) for outcome in outcomes if outcome.cut_short]:
        raise click.ClickException(
            f"cut short, and indexed up to the cut: {', '.join(cut)}. {decompress.REMEDY}."
        )


def _index_one(shard: Shard, advance: Callable[[int], None], force: bool) -> _IndexResult:
    """Builds and stores a shard's index and checkpoints, unless they are valid and not forced."""
    compressed = shard.compression != "none"

    def scan_sizes() -> Iterator[Array]:
        before, blocks = 0, functools.partial(framing.blocks, limit=_LARGEST_RECORD)
        scan = (
            checkpoints.storing(shard, blocks)
            if compressed
            else framing.record_sizes(shard, _LARGEST_RECORD)
        )
        for sizes, done in scan:
            advance(done - before)
            before = done
            yield sizes

    def result(built: bool) -> _IndexResult:
        own = checkpoints_path(shard) if compressed else None
        return _IndexResult(shard.path, stored_path(shard), built, checkpoints=own)

    if not force:
        with suppress(UnusableIndex):
            if compressed:
                checkpoints.check_stored(shard)
            for _ in (outcome := result(built=False)).counting(load_stored(shard)):
                pass
            advance(shard.size)
            return outcome
    store(shard, (outcome := result(built=True)).counting(scan_sizes()))
    return outcome
