"""The queues of shardline.tf1, and their elements."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shardline import tf1
from support import plain
from support.processes import wait_until
from support.tf1 import drain

KINDS = pytest.mark.parametrize(
    "make", [tf1.FIFOQueue, lambda capacity: tf1.RandomShuffleQueue(capacity, 1)]
)


def test_each_item_goes_back_plus_one():
    queue = tf1.FIFOQueue(2, "int32")
    queue.enqueue_many(([0, 10],))
    taken = []
    for _ in range(5):
        taken.append(queue.dequeue())
        queue.enqueue([taken[-1] + 1])
    assert taken == [0, 10, 1, 11, 2]


@KINDS
def test_a_closed_queue_gives_what_it_has(make):
    queue = make(5)
    queue.enqueue_many([[1, 2, 3]])
    queue.close()
    for refused in (queue.close, lambda: queue.enqueue(4)):
        with pytest.raises(tf1.CancelledError):
            refused()
    with pytest.raises(tf1.OutOfRangeError, match="3 elements of the 4"):
        queue.dequeue_many(4)
    assert queue.is_closed() and queue.size() == 3
    assert sorted(queue.dequeue_up_to(4)) == [1, 2, 3]
    assert drain(lambda: queue.dequeue_up_to(4)) == drain(queue.dequeue) == []


@KINDS
@pytest.mark.parametrize("cancel", [False, True])
def test_close_waits_for_a_blocked_enqueue_or_cancels_it(make, cancel):
    queue = make(2)
    with ThreadPoolExecutor(2) as pool:
        enqueued = pool.submit(queue.enqueue_many, [np.arange(5)])
        wait_until(lambda: queue.size() == 2)
        closed = pool.submit(queue.close, cancel)
        if cancel:
            assert isinstance(enqueued.exception(), tf1.CancelledError)
        assert sorted(queue.dequeue_up_to(9)) == list(range(2 if cancel else 5))
        closed.result()


def test_threads_lose_nothing_and_keep_their_runs_together():
    queue = tf1.FIFOQueue(3)
    with ThreadPoolExecutor(7) as pool:
        takers = [pool.submit(drain, lambda: queue.dequeue_many(5).tolist()) for _ in range(3)]
        list(pool.map(lambda run: queue.enqueue_many([run]), np.arange(300).reshape(-1, 5)))
        queue.close()
    runs = sorted(run for taker in takers for run in taker.result())
    assert runs == np.arange(300).reshape(-1, 5).tolist()


def test_a_shuffle_queue_keeps_its_floor_until_it_is_closed():
    queue = tf1.RandomShuffleQueue(9, 3)
    queue.enqueue_many([np.arange(5)])
    with ThreadPoolExecutor(1) as pool:
        taken = pool.submit(queue.dequeue_many, 4)
        wait_until(lambda: queue.size() == 3)
        assert not taken.done()
        queue.close()
    assert sorted([*taken.result(), queue.dequeue()]) == list(range(5))


def test_a_queue_filled_by_hand_draws_from_all_that_it_holds():
    def order(seed):
        queue = tf1.RandomShuffleQueue(-1, 0, seed=seed)
        queue.enqueue_many([np.arange(4)])
        return tuple(queue.dequeue_many(4))

    assert order(np.int64(5)) == order(5)
    assert len(set(map(order, range(200)))) == 24


def test_elements_are_values_lists_or_dicts():
    for given, expected in [
        (1.5, np.float32([1.5, 1.5])),
        ([[1, 2]], np.int64([[1, 2], [1, 2]])),
        ((b"a\0", "é"), [np.array([b"a\0"] * 2, object), np.array(["é"] * 2, object)]),
        ({"x": np.float64(0.1), "y": True}, {"x": np.full(2, 0.1), "y": np.ones(2, bool)}),
    ]:
        queue = tf1.FIFOQueue(2)
        queue.enqueue(given)
        queue.enqueue(given)
        assert plain(queue.dequeue_many(2)) == plain(expected)


def test_an_empty_list_does_not_decide_the_dtype():
    queue = tf1.FIFOQueue(2)
    queue.enqueue([[]])
    queue.enqueue([[2**40 + 1]])
    queue.dequeue()
    assert plain(queue.dequeue()) == plain(np.int64([2**40 + 1]))


def test_arrays_come_out_in_c_order():
    queue, planes = tf1.FIFOQueue(-1), np.arange(24).reshape(2, 3, 4)
    queue.enqueue(planes.T)
    queue.enqueue_many(np.stack([planes.T] * 2))
    for found in (queue.dequeue(), queue.dequeue_many(2)):
        assert found.flags.c_contiguous and (found == planes.T).all()


def test_the_caller_may_use_its_arrays_again():
    queue, array = tf1.FIFOQueue(3), np.zeros((2, 2))
    queue.enqueue(array[0])
    queue.enqueue_many(array)
    array += 1
    assert not queue.dequeue_many(3).any()


@pytest.mark.parametrize(
    ("arguments", "vals", "error", "message"),
    [
        (["int32"], 1.5, TypeError, "component 0 holds int32, which 1.5 does not fit"),
        (["uint8"], 256, TypeError, "holds uint8"),
        (["string"], 1, TypeError, "holds bytes or text"),
        ([], None, TypeError, "numbers, bytes or text"),
        (["int32"], [1, 2], ValueError, r"takes 1 components.*\[values\]"),
        (["int32", (2,)], [[1]], ValueError, r"has the shape \(1,\), but takes \(2,\)"),
        (["int32"], {"x": 1}, ValueError, "takes no dict"),
        (["int32", None, "x"], {"y": 1}, ValueError, r"keys \['x'\], but was given the keys"),
    ],
)
def test_what_does_not_fit_is_refused(arguments, vals, error, message):
    queue = tf1.FIFOQueue(2, *arguments)
    with pytest.raises(error, match=message):
        queue.enqueue(vals)
    assert queue.size() == 0


def test_wrong_sizes_are_refused():
    with pytest.raises(ValueError, match="capacity must be at least 1"):
        tf1.FIFOQueue(0)
    with pytest.raises(ValueError, match="more than min_after_dequeue=3"):
        tf1.RandomShuffleQueue(3, 3)
    with pytest.raises(ValueError, match="same number of rows"):
        tf1.FIFOQueue(9).enqueue_many([[1, 2], [3]])
