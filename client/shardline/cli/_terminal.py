"""Output helpers that the commands share: progress bars, safe text, JSON and batch summaries."""

import json
import threading
from collections.abc import Mapping
from typing import Any, NoReturn

import click
from tqdm import tqdm

from shardline_loader.credentials import hide_credentials
from shardline_loader.data import Array, Ragged
from shardline_loader.errors import printable

# tqdm's default is a multiprocessing lock, for which Python may start a resource tracker process.
tqdm.set_lock(threading.RLock())


def progress(label: str, total: int | None = None) -> "tqdm[NoReturn]":
    """A progress bar of records on standard error, if that is a terminal. Erased when closed."""
    return tqdm(
        desc=label, total=total, unit=" records", unit_scale=True, leave=False, disable=None
    )


def byte_progress(label: str, total: int) -> "tqdm[NoReturn]":
    """Like `progress`, but counts bytes."""
    return tqdm(desc=label, total=total, unit="B", unit_scale=True, leave=False, disable=None)


def escaped(text: str) -> str:
    """Escapes control characters except newlines. Pass a user's text through `printable` first."""
    return "\n".join(map(printable, text.split("\n")))


def echo(text: str) -> None:
    """Prints text with its control characters escaped."""
    click.echo(escaped(text))


def echo_json(value: Any) -> None:
    """Prints `value` as one line of ASCII JSON."""
    click.echo(json.dumps(_paths_hidden(value), allow_nan=False).replace("\x7f", "\\u007f"))


def _paths_hidden(value: Any) -> Any:
    """The JSON value, with its URLs' credentials removed. Records' bytes are in base64."""
    if isinstance(value, dict):
        return {key: _paths_hidden(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_paths_hidden, value))
    return hide_credentials(value) if isinstance(value, str) else value


def counted(number: int, noun: str) -> str:
    """Formats a count with its noun, such as "1 shard" or "1,024 shards"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def describe_batch(batch: Mapping[str, Any]) -> str:
    """Returns a line for each column, with its dtype and shape."""
    columns = [(printable(name), _describe(column)) for name, column in batch.items()]
    width = max(len(name) for name, _ in columns)
    return "\n".join(f"    {name:{width}}  {description}" for name, description in columns)


def _describe(column: Array | Ragged) -> str:
    if not isinstance(column, Ragged):
        return f"{_dtype(column)} {column.shape}"
    lengths = column.lengths
    return (
        f"{_dtype(column.values)} Ragged, {len(column):,} rows "
        f"of {lengths.min():,} to {lengths.max():,} values"
    )


def _dtype(array: Array) -> str:
    if array.dtype == object and array.size:
        return type(array.flat[0]).__name__
    return array.dtype.name
