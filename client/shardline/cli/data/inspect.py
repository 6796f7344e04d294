"""`shardline inspect`: prints a dataset's counts, sizes and features, and code that loads it."""

import click

import shardline as sl

from .. import _options
from .._terminal import byte_progress, echo, echo_json


@click.command(short_help="Show counts, sizes and features, and code that loads them.")
@_options.files
@_options.split
@_options.partial
@click.option("--no-count", is_flag=True, help="Don't count the records: read only a sample.")
@_options.json("Print one JSON object, with every shard.")
def inspect(
    files: tuple[str, ...], split: str | None, partial: bool, no_count: bool, as_json: bool
) -> None:
    """Summarise FILES: paths, folders, patterns or URLs of shards, or a TFDS folder.

    The shards may be TFRecord, ArrayRecord, Parquet or WebDataset tar files.
    The features are inferred from a sample. Counting walks the records' headers; to check their
    payloads too, use `shardline verify`.

    \b
    Examples:
      shardline inspect 'data/train-*'
      shardline inspect tensorflow_datasets/mnist --split train --json
    """
    size = 0 if no_count else sl.inspect(files, split, count=False, partial=partial).bytes
    with byte_progress("Counting", size) as bar:

        def report(done: int) -> None:
            bar.update(done - bar.n)

        summary = sl.inspect(files, split, count=not no_count, progress=report, partial=partial)
    if as_json:
        echo_json(summary.to_dict())
    else:
        echo(str(summary).rstrip("\n"))
