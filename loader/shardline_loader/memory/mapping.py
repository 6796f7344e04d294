"""A worker's access to the trainer's shared memory, under the rules of blocks.py."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from ..data import Array
from ..errors import ServiceError
from ..protocol import SharedBlock
from .blocks import CLAIMED, DONE, OPEN, PAGE, change_state, in_use

_ALIGNMENT = 64  # a cache line, which is also what JAX needs to use an array without a copy
_MADV_POPULATE_WRITE = 23


class Output:
    """Allocates a result's arrays in a claimed block, or privately once that is full."""

    def __init__(
        self, block: Array | None = None, prepare: Callable[[int], None] = lambda _: None
    ) -> None:
        """`prepare` is called with how many of the block's bytes are about to be in use."""
        self._block, self._prepare, self._used = block, prepare, 0

    def empty(self, size: int) -> Array:
        """An uninitialised array of `size` bytes."""
        if self._block is None or self._used + size > len(self._block):
            return np.empty(size, np.uint8)
        start, self._used = self._used, self._used + -(-size // _ALIGNMENT) * _ALIGNMENT
        self._prepare(start + size)
        return self._block[start : start + size]

    def for_reply(
        self, arrays: Sequence[Any]
    ) -> tuple[list[tuple[int, int] | None] | None, list[Any]]:
        """Returns a Reply's `stored`, and the arrays that must be sent as frames."""
        if self._block is None:
            return None, list(arrays)
        block, start = self._block, self._block.ctypes.data
        stored = [
            (array.ctypes.data - start, len(array)) if array.base is block and len(array) else None
            for array in arrays
        ]
        return stored, [array for array, place in zip(arrays, stored, strict=True) if not place]


class Mapping:
    """Maps the segments of the trainer's memory file on first use."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._segments: dict[tuple[int, int], mmap.mmap] = {}
        self._mapped: dict[tuple[tuple[int, int], int], int] = {}  # each block's bytes so far

    def _segment(self, block: SharedBlock) -> mmap.mmap:
        if block.segment not in self._segments:
            offset, size = block.segment
            self._segments[block.segment] = mmap.mmap(self._descriptor, size, offset=offset)
        return self._segments[block.segment]

    def array(self, block: SharedBlock) -> Array:
        """A view of the block. The trainer owns it, and may reuse it: see `reading`."""
        return np.frombuffer(self._segment(block), np.uint8, block.size, block.offset)

    @contextmanager
    def reading(self, blocks: Sequence[SharedBlock]) -> Iterator[None]:
        """Raises ServiceError, in place of any other error, unless the blocks stayed unchanged."""
        self._require_in_use(blocks)
        try:
            yield
        finally:
            self._require_in_use(blocks)

    def _require_in_use(self, blocks: Sequence[SharedBlock]) -> None:
        if not all(in_use(self._segment(block), block) for block in blocks):
            raise ServiceError("the task was cancelled, and its rows have been released.")

    @contextmanager
    def writing(self, block: SharedBlock | None) -> Iterator[Output]:
        """Claims the block, if that is possible. Nothing may write to the Output afterwards."""
        if block is None or not self._claim(block):
            yield Output()
            return
        try:
            yield Output(self.array(block), partial(self._map_pages, block))
        finally:
            change_state(self._segment(block), block, CLAIMED, DONE)

    def _claim(self, block: SharedBlock) -> bool:
        try:
            return change_state(self._segment(block), block, OPEN, CLAIMED)
        except OSError:  # a limit on this process's address space
            return False

    def _map_pages(self, block: SharedBlock, size: int) -> None:
        """One call for many pages costs a fraction of a page fault for each."""
        key = block.segment, block.offset
        if size > (done := self._mapped.get(key, 0)):
            self._mapped[key] = size = -(-size // PAGE) * PAGE
            with suppress(OSError):  # before Linux 5.14
                self._segment(block).madvise(_MADV_POPULATE_WRITE, block.offset + done, size - done)
