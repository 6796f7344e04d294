"""Who may write to a block of shared memory, and when its pages are freed."""

import os
import sys
from contextlib import closing

import pytest

import shardline as sl
from shardline_loader.memory import Mapping, Pool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has memory files")

SIZE = 2**20


@pytest.fixture
def pool():
    with closing(Pool()) as pool:
        yield pool


@pytest.fixture
def worker(pool):
    return Mapping(pool.descriptor)


def write(output, value):
    """Returns whether the bytes went into the block."""
    array = output.empty(SIZE)
    array[:] = value
    stored, frames = output.for_reply([array])
    assert (stored, len(frames)) in [([(0, SIZE)], 0), (None, 1)]
    return stored is not None


def megabytes(descriptor):
    return os.fstat(descriptor).st_blocks * 512 // SIZE


def test_only_the_first_run_of_a_task_writes_to_its_block(pool, worker):
    array, block = pool.allocate(SIZE)
    with worker.writing(block) as first, worker.writing(block) as second:
        assert write(first, 1) and not write(second, 2)
    with worker.writing(block) as third:
        assert not write(third, 3)
    assert set(array.tolist()) == {1}


def test_a_cancelled_task_cannot_write_to_the_block_s_next_use(pool, worker):
    cancelled = pool.allocate(SIZE)[1]
    array, block = pool.allocate(SIZE)
    assert block.offset == cancelled.offset
    with worker.writing(cancelled) as output:
        assert not write(output, 1)
    assert not array.any()


def test_a_block_is_not_reused_while_its_worker_is_paused(pool, worker):
    array, paused = pool.allocate(SIZE)
    with worker.writing(paused) as output:
        del array
        others = [pool.allocate(SIZE)[0] for _ in range(3)]
        assert write(output, 1)
        assert not any(other.any() for other in others)
    assert pool.allocate(SIZE)[1].offset == paused.offset


def test_the_pages_of_a_killed_worker_s_block_are_freed(pool, worker):
    array, block = pool.allocate(SIZE)
    write((never_left := worker.writing(block)).__enter__(), 1)
    assert megabytes(pool.descriptor) == 1
    del array
    pool.allocate(SIZE)
    assert megabytes(pool.descriptor) == 0
    never_left.__exit__(None, None, None)


@pytest.mark.parametrize("reused", [False, True])
def test_a_reader_of_a_released_block_fails_as_cancelled_whatever_it_met(pool, worker, reused):
    array, block = pool.allocate(SIZE)
    with worker.reading([block]):
        pass
    with pytest.raises(sl.ServiceError, match="cancelled"), worker.reading([block]):
        del array
        _next_use = pool.allocate(SIZE if reused else 1)
        raise ValueError("garbage")
    with pytest.raises(sl.ServiceError, match="cancelled"), worker.reading([block]):
        pytest.fail("it began to read")


def test_a_result_beyond_its_block_is_sent_as_frames(pool, worker):
    _array, block = pool.allocate(SIZE)
    with worker.writing(block) as output:
        arrays = [output.empty(size) for size in (10, SIZE, 0, 20)]
    stored, frames = output.for_reply(arrays)
    assert stored == [(0, 10), None, None, (64, 20)]
    assert list(map(len, frames)) == [SIZE, 0]


def test_a_view_keeps_its_block_past_close_and_the_last_one_closes_the_file():
    pool = Pool()
    arrays = [pool.allocate(SIZE)[0] for _ in range(3)]
    for array in arrays:
        array[:] = 7
    view = arrays[1][100:200]
    del arrays, array
    pool.close()
    assert megabytes(pool.descriptor) == 1 and set(view.tolist()) == {7}
    del view
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(pool.descriptor)


def test_blocks_of_a_size_that_is_no_longer_used_are_emptied(pool):
    pool.allocate(8 * SIZE)[0][:] = 1
    kept = [pool.allocate(SIZE) for _ in range(10)]
    assert megabytes(pool.descriptor) == 8
    kept += [pool.allocate(SIZE) for _ in range(60)]
    assert megabytes(pool.descriptor) == 0


def test_a_block_may_be_larger_than_a_segment(pool, worker):
    array, block = pool.allocate(300 * SIZE)
    worker.array(block)[-1] = 5
    assert len(array) >= 300 * SIZE and array[-1] == 5


def test_a_window_s_blocks_keep_their_pages_while_their_size_is_in_use(pool):
    window = [pool.allocate(SIZE)[0] for _ in range(20)]
    for array in window:
        array[:] = 1
    del window, array
    kept = [pool.allocate(SIZE if number % 10 == 0 else 1) for number in range(150)]
    assert megabytes(pool.descriptor) == 20 and len(kept) == 150
