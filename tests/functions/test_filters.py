"""Filter and FlatMap, which make the number of rows unknowable."""

import pickle

import pytest

import shardline as sl
from support import ID, batches, ids, plain, write_numbered
from support.transforms import check_resume, loader, run, stream

SIZES = [1, 0, 7, 22]
KEPT = [number for number in range(30) if number % 3 and not 10 < number < 20]
COPIES = [number for number in range(30) for _ in range(number % 4)]


@pytest.fixture(scope="module", params=[None, "gzip"], ids=["plain", "gzip"])
def folder(request, tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("shards"), SIZES, request.param)


def only(folder, kept):
    return sl.Dataset(folder, ID, transform=sl.Filter(lambda row: row["id"] in kept))


def copies(folder):
    def copy(row, rng):
        for _ in range(row["id"] % 4):
            yield row | {"draw": rng.random()}

    return sl.Dataset(folder, ID, transform=sl.FlatMap(copy))


@pytest.fixture(params=["Filter", "FlatMap"])
def case(request, folder):
    return (only(folder, KEPT), KEPT) if request.param == "Filter" else (copies(folder), COPIES)


def test_rows_come_in_order_and_in_full_batches(case):
    dataset, expected = case
    found = batches(dataset, 4)
    assert ids(found) == expected
    assert {len(batch["id"]) for batch in found[:-1]} == {4}
    assert ids(batches(dataset, 4, last="drop")) == expected[: len(expected) // 4 * 4]
    padded = batches(dataset, 4, last="pad")
    assert (ids(padded), len(padded[-1]["id"])) == (expected, 4)


def test_ranks_share_the_rows(case):
    dataset, expected = case
    shares = [batches(dataset, 4, shuffle=8, rank=r, world_size=3, even=False) for r in range(3)]
    assert sorted(number for share in shares for number in ids(share)) == expected


def test_workers_do_not_change_the_batches(tmp_path):
    """One Mix has both kinds of shards, so that the workers start only once."""
    folders = [write_numbered(tmp_path / str(kind), SIZES, kind) for kind in (None, "gzip")]
    mix, arguments = sl.Mix([(copies(each), 1) for each in folders]), {"shuffle": 8, "repeat": True}
    assert plain(run(mix, 8, 30, workers=2, **arguments)) == plain(run(mix, 8, 30, **arguments))


@pytest.mark.parametrize("shuffle", [False, 7])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"last": "drop"},
        {"repeat": True},
        {"rank": 0, "world_size": 2, "even": False},
        {"rank": 1, "world_size": 2, "repeat": True},
    ],
    ids=str,
)
def test_restoring_at_every_step(case, shuffle, arguments):
    dataset, rows = case
    steps = len(rows) // (7 * arguments.get("world_size", 1)) + 2  # into the second epoch
    check_resume(dataset, 7, steps, shuffle=shuffle, **arguments)


def test_the_epoch_advances_with_its_last_batch(folder):
    with loader(only(folder, range(8)), 4) as source:
        assert [source.epoch for _ in source] == [0, 1]


@pytest.mark.parametrize(("rank", "world_size"), [(1, 2), (0, 3), (0, 1)])
def test_a_state_is_refused_on_another_rank(case, rank, world_size):
    with loader(case[0], 4, rank=0, world_size=2, repeat=True) as source:
        next(iter(source))
        state = source.state_dict()
    with (
        loader(case[0], 4, rank=rank, world_size=world_size, repeat=True) as other,
        pytest.raises(sl.Error, match=f"rank 0 of 2, and this is rank {rank} of {world_size}"),
    ):
        other.load_state_dict(state)


def test_a_stream_begun_as_the_only_rank_does_not_go_on_as_another(case, monkeypatch):
    with loader(case[0], 4, repeat=True) as endless, loader(case[0], 4, even=False) as finite:
        next(iter(endless))
        next(iter(finite))
        monkeypatch.setenv("RANK", "1")
        monkeypatch.setenv("WORLD_SIZE", "2")
        with pytest.raises(sl.Error, match="as rank 0 of 1, and is now rank 1 of 2"):
            next(iter(endless))
        with pytest.raises(sl.Error, match="rank 0 of 1, and this is rank 1 of 2"):
            endless.load_state_dict(endless.state_dict())
        assert ids(iter(finite)) == ids(batches(case[0], 4, even=False))


def test_a_copy_does_not_go_on_from_another_ranks_position(case, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with loader(case[0], 4, repeat=True) as source:
        next(iter(source))
        pickled = pickle.dumps(source)
        assert plain(next(iter(pickle.loads(pickled)))) == plain(next(iter(source)))
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(sl.Error, match="as rank 0 of 2, and is now rank 1 of 2"):
        next(iter(pickle.loads(pickled)))


def test_several_ranks_need_repeat_or_uneven_steps(case):
    with pytest.raises(sl.Error, match=r"repeat=True .* even=False"):
        batches(case[0], 4, rank=0, world_size=2)


def test_there_is_no_len(case):
    with loader(case[0], 4) as source:
        with pytest.raises(TypeError, match="Filter or FlatMap"):
            len(source)
        assert ids(list(source)) == case[1]


@pytest.mark.parametrize("transform", [sl.Filter(lambda row: False), sl.FlatMap(lambda row: [])])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"shuffle": True},
        {"shuffle": 8, "repeat": True},
        {"rank": 1, "world_size": 3, "repeat": True},
        {"rank": 2, "world_size": 3, "even": False, "last": "pad"},
    ],
    ids=str,
)
def test_rejecting_a_whole_epoch_raises(folder, transform, arguments):
    with pytest.raises(sl.TransformError, match="no row of a whole epoch's 30 records"):
        batches(sl.Dataset(folder, ID, transform=transform), 4, **arguments)


def test_emptying_one_ranks_share_ends_its_epoch(folder):
    with loader(only(folder, [0, 1]), 4, rank=1, world_size=2, even=False) as source:
        assert (list(source), source.epoch) == ([], 1)


def test_an_endless_rank_goes_on_past_an_empty_share(folder):
    found = check_resume(only(folder, [3]), 1, 6, rank=1, world_size=3, repeat=True, shuffle=8)
    assert ids(found) == [3] * 6


def test_an_endless_rank_that_can_never_get_a_row_raises(folder):
    with pytest.raises(sl.Error, match="leave rank 1 no row"):
        run(only(folder, [0]), 4, 1, rank=1, world_size=2, repeat=True)


def unless_multiple_of(folder, divisor):
    return sl.Dataset(folder, ID, transform=sl.Filter(lambda row: row["id"] % divisor))


def copied(folder, divisor):
    return sl.Dataset(folder, ID, transform=sl.FlatMap(lambda row: [row] * (row["id"] % divisor)))


@pytest.mark.parametrize("make", [unless_multiple_of, copied])
@pytest.mark.parametrize(
    "arguments", [{}, {"shuffle": 7}, {"shuffle": 600, "repeat": True}], ids=str
)
@pytest.mark.parametrize("batch_size", [2, 5])
def test_a_state_goes_on_only_while_its_window_keeps_the_same_records(
    folder, make, arguments, batch_size
):
    refused = 0
    for steps in range(1, 3):
        with loader(make(folder, 2), 5, **arguments) as source:
            seen, state = ids(stream(loop := iter(source), steps)), source.state_dict()
            rest = ids([next(loop)])
        with loader(make(folder, 2), batch_size, **arguments) as same:
            same.load_state_dict(state)
            assert ids(stream(same, 1)) == rest[:batch_size]
        with loader(make(folder, 3), batch_size, **arguments) as changed:
            changed.load_state_dict(state)
            try:
                assert not set(seen) & set(ids(stream(changed, 1)))
            except sl.Error as error:
                assert "Filter or FlatMap gave other rows" in str(error)
                assert changed.state_dict() == state
                refused += 1
    assert refused


def test_a_filter_may_change_for_records_beyond_the_open_window(folder):
    with loader(only(folder, range(0, 30, 2)), 2) as source:
        assert ids(stream(source, 2)) == [0, 2, 4, 6]
        state = source.state_dict()
    with loader(only(folder, [0, 2, 4, 6, 8, 25]), 2) as changed:
        changed.load_state_dict(state)
        assert ids(iter(changed)) == [8, 25]


def test_a_changed_filter_in_a_mix_is_refused(folder):
    def mixed(divisor):
        datasets = [(sl.Dataset(folder, ID), 1), (unless_multiple_of(folder, divisor), 1)]
        return loader(sl.Mix(datasets), 4, shuffle=20, repeat=True)

    stream(source := mixed(2), 2)
    (changed := mixed(3)).load_state_dict(source.state_dict())
    with pytest.raises(sl.Error, match="Filter or FlatMap gave other rows"):
        stream(changed, 1)
