"""interleave=True: unshuffled ranks take turns through the data."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardline as sl
from support import ids
from support.jobs import (
    assert_resumes_at_every_step,
    compressions,
    draw,
    loader,
    numbered,
    ranks,
    stages_of_4_3_2,
    through_resizes,
)

SIZES = (0, 300, 1, 0, 22)
ALL = list(range(sum(SIZES)))


@compressions
def test_each_rank_takes_a_batch_in_turn(compression):
    job = ranks(numbered((10, 15), compression), 3, 3, interleave=True)
    assert [[batch["id"].tolist() for batch in rank] for rank in job] == [
        [[0, 1, 2], [9, 10, 11], [18, 19, 24]],
        [[3, 4, 5], [12, 13, 14], [20, 21]],
        [[6, 7, 8], [15, 16, 17], [22, 23]],
    ]


@compressions
@settings(max_examples=25)
@given(stages=stages_of_4_3_2(st.integers(1, 40), st.integers(0, 4)), start=st.integers(0, 322))
def test_a_pass_stays_in_order_from_4_to_3_to_2_ranks(compression, stages, start):
    dataset = numbered(SIZES, compression)[start:]
    found = through_resizes(dataset, stages, interleave=True, last="pad")
    assert ids(found[:-2]) + sorted(ids(found[-2:])) == ALL[start:]


@compressions
@pytest.mark.parametrize("last", ["keep", "drop"])
def test_interleaving_may_start_and_stop_within_an_epoch(compression, last):
    on = {"interleave": True}
    stages = [(2, 7, 3), (2, 7, 2, on), (2, 5, 3, on), (3, 5, 2), (3, 4, None, on)]
    found = ids(through_resizes(numbered(SIZES, compression), stages, last=last))
    assert len(set(found)) == len(found) >= len(ALL) - (11 if last == "drop" else 0)


@settings(max_examples=15)
@given(stages=stages_of_4_3_2(steps=st.integers(0, 12)), mixed=st.booleans())
def test_endless_turns_lose_and_repeat_nothing(stages, mixed):
    dataset = numbered((40, 21))
    mix = sl.Mix([(dataset[:40], 2), (dataset[40:], 1)]) if mixed else dataset
    found = ids(through_resizes(mix, [*stages[:2], (1, 1, 300)], interleave=True, repeat=True))
    for part in [range(40), range(40, 61)] if mixed else [range(61)]:
        own = [number for number in found if number in part]
        epochs = len(own) // len(part)
        assert Counter(own[: epochs * len(part)]) == dict.fromkeys(part, epochs)


@compressions
@pytest.mark.parametrize("transform", [[draw], [sl.Filter(lambda row: row["id"] % 5), draw]])
def test_resuming_at_every_step(compression, transform):
    dataset = numbered(SIZES, compression, transform)
    arguments = {"interleave": True, "repeat": True, "rank": 1, "world_size": 3}
    assert_resumes_at_every_step(lambda state: loader(dataset, 25, state, **arguments), 7)


def test_it_does_not_go_with_shuffling():
    with pytest.raises(sl.Error, match="can't go with shuffle="):
        sl.Loader("unread", 1, interleave=True, shuffle=True)
