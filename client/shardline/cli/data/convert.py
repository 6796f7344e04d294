"""`shardline convert`: writes images, arrays or other shards as shards of equal record counts."""

import os
import random
from collections.abc import Iterable, Iterator

import click

import shardline as sl
from shardline_loader.errors import printable
from shardline_workers.features import Features
from shardline_workers.listing import shards_named
from shardline_workers.storage import writing

from .. import _options
from .._terminal import counted, echo, echo_json, progress
from ._convert_inputs import KINDS, Input, open_input
from ._disk_shuffle import interleaved_for_writer, shuffled

_SHARD_BYTES = 128 * 2**20


@click.command(short_help="Write images, arrays or other shards as even shards.")
@click.argument("inputs", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=_options.LocalPath(),
    required=True,
    metavar="PREFIX",
    help="The shards are PREFIX-00000-of-0000N. None may exist yet.",
)
@_options.number("--shards", help="How many to write.  [default: one per 128 MiB of input]")
@click.option("--shuffle", is_flag=True, help="Write the records in a random order.")
@_options.number("--seed", least=0, help="Decides that order.  [default: 0]")
@click.option(
    "--compression", type=click.Choice(["gzip", "zlib"]), help="Of each shard.  [default: none]"
)
@_options.keys("Take only this array of a .npz file, or column of Parquet or tar. Repeatable.")
@_options.split
@_options.partial
@click.option(
    "--from", "kind", type=click.Choice(KINDS), help="What INPUTS are.  [default: detected]"
)
@_options.json()
def convert(
    inputs: tuple[str, ...],
    output: str,
    shards: int | None,
    shuffle: bool,
    seed: int | None,
    compression: str | None,
    keys: tuple[str, ...],
    split: str | None,
    partial: bool,
    kind: str | None,
    as_json: bool,
) -> None:
    """Write INPUTS as TFRecord shards of equal counts, and print the code that reads them back.

    INPUTS are images (in a folder for each class, if they have labels), a .npz file, an idx file of
    images with that of their labels, or other shards: TFRecord, ArrayRecord, Parquet or WebDataset
    tar. Image files, values and records are kept exactly as they are, and in their order unless
    shuffled. A null leaves its key out.

    \b
    Examples:
      shardline convert photos -o data/train --shuffle
      shardline convert mnist.npz -k x_train -k y_train -o data/train
      shardline convert train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz -o data/train
      shardline convert 'old/part-*' -o data/train --shards 64 --compression gzip
    """
    if seed is not None and not shuffle:
        raise click.UsageError("--seed needs --shuffle.")
    if not os.path.basename(output) or os.path.isdir(output):
        raise click.UsageError(
            f"--output must end in a name for the shards, such as data/train, unlike {output!r}."
        )
    source = open_input(inputs, kind, keys, split, partial)
    shards = shards or max(1, -(-source.size // _SHARD_BYTES))
    _refuse_overwriting(output, source)
    with writing(output), sl.Writer(output, shards, compression) as writer:
        # Temporary files go beside the output, since the system's folder may be too small.
        folder, count = os.path.dirname(os.path.abspath(writer.paths[0])), 0
        payloads = _with_progress("Reading", source.payloads, source.count)
        if shuffle:
            ordered = shuffled(payloads, random.Random(seed or 0), folder)
        else:
            ordered = interleaved_for_writer(payloads, shards, folder)
        for payload in _with_progress("Writing", ordered, source.count):
            writer.write(payload)
            count += 1
    _report(output, writer.paths, count, source, as_json)


def _refuse_overwriting(output: str, source: Input) -> None:
    if taken := min(shards_named(output), default=None):
        is_input = os.path.realpath(taken) in map(os.path.realpath, source.paths)
        raise click.UsageError(
            f"{printable(taken)} {'is part of the input' if is_input else 'exists'}, and is never "
            "overwritten. Give --output another name."
        )


def _with_progress(label: str, payloads: Iterable[bytes], count: int | None) -> Iterator[bytes]:
    with progress(label, count) as bar:
        for payload in payloads:
            yield payload
            bar.update()


def _report(output: str, paths: list[str], count: int, source: Input, as_json: bool) -> None:
    """Prints what was written, and the code that reads it back."""
    code = f"dataset = sl.Dataset.from_records({output!r})"
    if source.features:
        code = f"dataset = sl.Dataset({output!r}, features={Features(source.features)!r})"
    if source.label_names:
        code += f"\nlabel_names = {source.label_names!r}"
    code = f"import shardline as sl\n\n{code}"
    if as_json:
        features = {name: f"sl.{spec!r}" for name, spec in source.features.items()}
        found = {"shards": paths, "records": count, "features": features}
        echo_json(found | {"label_names": source.label_names, "snippet": code + "\n"})
    else:
        wrote = f"Wrote {counted(count, 'record')} to {counted(len(paths), 'shard')}"
        echo(f"{wrote}. To read them:\n\n{code}")
