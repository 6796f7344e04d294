"""Reads a bounded sample of a dataset's records, for inference and for the spelling check.

The sample is deterministic: it depends only on the files, not on a seed or on their listed order.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, count, zip_longest
from typing import NamedTuple

from shardline_loader.data import Spans
from shardline_loader.errors import CorruptRecord, Error
from shardline_loader.shards import Cut, Manifest, Shard
from shardline_loader.tasks import ReadStream, Settings

from ..chunk import RECORD, Chunk
from ..sources import RecordFiles, Workspace, chunks, payloads_in
from ..storage import map_concurrently

_RECORDS = 2**17
_DAMAGED_RECORDS = 2**10  # stop sampling a shard after this many
# A dataset within these limits is read whole, unless it has too many records or decompresses to too
# many bytes.
_SMALL_SHARDS, _SMALL_BYTES, _INFLATED_BYTES = 256, 32 * 2**20, 64 * 2**20
# From a larger dataset, only the starts of a few shards are read.
_SHARDS, _BYTES = 16, 8 * 2**20
_USUAL_CUT, _FIRST_LOOK = Cut(), Cut(max_bytes=16 * 1024)


class Sample(NamedTuple):
    """Serialized records, and whether they are all that the dataset has."""

    payloads: list[bytes]  # interleaved, so that any prefix covers the shards evenly
    whole: bool


class _Start(NamedTuple):
    """The first records of one shard."""

    payloads: list[bytes]
    whole: bool
    damage: Error | None


class _Enough(Exception):
    """Ends the reading of all shards."""


def sample(manifest: Manifest) -> Sample:
    """Sample the records. Damaged ones are skipped, and raise only if no good record is found."""
    return _sample(manifest, lambda shard: chunks(RecordFiles(()), shard))


def sample_unless(
    manifest: Manifest, settings: Settings, enough: Callable[[Spans], bool]
) -> Sample | None:
    """Like `sample`, but stops and returns None as soon as `enough(records)` is true.

    `enough` is called with each chunk of records as it is read. Remote shards are read
    concurrently, so the calls may come from several threads.
    """

    def shown(shard: Shard, cut: Cut = _USUAL_CUT) -> Iterator[Chunk]:
        workspace = Workspace(settings)
        for number in count():
            task = ReadStream({0: shard}, 0, 0, {}, [number], cut)
            chunk, ended = RecordFiles(()).read(task, workspace)
            records = chunk.without_faults().columns[RECORD]
            assert isinstance(records, Spans)
            if enough(records):
                raise _Enough
            yield chunk
            if ended:
                return

    try:
        for shard in manifest.filled()[:1]:  # as a rule, one small read settles it
            with suppress(CorruptRecord):
                next(shown(shard, _FIRST_LOOK))
        return _sample(manifest, shown)
    except _Enough:
        return None


def _sample(manifest: Manifest, read: Callable[[Shard], Iterator[Chunk]]) -> Sample:
    held = manifest.filled()
    small = len(held) <= _SMALL_SHARDS and manifest.size <= _SMALL_BYTES
    shards = held if small else manifest.filled(_SHARDS)
    total, budget = sum(shard.size for shard in shards), _INFLATED_BYTES if small else _BYTES

    def start(shard: Shard) -> _Start:
        # Divide half of the budget by shard size and half evenly, since record sizes and
        # compression may differ between shards.
        share = (shard.size / total + 1 / len(shards)) / 2
        return _start(read(shard), int(_RECORDS * share), int(budget * share))

    starts = map_concurrently(start, shards, any(shard.remote for shard in shards))
    turns = chain.from_iterable(zip_longest(*(start.payloads for start in starts)))
    payloads = [payload for payload in turns if payload is not None]
    if not payloads and (damage := next((s.damage for s in starts if s.damage), None)):
        raise damage
    return Sample(payloads, len(shards) == len(held) and all(start.whole for start in starts))


def _start(shard: Iterator[Chunk], records: int, size: int) -> _Start:
    """Read a shard's first payloads, and stop once they exceed this many `records` or bytes."""
    found: list[bytes] = []
    damage: list[Error] = []
    for payload in _good_payloads(shard, damage):
        found.append(payload)
        size -= len(payload)
        if len(found) > records or size < 0:
            return _Start(found, False, None)
    return _Start(found, True, damage[0] if damage else None)


def _good_payloads(shard: Iterator[Chunk], damage: list[Error]) -> Iterator[bytes]:
    """Yield the payloads of the good records, and add the errors of the others to `damage`."""
    try:
        for chunk in shard:
            damage += chunk.records.faults.values()
            yield from payloads_in(chunk.without_faults())
            if len(damage) > _DAMAGED_RECORDS:
                return
    except CorruptRecord as error:
        damage.append(error)
