"""`shardline cat`: prints records as they are stored, as text or as JSON lines."""

import base64
import math
import sys
from collections.abc import Iterable
from itertools import islice
from typing import Any

import click
import numpy as np

from shardline_loader.errors import printable
from shardline_workers.parsing import BYTES, FLOAT, INT64

from .. import _options
from .._terminal import counted, echo, echo_json
from ._record_contents import DOUBLE, Contents, StoredFeature, contents_of
from ._records import records_of
from ._shards import find_source, shards_of

_KINDS = {0: "unset", BYTES: "bytes", FLOAT: "float32", DOUBLE: "float64", INT64: "int64"}
# Without --full, longer values are shortened to these limits.
_MAX_VALUES, _MAX_STEPS, _MAX_CHARACTERS, _MAX_BYTES = 8, 4, 60, 16
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


@click.command(short_help="Print records.")
@_options.files
@_options.split
@_options.partial
@_options.number("-n", "--count", least=0, help="Records to print.  [default: all]")
@_options.skip
@_options.keys("Print only this key. Repeatable.")
@click.option("--full", is_flag=True, help="Don't shorten long values.")
@click.option("--raw", is_flag=True, help="Print the payloads as bytes, unparsed.")
@_options.json("Print a line of JSON for each record.")
def cat(
    files: tuple[str, ...],
    split: str | None,
    partial: bool,
    count: int | None,
    skip: int,
    keys: tuple[str, ...],
    full: bool,
    raw: bool,
    as_json: bool,
) -> None:
    """Print the records of FILES: Examples, Parquet rows and tar samples by key, others as bytes.

    JSON is never shortened. In it, bytes are base64, and floats that are not finite are the
    strings "NaN", "Infinity" and "-Infinity".

    \b
    Examples:
      shardline cat data -n 3
      shardline cat data --skip 1000 -n 10 -k label --json
    """
    if raw and keys:
        raise click.UsageError("--raw leaves the records unparsed, so it can't take --key.")
    source = find_source(files, split, partial)
    if raw and source.keyed:
        raise click.UsageError("--raw prints payloads, which only TFRecord and ArrayRecord have.")
    records = records_of(source, shards_of(source), skip)
    seen: set[str] = set()
    printed = 0
    most = None if count is None else min(count, sys.maxsize)  # islice's upper limit
    for path, number, payload in islice(records, most):
        contents = None if raw else contents_of(payload)
        if contents and keys:
            seen.update(contents.lists, contents.steps)
            contents = contents.only(keys)
        if as_json:
            echo_json({"path": path, "record": number} | _as_json(payload, contents))
        else:
            size = f", {counted(len(payload), 'byte')}" if isinstance(payload, bytes) else ""
            echo(f"{printable(path)}: record {number:,}{size}")
            echo("".join(f"    {line}\n" for line in _as_lines(payload, contents, full)))
        printed += 1
    if printed and (missing := [key for key in keys if key not in seen]):
        raise click.ClickException(
            f"none of these records has the key {missing[0]!r}. "
            f"Their keys: {', '.join(map(repr, sorted(seen))) or 'none'}."
        )


def _as_json(payload: Any, contents: Contents | None) -> dict[str, Any]:
    if contents is None:
        return {"bytes": base64.b64encode(payload).decode()}
    found: dict[str, Any] = {"features": {k: _json_list(v) for k, v in contents.lists.items()}}
    if contents.steps:
        found["feature_lists"] = {k: list(map(_json_list, v)) for k, v in contents.steps.items()}
    return found


def _json_list(stored: StoredFeature) -> dict[str, list[Any]]:
    kind, values = stored
    return {_KINDS[kind]: list(map(_json_value, values))} if kind or values else {}


def _json_value(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if value is None or math.isfinite(value) else _NOT_FINITE[str(value)]


def _as_lines(payload: Any, contents: Contents | None, full: bool) -> Iterable[str]:
    if contents is None:
        yield _format_bytes(payload, full)
        return
    width = max(map(len, map(printable, [*contents.lists, *contents.steps])), default=0)
    for key, stored in contents.lists.items():
        yield f"{printable(key):{width}}  {_format_list(stored, full)}"
    for key, steps in contents.steps.items():
        yield f"{printable(key):{width}}  {counted(len(steps), 'step')}"
        shown = steps if full else steps[:_MAX_STEPS]
        yield from (f"{'':{width}}    {_format_list(step, full)}" for step in shown)
        if len(shown) < len(steps):
            yield f"{'':{width}}    ..."


def _format_list(stored: StoredFeature, full: bool) -> str:
    kind, values = stored
    if not kind and not values:
        return _KINDS[kind]

    def text(value: Any) -> str:
        if value is None or isinstance(value, bytes):
            return "null" if value is None else _format_bytes(value, full)
        return str(np.float32(value) if kind == FLOAT else value)

    texts = list(map(text, shown := values if full else values[:_MAX_VALUES]))
    texts += ["..."] * (len(shown) < len(values))
    return f"{_KINDS[kind]}[{len(values)}]  {', '.join(texts)}".rstrip()


def _format_bytes(value: bytes, full: bool) -> str:
    """Formats a value as a string if it is printable UTF-8, and otherwise as bytes."""
    shown: str | bytes = value.decode(errors="surrogateescape")
    limit = _MAX_CHARACTERS
    if not "".join(str(shown).split()).isprintable():
        shown, limit = value, _MAX_BYTES
    if full or len(shown) <= limit:
        return repr(shown)
    return f"{shown[:limit]!r}... ({len(value):,} bytes)"
