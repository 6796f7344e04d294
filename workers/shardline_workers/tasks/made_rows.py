"""Counts the rows that Pack or Windows makes of each range of a shard, and caches the counts.

The pass holds one range at a time. It runs the stages before that op too, so that it finds the
same bad records as reading will. A cached file has one TFRecord record, of int64 counts. Its
name is a hash of all that they depend on, Shardline's version included.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from shardline_loader import VERSION
from shardline_loader.data import Ints
from shardline_loader.shards import Cut, RangeTable, Shard
from shardline_loader.tasks import Settings, encode

from ..pipeline import Pipeline
from ..sources import frame, framing, index_cache, range_chunks


def made_rows(
    pipeline: Pipeline,
    shard: Shard,
    table: RangeTable,
    cut: Cut,
    settings: Settings,
    progress: Callable[[int], None],
) -> Ints:
    """`table` is the shard's own. `progress` gets about how many of its bytes are done."""
    path = _cache_path(pipeline, shard, cut, settings)
    if path:
        with suppress(OSError), index_cache.reading(path) as file:
            stored = file.read()
            payload = stored[framing.HEADER_BYTES : -framing.FOOTER_BYTES]
            if len(payload) == 8 * table.firsts[-1] and frame(payload) == stored:
                return np.frombuffer(payload, "<i8")
    rows, ids = np.zeros(table.firsts[-1], np.int64), table.with_rows()
    chunks = range_chunks(pipeline.source, shard, table, ids, cut, settings)
    for number, chunk in zip(ids.tolist(), chunks, strict=True):
        rows[number] = pipeline.made_rows(chunk).sum()
        if settings.strict and (faults := chunk.records.faults):  # now, and not hours into a run
            raise faults[min(faults)]
        progress(shard.size * (number + 1) // len(rows))
    if path:
        index_cache.cache(path, frame(rows.astype("<i8").tobytes()))
    return rows


def _cache_path(pipeline: Pipeline, shard: Shard, cut: Cut, settings: Settings) -> str | None:
    # Without a stamp, as for arrays, nothing would show that the data has changed.
    if not shard.stamp or not (path := index_cache.cache_path(shard, settings.index_cache)):
        return None
    limits = settings.max_record_bytes, settings.strict, settings.max_image_pixels
    contents = replace(shard, location=b"")  # `path` stands for it, however a URL is signed
    facts = encode((VERSION, contents, cut, limits, pipeline.making_digest))
    return f"{path.removesuffix('.index')}.{hashlib.sha256(facts).hexdigest()[:32]}.rows"
