"""Finds a command's shards, and works through them with a progress bar."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

import shardline as sl
from shardline_loader.shards import Cut, Shard, kept_in
from shardline_loader.tasks import Settings
from shardline_workers import sources
from shardline_workers.features import FeatureSpec, Parse, ParseKeyed
from shardline_workers.sources import ShardFiles
from shardline_workers.storage import as_patterns

from .._terminal import byte_progress

Result = TypeVar("Result")


def find_source(files: tuple[str, ...], split: str | None, partial: bool) -> ShardFiles:
    """Returns the source for these files, in whichever format they are."""
    return sources.source_of(as_patterns(files), split, partial)


def find_dataset(
    files: tuple[str, ...],
    split: str | None,
    partial: bool,
    features: Mapping[str, FeatureSpec] | None = None,
) -> sl.Dataset:
    """Returns the Dataset of these files, in whichever format they are."""
    source = find_source(files, split, partial)
    parser = ParseKeyed if source.keyed else Parse
    return sl.Dataset._of(source, features, parser=parser)


def shards_of(source: ShardFiles) -> list[Shard]:
    """Returns the shards that a Dataset of this source would read."""
    return sources.narrowed_here(source, source.manifest()).shards


def kept_bytes(source: ShardFiles, shard: Shard) -> int:
    """The shard's size or, if a slice takes only some of its records, their share of it."""
    if not shard.subset:
        return shard.size
    if (records := shard.records) is None:
        records = int(sources.shard_table(source, shard, Cut(), Settings()).records[-1])
    return shard.size * kept_in(shard, records) // max(1, records)


def in_parallel(
    label: str,
    work: Callable[[Shard, Callable[[int], None]], Result],
    shards: list[Shard],
    threads: int,
) -> list[Result]:
    """Calls `work(shard, advance)` for each shard in threads, and returns the results in order.

    `work` calls `advance(n)` after reading n more bytes. That updates the progress bar, and raises
    CancelledError once the run has failed or been interrupted. Threads are enough, since reading,
    decompression and the CRCs all release the GIL.
    """
    ended, lock = threading.Event(), threading.Lock()
    size = sum(shard.size for shard in shards)
    with byte_progress(label, size) as bar, ThreadPoolExecutor(threads) as pool:

        def advance(size: int) -> None:
            if ended.is_set():
                raise CancelledError
            with lock:
                bar.update(size)

        try:
            return list(pool.map(lambda shard: work(shard, advance), shards))
        finally:
            ended.set()
