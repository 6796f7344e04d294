"""Describes referenced rows for the task that will read them, with the fewest copies."""

import numpy as np

from shardline_loader.data import Packed, Refs, repack
from shardline_loader.memory import Pool
from shardline_loader.protocol import SharedBlock
from shardline_loader.tasks import InputChunk, InputRows


def whole_chunks(refs: Refs) -> InputRows:
    """For a task in this process, which can read the chunks where they are."""
    return _described(Refs(refs.index, refs.used_chunks()), {})


def in_shared_memory(refs: Refs, memory: Pool) -> InputRows | None:
    """For a local worker. Returns None if there is no room for a chunk that arrived as a frame."""
    chunks, places = refs.used_chunks(), {}
    for number, chunk in chunks.items():
        if (place := memory.locate(chunk.data) or _moved(chunk, memory)) is None:
            return None
        places[number] = (*place, len(chunk.data))
    return _described(Refs(refs.index, chunks), places)


def _moved(chunk: Packed, memory: Pool) -> tuple[SharedBlock, int] | None:
    size = len(chunk.data)
    if (allocated := memory.allocate(size)) is None:
        return None
    array, block = allocated
    array[:size] = chunk.data
    memory.note_filled(array, size)
    chunk.data = array[:size]
    return block, 0


def copied(refs: Refs) -> InputRows:
    """For any other worker: a copy of only these rows, which travels in the task."""
    result = Refs(np.empty_like(refs.index))
    for places, part in refs.by_layout():
        own = Refs.of(repack(part))
        result.index[places] = own.index
        result.chunks |= own.chunks
    return _described(result, {})


def _described(refs: Refs, shared: dict[int, tuple[SharedBlock, int, int]]) -> InputRows:
    layouts = refs.layouts()
    chunks = [
        InputChunk(
            number,
            layouts.index(chunk.layout),
            chunk.count,
            None if shared else chunk.data.data,
            shared.get(number),
        )
        for number, chunk in refs.chunks.items()
    ]
    names = next(iter(refs.chunks.values())).names
    return InputRows(layouts, names, chunks, refs.index.tobytes())
