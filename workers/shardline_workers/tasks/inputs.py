"""Opens the rows that a late task or an assemble task is given."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from shardline_loader.data import Array, Packed, Refs
from shardline_loader.errors import ServiceError
from shardline_loader.memory import Mapping
from shardline_loader.tasks import InputBytes, InputRows, SharedBytes


@contextmanager
def opened(rows: InputRows, memory: Mapping | None) -> Iterator[Refs]:
    """Yields the rows to be copied. On exit, raises if they may have been overwritten."""
    parts = [rows.index, *(chunk.data for chunk in rows.chunks)]
    blocks = [part.block for part in parts if isinstance(part, SharedBytes)]
    with memory.reading(blocks) if memory else nullcontext():
        index, *arrays = (_array(part, memory) for part in parts)
        chunks = {
            chunk.id: Packed(rows.layouts[chunk.layout], rows.names, chunk.count, data)
            for chunk, data in zip(rows.chunks, arrays, strict=True)
        }
        # A copy, since the core checks the references only once.
        yield Refs(index.copy().view(np.int64), chunks)


def _array(part: InputBytes, memory: Mapping | None) -> Array:
    if isinstance(part, memoryview):
        return np.frombuffer(part, np.uint8)
    if memory is None:
        raise ServiceError("a task names shared memory, which only a loader's own workers have.")
    return memory.array(part.block)[part.offset : part.offset + part.size]
