"""Samples the bytes values of a source whose records are `KeyedRecords`, such as Parquet rows."""

from collections.abc import Collection
from contextlib import suppress
from itertools import islice

from shardline_loader.data import Spans
from shardline_loader.errors import CorruptRecord
from shardline_loader.shards import Manifest, Shard

from ..chunk import RECORD
from ..features import KeyedRecords
from ..sources import Source, chunks
from ..storage import map_concurrently

_SHARDS, _RANGES, _VALUES = 8, 4, 64  # the last two for each shard


def sampled_bytes(
    source: Source, manifest: Manifest, keys: Collection[str]
) -> dict[str, list[bytes]]:
    """Some values of each key, from the starts of a few shards. They depend only on the files."""
    filled = manifest.filled()
    shards = filled[:: -(-len(filled) // _SHARDS)] if filled and keys else []
    source = source.reading(keys)

    def start(shard: Shard) -> dict[str, list[bytes]]:
        found: dict[str, list[bytes]] = {key: [] for key in keys}
        with suppress(CorruptRecord):  # which the loader reports in its turn
            for chunk in islice(chunks(source, shard), _RANGES):
                records = chunk.without_faults().columns[RECORD]
                assert isinstance(records, KeyedRecords)
                for key, values in found.items() if len(records) else ():
                    stored = records.stored(key, numbers=False)._replace(levels=())
                    if isinstance(stored.values, Spans):
                        values += islice(filter(None, stored.tolist()), _VALUES - len(values))
                if all(len(values) == _VALUES for values in found.values()):
                    break
        return found

    starts = map_concurrently(start, shards, any(shard.remote for shard in shards))
    return {key: [value for own in starts for value in own[key]] for key in keys}
