"""How the commands that read TFRecord shards are told which."""

from collections.abc import Iterator

import click

from shardline_loader.manifest import Shard
from shardline_workers.files import patterns
from shardline_workers.reader import payloads
from shardline_workers.sources.examples import Examples

from ._terminal import progress

files_argument = click.argument("files", nargs=-1, required=True)
split_option = click.option("--split", metavar="NAME", help="The split of a TFDS folder.")
skip_option = click.option(
    "--skip", type=click.IntRange(min=0), default=0, help="Records to pass over first."
)


def find_shards(files: tuple[str, ...], split: str | None) -> list[Shard]:
    """Those that a Dataset would read."""
    return Examples(patterns(files), split).manifest().shards


def numbered_payloads(shards: list[Shard], skip: int) -> Iterator[tuple[Shard, int, bytes]]:
    """Each payload after the first `skip`, with its record's number in its shard."""
    records = ((shard, *record) for shard in shards for record in enumerate(payloads(shard)))
    if skip:
        with progress("Skipping", skip) as bar:
            for _ in zip(range(skip), records, strict=False):
                bar.update()
    return records
