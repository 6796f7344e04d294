"""Reordering more payloads than fit in memory, through temporary files that have no name."""

import random
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import IO

_MEMORY_BYTES = 256 * 2**20
_OBJECT_BYTES = 64  # what Python needs to hold a payload, beside its bytes
_PILES, _PILE_BUFFER_BYTES = 64, 8192


def shuffled(payloads: Iterable[bytes], rng: random.Random, folder: str) -> Iterator[bytes]:
    """Every order is equally likely.

    What doesn't fit in memory is dealt to piles at random, and each pile is then shuffled alike.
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
        piles = [
            stack.enter_context(tempfile.TemporaryFile(dir=folder, buffering=_PILE_BUFFER_BYTES))
            for _ in range(_PILES)
        ]
        for payload in chain(held, rest):
            _put(rng.choice(piles), payload)
        held.clear()
        for pile in piles:
            pile.seek(0)
            yield from shuffled(_taken(pile), rng, folder)
            pile.close()


def dealt_in_order(payloads: Iterable[bytes], shards: int, folder: str) -> Iterator[bytes]:
    """Keeps the order from shard to shard, though a Writer deals payloads to its shards in turn.

    For two shards, abcde becomes adbec, so that they get abc and de.
    """
    if shards == 1:
        yield from payloads
        return
    with tempfile.TemporaryFile(dir=folder) as pile:
        count = 0
        for payload in payloads:
            _put(pile, payload)
            count += 1
        pile.seek(0)
        cursors = []
        for shard in range(shards):
            cursors.append(pile.tell())
            for _ in range(shard, count, shards):
                pile.seek(int.from_bytes(pile.read(8)), 1)
        for number in range(count):
            pile.seek(cursors[number % shards])
            yield next(_taken(pile))
            cursors[number % shards] = pile.tell()


def _put(pile: IO[bytes], payload: bytes) -> None:
    pile.write(len(payload).to_bytes(8))
    pile.write(payload)


def _taken(pile: IO[bytes]) -> Iterator[bytes]:
    while length := pile.read(8):
        yield pile.read(int.from_bytes(length))
