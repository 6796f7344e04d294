"""Opens the rows that a late task or an assemble task is given."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from shardline_loader.data import Array, Packed, Refs
from shardline_loader.errors import ServiceError
from shardline_loader.memory import Mapping
from shardline_loader.tasks import InputChunk, InputRows


@contextmanager
def opened(rows: InputRows, memory: Mapping | None) -> Iterator[Refs]:
    """Yields the rows to be copied. On exit, raises if they may have been overwritten."""
    blocks = [chunk.shared[0] for chunk in rows.chunks if chunk.shared]
    with memory.reading(blocks) if memory else nullcontext():
        chunks = {
            chunk.id: Packed(
                rows.layouts[chunk.layout], rows.names, chunk.count, _data(chunk, memory)
            )
            for chunk in rows.chunks
        }
        yield Refs(np.frombuffer(rows.index, np.int64), chunks)


def _data(chunk: InputChunk, memory: Mapping | None) -> Array:
    if chunk.shared is None:
        return np.frombuffer(chunk.data or b"", np.uint8)
    if memory is None:
        raise ServiceError("a task names shared memory, which only a loader's own workers have.")
    block, offset, size = chunk.shared
    return memory.array(block)[offset : offset + size]
