"""Reading a shard from start to end, in the caller's process."""

from collections.abc import Iterator

from shardline_loader.data import Spans
from shardline_loader.native import _core
from shardline_loader.shards import Cut, Shard
from shardline_loader.tasks import ReadStream
from shardline_workers.chunk import RECORD, Chunk
from shardline_workers.storage import Files, as_patterns

from ..base import Source, Workspace
from .source import TFRecords


def chunks(source: Source, shard: Shard, number: int = 0, key: int = 0) -> Iterator[Chunk]:
    """One for each range. Random draws follow from `key` and the shard's `number`."""
    workspace, next_range, ended = Workspace(), 0, False
    while not ended:
        task = ReadStream({number: shard}, key, 0, {}, [next_range], Cut())
        chunk, ended = source.read(task, workspace)
        yield chunk
        next_range += 1


def payloads_in(chunk: Chunk) -> list[bytes]:
    spans = chunk.columns[RECORD]
    assert isinstance(spans, Spans)
    return _core.slice_bytes(spans.data, spans.starts, spans.stops)


def payloads(shard: Shard) -> Iterator[bytes]:
    for chunk in chunks(TFRecords(()), shard):
        good, fault = chunk.until_fault()
        yield from payloads_in(good)
        if fault:
            raise fault


def read(path: Files, *, partial: bool = False) -> Iterator[bytes]:
    """Yield each record's payload. At damage it raises CorruptRecord, after those before it.

    `path` and `partial` are as in Dataset.
    """
    for shard in TFRecords(as_patterns(path), partial=partial).manifest().shards:
        yield from payloads(shard)
