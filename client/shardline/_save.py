"""`sl.save`, which runs a dataset's transforms on the workers and stores the rows as shards.

This file checks the arguments, drives a Loader and shows the progress. `shardline_workers.writing`
encodes the rows and writes the shards.
"""

import copy
import os
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from shardline_loader.checks import whole_number
from shardline_loader.errors import Error, Refused, printable
from shardline_loader.shards import is_url
from shardline_workers.dataset import Dataset
from shardline_workers.listing import MAX_SHARDS, shards_named
from shardline_workers.mix import Mix
from shardline_workers.storage import PathName, storage_of
from shardline_workers.writing import (
    BATCH_SIZE,
    Block,
    EncodedRows,
    Encoder,
    StagedSet,
    by_count,
    by_size,
    checked_compression,
    checked_prefix,
)

from ._loader import Loader
from ._options import Options
from ._service import remote


def save(
    dataset: Dataset,
    path: PathName,
    shards: int | None = None,
    compression: str | None = None,
    workers: int | None = None,
    address: str | None = None,
    *,
    auth_key: remote.AuthKey | None = None,
    options: Options | None = None,
    skip_errors: int = 0,
) -> list[str]:
    """Run a dataset's transforms once, on the workers, and write its rows to shards in order.

    `Dataset(path)` then gives the same columns, dtypes, shapes and containers, with no `features=`.
    The shards are TFRecord files of Examples named `path-00000-of-0000N`, with stored indexes. They
    replace any set of that name, and appear whole or not at all. Returns their paths.

    Args:
        dataset: The Dataset to save. Random transforms draw as with seed 0 in epoch 0.
        path: A local path or a URL that ends in a name for the shards, such as "data/train".
        shards: The number of shards, which get about equal sizes. By default, one for each 128 MiB.
        compression: None, "gzip" or "zlib".
        workers, address, auth_key, options, skip_errors: As in `Loader`.

    Example:
        >>> words = sl.Dataset.from_arrays(
        ...     {"text": ["hi", "there"]},
        ...     transform=lambda row: {"tokens": list(row["text"].encode())},
        ...     outputs={"tokens": sl.VarLen("int32")},
        ... )
        >>> sl.save(words, "tokenized/train", workers=0)
        ['tokenized/train-00000-of-00001']
        >>> sl.Dataset("tokenized/train").head(1)
        [{'tokens': array([104, 105], dtype=int32)}]
    """
    if isinstance(dataset, Mix):
        raise Refused("a Mix is endless, so it can't be saved. Save each dataset, and mix those.")
    if not isinstance(dataset, Dataset):
        raise TypeError(f"save takes an sl.Dataset and then a path, not {dataset!r:.80}")
    if shards is not None and (shards := whole_number("shards", shards, 1)) > MAX_SHARDS:
        raise ValueError(f"shards must be at most {MAX_SHARDS:,}, not {shards:,}")
    compression, prefix = checked_compression(compression), checked_prefix(path)
    loader_of = partial(
        Loader,
        workers=workers,
        address=address,
        auth_key=auth_key,
        rank=0,
        world_size=1,
        skip_errors=skip_errors,
        options=options,
    )
    encoded = copy.copy(dataset)
    encoded._pipeline = replace(dataset._pipeline, encoder=Encoder())
    loader, rows = loader_of(encoded, BATCH_SIZE), EncodedRows()
    _check_path(prefix)
    _refuse_own_source(dataset, prefix)
    shown = (options or Options()).progress and sys.stderr.isatty()
    with StagedSet(prefix) as new:
        total = _row_count(loader_of(dataset, 1)) if shown else None
        with loader, closing(_tracked(rows.blocks(loader), "saving", total, shown)) as blocks:
            staged = new.write(blocks, by_size, None if shards else compression)
        if not staged:
            raise Refused(
                f"the dataset has no rows, so nothing was saved to '{printable(prefix)}'. Check "
                "its files, and the conditions of sl.Filter and sl.FlatMap."
            )
        if shards:  # equal shards can be cut only now that the total size is known
            limits = by_count(shards, new.records, new.size)
            with closing(_tracked(new.drain(staged), "sharding", new.records, shown)) as blocks:
                staged = new.write(blocks, limits, compression)
            staged += new.write_empty(shards - len(staged), compression)
        return new.publish(staged, rows.features)


def _check_path(prefix: str) -> None:
    if prefix.startswith(("http://", "https://")):
        raise Refused(
            f"'{printable(prefix)}' can't be written over HTTP. Save to a folder, or to a URL such "
            "as s3://BUCKET/NAME."
        )
    is_bucket = is_url(prefix) and prefix.count("/") < 3
    if kind := "folder" if is_bucket else storage_of(prefix).kind(prefix):
        example = os.path.join(prefix, "train") if kind == "folder" else f"{prefix}-saved"
        raise Refused(
            f"'{printable(prefix)}' is a {kind}, which sl.Dataset would read in place of the "
            f"shards. End the path in a name for them, such as '{printable(example)}'."
        )


def _refuse_own_source(dataset: Dataset, prefix: str) -> None:
    """A save that is killed while it replaces its own source would leave neither set."""

    def real(path: str) -> str:
        return path if is_url(path) else os.path.realpath(path)

    if not (replaced := set(map(real, shards_named(prefix)))):
        return
    try:
        sources = dataset._pipeline.source.manifest().shards
    except Error:  # only a service's workers can see them, or else the Loader raises this again
        return
    if shared := replaced & {real(shard.path) for shard in sources}:
        raise Refused(
            f"the dataset reads {printable(min(shared))}, which saving to '{printable(prefix)}' "
            "would replace. Save to another path, or leave that set out of the dataset's files."
        )


def _row_count(loader: Loader) -> int | None:
    with loader, suppress(TypeError):  # as with a Filter
        return len(loader)
    return None


def _tracked(
    blocks: Iterator[Block], label: str, total: int | None, shown: bool
) -> Generator[Block, None, None]:
    """The blocks, with a progress bar of their rows if it is `shown`."""
    if not shown:
        yield from blocks
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=" rows", unit_scale=True) as bar:
        for block in blocks:
            yield block
            bar.update(len(block.sizes))
