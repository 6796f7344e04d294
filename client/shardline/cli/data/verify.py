"""`shardline verify`: checks every record, lists all damage, and can copy out the good records."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict

import click

from shardline._cpus import usable_cpus
from shardline_loader.errors import place, printable
from shardline_loader.shards import Compression, Shard
from shardline_workers.sources import Damage, ShardFiles
from shardline_workers.storage import PendingFile, compressor, writing

from .. import _options
from .._terminal import counted, echo, echo_json
from ._shards import find_source, in_parallel


@click.command(short_help="Check every record, and list all damage.")
@_options.files
@_options.split
@_options.partial
@click.option(
    "--copy-to",
    type=_options.LocalPath(file_okay=False),
    metavar="FOLDER",
    help="Copy each shard's good records to a new file of the same name in this folder.",
)
@_options.number(
    "--threads", default=usable_cpus, show_default="one per CPU", help="Shards to check at once."
)
@_options.json()
def verify(
    files: tuple[str, ...],
    split: str | None,
    partial: bool,
    copy_to: str | None,
    threads: int,
    as_json: bool,
) -> None:
    """Read every record in FILES, check all their checksums, and list each damaged place.

    Missing and empty shards, and files that are passed over, are listed too. The exit code is 1 if
    there is damage, even after a copy, or if loading would refuse FILES. They are never changed.

    \b
    Examples:
      shardline verify 'data/train-*'
      shardline verify data --copy-to repaired
    """
    source = find_source(files, split, partial)
    shards, diagnostics = source.list_shards()
    errors = [diagnostic for diagnostic in diagnostics if diagnostic.is_error(partial)]
    notes = [diagnostic.problem for diagnostic in diagnostics if not diagnostic.is_error(partial)]
    copies = [] if copy_to is None else _copy_paths(shards, copy_to)
    results = _check_all(source, shards, copies, threads)
    records = sum(good for good, _ in results)
    damage = [found for _, places in results for found in places]
    if as_json:
        file_errors = [Damage(error.path, 0, 0, error.kind, 0, str(error)) for error in errors]
        places = list(map(asdict, file_errors + damage))
        totals = {"shards": len(shards), "records": records}
        echo_json(totals | {"damage": places, "copies": copies, "notes": notes})
    else:
        for line in [*(f"Note: {printable(note)}" for note in notes), *map(str, errors)]:
            echo(line)
        for found in damage:
            echo(_describe(found))
        verdicts = [counted(len(errors), "problem") + " with the files"] if errors else []
        verdicts += [counted(len(damage), "damaged place")] if damage else []
        verdict = ", ".join(verdicts) or "no damage"
        echo(f"{counted(len(shards), 'shard')}, {counted(records, 'good record')}, {verdict}.")
        if copy_to is not None:
            echo(f"Copied the good records to {printable(copy_to)}.")
        elif any(found.lost_bytes or found.kind != "unreadable" for found in damage):
            echo("To keep the good records, add --copy-to FOLDER.")
    if damage or errors:
        raise click.exceptions.Exit(1)


def _copy_paths(shards: list[Shard], folder: str) -> list[str]:
    """Returns the path of each shard's copy. Subfolders are kept, so equal names don't clash."""
    # A URL's scheme and host count as folders.
    names = [os.path.join("/", shard.path.replace("://", "/")) for shard in shards]
    root = os.path.commonpath([os.path.dirname(os.path.normpath(name)) for name in names])
    paths = [os.path.join(folder, os.path.relpath(name, root)) for name in names]
    if taken := next(filter(os.path.lexists, paths), None):
        raise click.UsageError(
            f"{printable(taken)} exists, and is never overwritten. Give --copy-to a new folder."
        )
    return paths


def _check_all(
    source: ShardFiles, shards: list[Shard], copies: list[str], threads: int
) -> list[tuple[int, list[Damage]]]:
    """Returns each shard's count of good records, and its damage. Writes `copies`, if any."""
    copy_of = dict(zip((shard.path for shard in shards), copies, strict=False))

    def check(shard: Shard, advance: Callable[[int], None]) -> tuple[int, list[Damage]]:
        records, damage = 0, []
        with _copying(copy_of.get(shard.path), shard.compression) as keep:
            for found in source.scan(shard, advance):
                if isinstance(found, Damage):
                    damage.append(found)
                else:
                    records += found.count
                    if found.data is not None:
                        keep(found.data)
                    elif copies:
                        raise click.UsageError(
                            "--copy-to copies only TFRecord and tar files. To keep these files' "
                            "good records, write them with sl.save(..., skip_errors=)."
                        )
        return records, damage

    return in_parallel("Verifying", check, shards, threads)


@contextmanager
def _copying(
    path: str | None, compression: Compression
) -> Iterator[Callable[[bytes | bytearray], object]]:
    """Yields a function that appends records, as they are stored, to the file `path`.

    The file appears only once it is complete. If `path` is None, the function does nothing.
    """
    if path is None:
        yield lambda _: None
        return
    with writing(path), ExitStack() as stack:
        pending = PendingFile(path)
        stack.callback(pending.discard)
        if compression == "none":
            yield pending.file.write
        else:
            codec = compressor(compression)
            yield lambda data: pending.file.write(codec.compress(data))
            pending.file.write(codec.flush())
        pending.file.flush()
        os.fsync(pending.file.fileno())
        pending.publish()


def _describe(damage: Damage) -> str:
    line = f"{place(damage.path, damage.record, damage.offset)}: {damage.problem}."
    if not damage.lost_bytes:
        return line
    last = damage.offset + damage.lost_bytes - 1
    return f"{line} Lost: {counted(damage.lost_bytes, 'byte')}, {damage.offset:,} to {last:,}."
