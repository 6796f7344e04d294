"""The ownership rules for blocks of shared memory.

The memory is one sparse file without a name. So it takes no room in /dev/shm, and the system frees
it when its last process ends. The trainer divides it into blocks, and attaches one to each task for
the result. Each use of a block has a new *stamp*, which is kept with a state in the page before it:

    OPEN      the trainer has allocated it
    CLAIMED   one worker, the first to swap the state atomically, may write to it
    DONE      that worker has stopped writing

A task may run twice, or after it was cancelled. Such a run fails to claim the block, and sends its
result as frames. The trainer never reuses a CLAIMED block, since its worker may only be paused.
A block that a task reads may be reused once the task is cancelled, so readers check its stamp.
"""

import mmap

from ..native import _core
from ..protocol import SharedBlock

PAGE = mmap.PAGESIZE
FREE, OPEN, CLAIMED, DONE = range(4)


def _word(segment: mmap.mmap, block: SharedBlock) -> memoryview:
    return memoryview(segment)[block.offset - PAGE :][:8]


def open_block(segment: mmap.mmap, block: SharedBlock) -> None:
    """Begin a use of a block that no worker can claim or has claimed."""
    _word(segment, block).cast("q")[0] = 4 * block.stamp + OPEN


def change_state(segment: mmap.mmap, block: SharedBlock, old: int, new: int) -> bool:
    """Returns False, and changes nothing, if the block has another stamp or state."""
    expected = 4 * block.stamp + old
    return _core.compare_and_swap(_word(segment, block), expected, expected - old + new) == expected


def in_use(segment: mmap.mmap, block: SharedBlock) -> bool:
    """Whether the block still holds what it held under this stamp."""
    stamp, state = divmod(_core.compare_and_swap(_word(segment, block), 0, 0), 4)
    return stamp == block.stamp and state != FREE
