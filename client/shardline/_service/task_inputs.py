"""Describes referenced rows for the task that will read them, with the fewest copies.

The caller must keep the Refs until the task has ended. Its arrays may be moved to shared memory.
"""

from collections.abc import Callable

import numpy as np

from shardline_loader.data import Array, Refs, repack
from shardline_loader.memory import Pool
from shardline_loader.tasks import InputBytes, InputChunk, InputRows, SharedBytes

_INLINE_BYTES = 64 * 2**10  # a larger index would cost the broker more than a block costs


def whole_chunks(refs: Refs) -> InputRows:
    """For a task in this process, which can read the chunks where they are."""
    return _described(Refs(refs.index, refs.used_chunks()), _inline)


def copied(refs: Refs) -> InputRows:
    """For a worker without shared memory: a copy of only these rows, which travels in the task."""
    result = Refs(np.empty_like(refs.index))
    for places, part in refs.by_layout():
        own = Refs.of(repack(part))
        result.index[places] = own.index
        result.chunks |= own.chunks
    return _described(result, _inline)


def in_shared_memory(refs: Refs, memory: Pool) -> InputRows:
    """For a local worker. A chunk that arrived as a frame is moved, once for all its tasks."""
    chunks = refs.used_chunks()
    for chunk in chunks.values():
        chunk.data = memory.moved(chunk.data)
        if not memory.holds(chunk.data):
            return copied(refs)
    if refs.index.nbytes > _INLINE_BYTES:
        refs.index = memory.moved(refs.index.view(np.uint8)).view(np.int64)

    def describe(array: Array) -> InputBytes:
        return (
            SharedBytes(*memory.locate(array), array.nbytes)
            if memory.holds(array)
            else _inline(array)
        )

    return _described(Refs(refs.index, chunks), describe)


def _inline(array: Array) -> InputBytes:
    return array.view(np.uint8).data


def _described(refs: Refs, describe: Callable[[Array], InputBytes]) -> InputRows:
    layouts = refs.layouts()
    chunks = [
        InputChunk(number, layouts.index(chunk.layout), chunk.count, describe(chunk.data))
        for number, chunk in refs.chunks.items()
    ]
    names = next(iter(refs.chunks.values())).names
    return InputRows(layouts, names, chunks, describe(refs.index))
