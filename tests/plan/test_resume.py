"""Continuing from a state: at every step, from any rank's, and at other world sizes."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardline as sl
from support import ID, batches, ids, plain, write_numbered
from support.jobs import (
    FEW,
    MANY,
    all_ids,
    compressions,
    draw,
    layouts,
    loader,
    numbered,
    ranks,
    repeats,
    shuffles,
    take,
)


def run(source, steps):
    """So many batches, over as many epochs as that takes, and the state before each."""
    batches, states = [], [source.state_dict()]
    while len(batches) < steps:
        for batch in source:
            batches.append(plain(batch))
            states.append(source.state_dict())
            if len(batches) == steps:
                break
    return batches, states


@layouts
@shuffles
@pytest.mark.parametrize(
    "ending", [{"last": "keep"}, {"last": "drop"}, {"last": "pad"}, {"repeat": True}], ids=str
)
def test_restoring_at_every_step(sizes, compression, shuffle, ending):
    dataset, steps = numbered(sizes, compression, draw), 6
    batches, states = run(loader(dataset, 17, shuffle=shuffle, **ending), steps)
    for step in range(steps):
        restored = loader(dataset, 17, states[step], shuffle=shuffle, **ending)
        assert run(restored, steps - step) == (batches[step:], states[step:])


@layouts
@shuffles
@repeats
def test_any_ranks_state_restores_all_at_every_step(sizes, compression, shuffle, repeat):
    dataset, steps = numbered(sizes, compression, draw), 4
    arguments = {"shuffle": shuffle, "repeat": repeat}
    runs = [run(rank, steps) for rank in ranks(dataset, 10, 2, **arguments)]
    assert runs[0][1] == runs[1][1]
    for step in range(steps):
        job = ranks(dataset, 10, 2, runs[0][1][step], **arguments)
        assert [run(rank, steps - step)[0] for rank in job] == [b[step:] for b, _ in runs]


def test_the_state_is_of_batches_handed_over_whatever_workers_have_read_ahead():
    dataset = numbered((1, 7, 1500), "gzip", draw)
    batches, states = run(loader(dataset, 200, shuffle=300), 11)
    with loader(dataset, 200, states[2], shuffle=300, workers=2) as source:
        assert run(source, 9) == (batches[2:], states[2:])


@compressions
def test_a_running_loader_can_be_taken_back(compression):
    source = loader(numbered(MANY, compression, draw), 10, shuffle=16)
    batches, states = run(source, 9)
    source.load_state_dict(states[2])
    assert run(source, 7)[0] == batches[2:]


@layouts
@shuffles
@pytest.mark.parametrize("world_sizes", [(4, 3, 2), (1, 3, 1), (2, 1, 5)], ids=str)
def test_resizing_within_an_epoch_loses_and_repeats_nothing(
    sizes, compression, shuffle, world_sizes
):
    dataset, state, seen = numbered(sizes, compression), None, []
    for world_size, steps in zip(world_sizes, (2, 2, None), strict=True):
        job = ranks(dataset, 3, world_size, state, shuffle=shuffle)
        per_rank = [take(rank, steps) for rank in job]
        assert len(set(map(len, per_rank))) == 1
        state = job[0].state_dict()
        seen += per_rank
    assert all_ids(seen) == list(range(sum(sizes)))
    fresh = loader(dataset, 3, shuffle=shuffle, rank=0, world_size=world_size)
    fresh.set_epoch(1)
    assert ids(take(job[0])) == ids(take(fresh))


@layouts
@shuffles
@pytest.mark.parametrize("world_sizes", [(4, 3, 2), (1, 3, 1), (2, 1, 5)], ids=str)
def test_resizing_an_endless_stream(sizes, compression, shuffle, world_sizes):
    dataset, state, seen = numbered(sizes, compression), None, Counter()
    for world_size in (*world_sizes, *world_sizes):
        job = ranks(dataset, 11, world_size, state, shuffle=shuffle, repeat=True)
        seen.update(all_ids(take(rank, 1) for rank in job))
        state = job[0].state_dict()
        assert_whole_epochs_first(seen, sum(sizes))
        assert job[0].epoch == seen.total() // sum(sizes)


def assert_whole_epochs_first(seen, records):
    epochs = seen.total() // records
    assert {seen[number] for number in range(records)} <= {epochs, epochs + 1}
    assert set(seen) <= set(range(records))


# Ranges hold one record up to shuffle=255, and several beyond; unshuffled, they hold 256.
SIZES = st.sampled_from([(1,), (2, 0, 1), FEW, MANY, (300,), (1, 7, 90), (9, 0, 13) * 6])
SHUFFLES = st.sampled_from([False, 1, 3, 16, 100, 256, 400, 1000])
SEGMENTS = st.tuples(st.integers(1, 5), st.sampled_from([1, 2, 5, 16, 50]), st.integers(0, 6))


@settings(max_examples=25)
@given(
    sizes=SIZES,
    compression=st.sampled_from([None, "gzip"]),
    shuffle=SHUFFLES,
    repeat=st.booleans(),
    seed=st.integers(0, 2**64 - 1),
    segments=st.lists(SEGMENTS, min_size=1, max_size=4),
)
def test_any_history_of_resizes(sizes, compression, shuffle, repeat, seed, segments):
    """Each leg is a world size, a batch size and a number of steps, and is also resumed midway."""
    dataset, records = numbered(sizes, compression, draw), sum(sizes)
    arguments = {"shuffle": shuffle, "repeat": repeat, "seed": seed, "last": "pad"}
    state, seen, draws = None, Counter(), set()
    for world_size, batch_size, steps in [*segments, (2, 64, 1 if repeat else 10)]:
        steps = min(steps, 1 + 3 * records // (world_size * batch_size))
        job = ranks(dataset, batch_size, world_size, state, **arguments)
        per_rank = [take(rank, steps) for rank in job]
        (taken,) = set(map(len, per_rank))
        assert all(rank.state_dict() == job[0].state_dict() for rank in job)

        last = arguments | {"rank": world_size - 1, "world_size": world_size}
        take(broken := loader(dataset, batch_size, state, **last), taken // 2)
        resumed = loader(dataset, batch_size, broken.state_dict(), **last)
        assert plain(take(resumed, taken - taken // 2)) == plain(per_rank[-1][taken // 2 :])

        state = job[0].state_dict()
        seen.update(all_ids(per_rank))
        draws.update(d for batches in per_rank for b in batches for d in b["draw"][b["_valid"]])
        assert_whole_epochs_first(seen, records)
        assert loader(dataset, 1, state, **arguments).epoch == seen.total() // records
        assert len(draws) == seen.total()
    assert repeat or seen.total() >= records


@settings(max_examples=30)
@given(
    sizes=SIZES,
    compression=st.sampled_from([None, "gzip"]),
    shuffle=SHUFFLES,
    last=st.sampled_from(["keep", "drop", "pad"]),
    world_size=st.integers(1, 5),
    steps=st.integers(1, 6),
    data=st.data(),
)
def test_any_ending_is_even_and_resumes(sizes, compression, shuffle, last, world_size, steps, data):
    dataset, records = numbered(sizes, compression), sum(sizes)
    batch_size = max(2, records // (world_size * steps))
    arguments = {"shuffle": shuffle, "last": last, "even": records >= world_size}
    job = ranks(dataset, batch_size, world_size, **arguments)
    per_rank = [take(rank) for rank in job]
    assert list(map(len, per_rank)) == list(map(len, job))
    assert records < world_size or len(set(map(len, job))) == 1
    seen, dropped = all_ids(per_rank), sum(rank.stats()["dropped"] for rank in job)
    assert len(seen) == len(set(seen)) == records - dropped
    assert dropped == (records % (world_size * batch_size) if last == "drop" else 0)

    step = data.draw(st.integers(0, max(0, len(job[0]) - 1)))
    take(broken := loader(dataset, batch_size, rank=0, world_size=world_size, **arguments), step)
    resumed = ranks(dataset, batch_size, world_size, broken.state_dict(), **arguments)
    assert [plain(take(rank)) for rank in resumed] == [plain(b[step:]) for b in per_rank]


@pytest.mark.parametrize(("sizes", "compression"), [((3000,), None), ((150,) * 20, "gzip")])
@pytest.mark.parametrize(("before", "after"), [(1, 1), (2, 2), (3, 2)])
def test_a_resume_preprocesses_at_most_two_windows_again(sizes, compression, before, after):
    window, processed = 260, []

    def note(row):
        processed.append(row["id"])
        return row

    dataset = numbered(sizes, compression, note)
    job = ranks(dataset, 50, before, shuffle=window)
    handed = all_ids(take(rank, 54 // before) for rank in job)
    for rank in ranks(dataset, 50, after, job[0].state_dict(), shuffle=window):
        processed.clear()
        rest = ids(take(rank))
        assert len(rest) == (3000 - len(handed)) // after
        assert len(rest) <= len(processed) <= len(rest) + 2 * window


def test_a_sample_of_rows_does_not_disturb_the_streams(tmp_path):
    """shuffle=True and padding read the first rows with other ranges than the epoch has."""
    folder = write_numbered(tmp_path, [2000], "gzip")
    shares = [
        batches(sl.Dataset(folder, ID), 50, shuffle=True, rank=rank, world_size=3, last="pad")
        for rank in range(3)
    ]
    assert sorted(number for share in shares for number in ids(share)) == list(range(2000))
