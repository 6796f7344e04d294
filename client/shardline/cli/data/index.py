"""`shardline index`: builds each shard's index of record sizes, and stores it beside the shard.

With stored indexes, a job can count and locate records without scanning the shards first. A
compressed shard also gets checkpoints, with which it is read as ranges.
"""

import functools
import os
from dataclasses import asdict

import click

from shardline_loader.errors import printable
from shardline_workers.listing import raise_errors
from shardline_workers.storage import decompress

from .. import _options
from .._terminal import echo_json
from ._shards import find_source, in_parallel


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
    """Index FILES: paths, folders, patterns or URLs of shards, or a TFDS folder's splits.

    The indexes go in a folder named _shardline beside the shards, and hold for any copy of both.
    Remote TFRecord and tar shards need them for len() and for several ranks. Those in gzip or zlib
    also get checkpoints, which let a loader start anywhere in them. Parquet and ArrayRecord files
    need neither. Exits with 1 if a shard is cut short.

    \b
    Examples:
      shardline index 's3://bucket/train-*'
      shardline index tensorflow_datasets/mnist --split train
    """
    source = find_source(files, split, partial)
    shards, diagnostics = source.list_shards(all_splits=True)
    raise_errors(diagnostics, partial)
    store = functools.partial(source.store_index, force=force)
    outcomes = in_parallel("Indexing", store, shards, threads)
    records = sum(outcome.records for outcome in outcomes)
    if as_json:
        echo_json({"records": records, "shards": list(map(asdict, outcomes))})
    else:
        built = sum(outcome.built for outcome in outcomes)
        folders = sorted({os.path.dirname(outcome.index) for outcome in outcomes if outcome.index})
        more = f" and {len(folders) - 1:,} more" if len(folders) > 1 else ""
        click.echo(f"Shards:  {len(outcomes):,}\nRecords: {records:,}")
        if folders:
            click.echo(f"Indexes: {built:,} built, {len(outcomes) - built:,} up to date")
            click.echo(f"Folder:  {printable(folders[0])}{more}")
        else:
            click.echo("Indexes: none are needed, since these files have their own")
    if cut := [printable(outcome.path) for outcome in outcomes if outcome.cut_short]:
        raise click.ClickException(
            f"cut short, and indexed up to the cut: {', '.join(cut)}. {decompress.REMEDY}."
        )
