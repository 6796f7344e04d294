"""Allocates blocks of shared memory in the trainer, and reuses each when its last view has died.

Only the trainer's thread may allocate. A view may die in any thread, or after `close()`.

A block is *lent* if it holds batches, which the user owns. Shared pages are not copied on write, so
lent blocks are made private before a fork. Otherwise a child would see its batches change.
"""

import mmap
import os
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..data import Array
from ..native import _core
from ..protocol import SharedBlock
from .blocks import DONE, FREE, OPEN, PAGE, change_state, open_block

_SEGMENT_BYTES = 256 * 2**20  # each mapping takes a file descriptor, so they are large
_IDLE_ALLOCATIONS = 64  # after this many of other sizes, a size counts as no longer in use
_LENT_BYTES, _LENT_BLOCKS = 256 * 2**20, 6
_LEAST_COST = 4 * 2**20  # of a lent block, since even a small one keeps its pool's files open

_pools: set["Pool"] = set()  # those that are open, or have a block in use


@dataclass(eq=False, slots=True)
class _Block:
    segment: mmap.mmap
    place: SharedBlock
    has_pages: bool = False  # whether it may have been written since its pages were freed
    address: int = 0
    array: "weakref.ref[Array] | None" = None
    filled: int = 0  # the bytes that it holds in this use
    lent: int = 0  # the same, once it is lent
    private: bool = False

    def free_pages(self) -> None:
        """Return its pages to the system."""
        self.has_pages = False
        if sys.platform == "linux":
            with suppress(OSError):  # some sandboxes lack this, and then free it with the file
                self.segment.madvise(mmap.MADV_REMOVE, self.place.offset, self.place.size)


class Pool:
    """A local service's shared memory. The constructor raises OSError if the system has none."""

    def __init__(self) -> None:
        self.descriptor = _core.memory_file("shardline")
        self._closed = False
        self._segments: list[mmap.mmap] = []
        self._file_size = self._unused_from = self._stamp = 0
        self._in_use: dict[int, _Block] = {}  # by the id of the array that owns it
        self._released: deque[_Block] = deque()
        self._claimed: list[_Block] = []  # released, while a worker may still write to them
        self._spare: dict[int, list[_Block]] = defaultdict(list)  # by size
        self._last_stamps: dict[int, int] = {}  # likewise
        _pools.add(self)

    def allocate(self, size: int) -> tuple[Array, SharedBlock] | None:
        """An array of at least `size` bytes and its place, or None if a limit forbids mapping it.

        Pages take memory only once they are written, so asking for too much costs little.
        """
        self._collect()
        size = max(PAGE, 1 << (size - 1).bit_length())
        try:
            block = self._spare[size].pop() if self._spare[size] else self._new_block(size)
        except OSError:
            return None
        self._last_stamps[size] = self._stamp = self._stamp + 1
        if not block.has_pages:
            self.trim(_IDLE_ALLOCATIONS)
        block.has_pages, block.filled = True, 0
        block.place = place = SharedBlock(
            block.place.segment, block.place.offset, size, self._stamp
        )
        open_block(block.segment, place)
        array = np.frombuffer(block.segment, np.uint8, size, place.offset)
        block.address = block.address or array.ctypes.data
        block.array = weakref.ref(array, partial(self._release, id(array)))
        self._in_use[id(array)] = block
        return array, place

    def note_filled(self, array: Array, size: int) -> None:
        """Record that the first `size` bytes of an allocated array now hold data."""
        self._in_use[id(array)].filled = size

    def lend(self, views: Iterable[Array]) -> None:
        """Record that the user gets these views of one result. Some may be private memory."""
        for view in views:
            if self.holds(view):
                block = self._in_use[id(view.base)]
                block.lent = block.filled
                return

    def holds(self, view: Array) -> bool:
        """Whether this is a view of one of this pool's blocks."""
        block = self._in_use.get(id(view.base))
        # An id may have been reused, if an interrupt kept its block from being released.
        return bool(block and block.array and block.array() is view.base)

    def locate(self, view: Array) -> tuple[SharedBlock, int]:
        """The block that holds this view, and its offset there."""
        block = self._in_use[id(view.base)]
        return block.place, view.__array_interface__["data"][0] - block.address

    def moved(self, data: Array) -> Array:
        """The same bytes in shared memory, or else, if there is no room, `data` itself."""
        if self.holds(data) or (allocated := self.allocate(len(data))) is None:
            return data
        array = allocated[0]
        array[: len(data)] = data
        self.note_filled(array, len(data))
        return array[: len(data)]

    def trim(self, idle: int = 0) -> None:
        """Free the pages of spare blocks, if none of the last `idle` allocations had their size."""
        self._collect()
        for size, blocks in self._spare.items():
            for block in blocks:
                if block.has_pages and self._stamp - self._last_stamps[size] >= idle:
                    block.free_pages()

    def close(self) -> None:
        """Free the memory, except for the blocks in use. The workers must have ended."""
        self._closed = True
        self._collect()

    def _new_block(self, size: int) -> _Block:
        if not self._segments or self._unused_from + PAGE + size > len(self._segments[-1]):
            length = max(_SEGMENT_BYTES, PAGE + size)
            os.ftruncate(self.descriptor, self._file_size + length)
            self._segments.append(mmap.mmap(self.descriptor, length, offset=self._file_size))
            self._file_size, self._unused_from = self._file_size + length, 0
        segment, offset = self._segments[-1], self._unused_from + PAGE
        self._unused_from = offset + size
        mapped = self._file_size - len(segment), len(segment)
        return _Block(segment, SharedBlock(mapped, offset, size, 0))

    def _release(self, key: int, _: object) -> None:
        self._released.append(self._in_use.pop(key))
        if self._closed:
            self._collect()

    def _collect(self) -> None:
        """Make released blocks spare, as far as no worker may still write to them."""
        if self not in _pools:  # this process is a fork
            return
        claimed, self._claimed = self._claimed, []
        for block in claimed:
            self._reuse(block)
        with suppress(IndexError):  # after close(), several threads may get here
            while self._released:
                self._reuse(self._released.popleft())
        if self._closed:
            self._free_unused()

    def _reuse(self, block: _Block) -> None:
        segment, place = block.segment, block.place
        if block.private:
            pages = memoryview(segment)[place.offset :][: place.size]
            _core.make_shared(pages, self.descriptor, place.segment[0] + place.offset)
        block.lent, block.private = 0, False
        if change_state(segment, place, DONE, FREE) or change_state(segment, place, OPEN, FREE):
            self._spare[place.size].append(block)
        else:
            block.free_pages()
            self._claimed.append(block)

    def _free_unused(self) -> None:
        unused = [*self._claimed, *(block for own in self._spare.values() for block in own)]
        self._spare, self._claimed, self._segments = defaultdict(list), [], []
        for block in unused:
            block.free_pages()
        if not (self._in_use or self._released):
            with suppress(KeyError):
                _pools.remove(self)
                os.close(self.descriptor)

    def _lent(self) -> list[_Block]:
        return [block for block in list(self._in_use.values()) if block.lent]


def too_much_is_lent() -> bool:
    """Whether the user keeps so many batches that further ones should be copied out."""
    sizes = [max(block.lent, _LEAST_COST) for pool in list(_pools) for block in pool._lent()]
    return len(sizes) >= _LENT_BLOCKS and sum(sizes) > _LENT_BYTES


def _before_fork() -> None:
    for block in (block for pool in list(_pools) for block in pool._lent()):
        if not block.private and block.array and (array := block.array()) is not None:
            _core.make_private(array[: -(-block.lent // PAGE) * PAGE])
            block.private = True


os.register_at_fork(before=_before_fork, after_in_child=_pools.clear)
