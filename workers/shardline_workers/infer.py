"""Feature specs from a sample of the records. The same files always give the same sample."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from shardline_loader.errors import Error, SchemaError
from shardline_loader.manifest import Manifest

from . import protos
from .example import KIND_DTYPES, Feature
from .features import Fixed, VarLen
from .reader import payloads

_SHARDS, _RECORDS, _BYTES = 16, 1000, 4 * 2**20


def infer(manifest: Manifest) -> dict[str, Feature]:
    kinds: dict[str, set[int]] = defaultdict(set)
    counts: dict[str, list[int]] = defaultdict(list)
    sampled = 0
    for payload in _sample(manifest):
        sampled += 1
        for key, (kind, values) in (protos.lists_of(payload) or {}).items():
            if kind:
                kinds[key].add(kind)
                counts[key].append(len(values))
    if sampled and not kinds:
        raise SchemaError(
            f"{manifest.shards[0].path}: the records are not Examples with features. "
            "Dataset.from_records gives them unparsed."
        )
    return {key: _spec(key, kinds[key], counts[key], sampled) for key in sorted(kinds)}


def _sample(manifest: Manifest) -> Iterator[bytes]:
    shards = [shard for shard in manifest.shards if shard.size]
    for shard in shards[:: -(-len(shards) // _SHARDS) or 1]:
        size = 0
        with suppress(Error):  # damage is reported when the loader comes to it
            for payload in islice(payloads(shard), _RECORDS):
                yield payload
                if (size := size + len(payload)) > _BYTES:
                    break


def _spec(key: str, kinds: set[int], counts: list[int], sampled: int) -> Feature:
    dtypes = [KIND_DTYPES[kind] for kind in sorted(kinds)]
    if len(dtypes) > 1:
        raise SchemaError(
            f"feature {key!r} holds {dtypes[0]} in some records and {dtypes[1]} in others. "
            "Name the other features with features=, to leave it out."
        )
    if len(counts) == sampled and len(set(counts)) == 1 and counts[0]:
        return Fixed(dtypes[0], (counts[0],) if counts[0] > 1 else ())
    return VarLen(dtypes[0])
