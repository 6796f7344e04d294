"""Reads records of any format as they are stored, for `cat`, `preview` and `convert`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from shardline_loader.shards import Manifest, Shard
from shardline_workers.chunk import RECORD, Chunk
from shardline_workers.features import FeatureSpec, KeyedRecords
from shardline_workers.parsing import BYTES
from shardline_workers.sources import ShardFiles, chunks, payloads_in

from .._terminal import progress


class Record(NamedTuple):
    """A record's payload or, in a format with keys of its own, each key's value.

    A value is a number, bytes, None for a null, or nested lists of those.
    """

    path: str
    number: int  # in its file
    stored: bytes | dict[str, Any]


def records_of(source: ShardFiles, shards: list[Shard], skip: int = 0) -> Iterator[Record]:
    """Yields the records after the first `skip`, and raises at the first damaged one."""
    records = _records(source, shards)
    if skip:
        with progress("Skipping", skip) as bar:
            for _ in zip(range(skip), records, strict=False):
                bar.update()
    return records


def _records(source: ShardFiles, shards: list[Shard]) -> Iterator[Record]:
    schema = source.schema(Manifest(shards, streamed=True))
    for shard in shards:
        for chunk in chunks(source, shard):
            good, fault = chunk.in_subset().until_fault()
            numbers = (shard.first_record + good.records.numbers[good.origins]).tolist()
            stored = _stored(good, schema.features if schema else {})
            yield from (Record(shard.path, *each) for each in zip(numbers, stored, strict=True))
            if fault:
                raise fault


def _stored(chunk: Chunk, features: Mapping[str, FeatureSpec]) -> list[Any]:
    if not isinstance(records := chunk.columns[RECORD], KeyedRecords):
        return payloads_in(chunk)
    rows: list[dict[str, Any]] = [{} for _ in range(len(records))]
    for key, held in records.keys().items() if rows else ():
        stored = records.stored(key, numbers=key in features and features[key]._kind != BYTES)
        values = stored.tolist()
        for row, text in enumerate(records.stored(key, False).tolist()) if stored.problems else ():
            values[row] = text if row in stored.problems else values[row]
        for row in range(len(rows)) if held is None else held.nonzero()[0].tolist():
            rows[row][key] = values[row]
    return rows


def flattened(value: Any) -> list[Any]:
    """The innermost values of nested lists, or a single value in a list."""
    if not isinstance(value, list):
        return [value]
    nested = any(isinstance(item, list) for item in value)
    return [inner for item in value for inner in flattened(item)] if nested else value
