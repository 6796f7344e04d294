"""Reorders the records of `shardline convert`, which may not fit in memory.

Records spill to anonymous temporary files, each record preceded by its length in 8 bytes.
"""

import random
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import IO

_MEMORY_BYTES = 256 * 2**20
_OBJECT_BYTES = 64  # Python's overhead for each payload in memory
_BUCKETS, _BUCKET_BUFFER_BYTES = 64, 8192


def shuffled(payloads: Iterable[bytes], rng: random.Random, folder: str) -> Iterator[bytes]:
    """Yields the payloads in a uniformly random order, with temporary files in `folder`.

    If they don't fit in memory, each goes to a random bucket file, and each bucket is then shuffled
    recursively.
    """
    rest, held, size = iter(payloads), [], 0
    for payload in rest:
        held.append(payload)
        size += len(payload) + _OBJECT_BYTES
        if size > _MEMORY_BYTES and len(held) > 1:
            break
    else:
        rng.shuffle(held)
        yield from held
        return
    with ExitStack() as stack:
        buckets = [
            stack.enter_context(tempfile.TemporaryFile(dir=folder, buffering=_BUCKET_BUFFER_BYTES))
            for _ in range(_BUCKETS)
        ]
        for payload in chain(held, rest):
            _write_payload(rng.choice(buckets), payload)
        held.clear()
        for bucket in buckets:
            bucket.seek(0)
            yield from shuffled(_read_payloads(bucket), rng, folder)
            bucket.close()


def interleaved_for_writer(payloads: Iterable[bytes], shards: int, folder: str) -> Iterator[bytes]:
    """Reorders payloads so that a Writer, which fills its shards round-robin, keeps their order.

    For two shards, abcde becomes adbec, so that the shards get abc and de.
    """
    if shards == 1:
        yield from payloads
        return
    with tempfile.TemporaryFile(dir=folder) as bucket:
        count = 0
        for payload in payloads:
            _write_payload(bucket, payload)
            count += 1
        bucket.seek(0)
        cursors = []
        for shard in range(shards):
            cursors.append(bucket.tell())
            for _ in range(shard, count, shards):
                bucket.seek(int.from_bytes(bucket.read(8)), 1)
        for number in range(count):
            bucket.seek(cursors[number % shards])
            yield next(_read_payloads(bucket))
            cursors[number % shards] = bucket.tell()


def _write_payload(bucket: IO[bytes], payload: bytes) -> None:
    bucket.write(len(payload).to_bytes(8))
    bucket.write(payload)


def _read_payloads(bucket: IO[bytes]) -> Iterator[bytes]:
    while length := bucket.read(8):
        yield bucket.read(int.from_bytes(length))
