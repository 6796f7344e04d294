"""skip_errors: a bad record leaves a hole where it was planned."""

import os

import pytest

import shardline as sl
from support import ID, batches, ids, plain, write_numbered
from support.transforms import both_kinds, check_resume, loader, run, write_damaged

pytestmark = both_kinds

SIZES, BAD = [1, 7, 22], {0, 4, 5, 6, 7, 18, 29}
GOOD = [number for number in range(30) if number not in BAD]


@pytest.fixture
def sound(tmp_path_factory, compression):
    return write_numbered(tmp_path_factory.mktemp("sound"), SIZES, compression)


@pytest.fixture
def damaged(tmp_path, compression):
    return sl.Dataset(write_damaged(tmp_path, SIZES, compression, BAD), ID)


def failing(folder, bad, *more):
    def check(row):
        if row["id"] in bad:
            raise ValueError("unusable")
        return row

    return sl.Dataset(folder, ID, transform=[*more, check])


@pytest.fixture(params=["CRC", "schema", "transform"])
def dataset(request, tmp_path, compression):
    if request.param == "CRC":
        return request.getfixturevalue("damaged")
    write_numbered(tmp_path, SIZES, compression, lambda n: {"x": [1, 2] if n in BAD else 1})
    if request.param == "schema":
        return sl.Dataset(tmp_path, ID | {"x": sl.Fixed("int64")})
    return failing(tmp_path, BAD)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"shuffle": 8},
        {"shuffle": 8, "repeat": True},
        {"shuffle": 512, "rank": 1, "world_size": 3},
        {"shuffle": 8, "options": sl.Options(prefetch_bytes=1)},
    ],
)
def test_holes_leave_all_other_rows_in_place(dataset, sound, arguments):
    planned = run(sl.Dataset(sound, ID), 4, 18, **arguments)
    found = run(dataset, 4, 18, skip_errors=len(BAD), **arguments)
    assert [ids([batch]) for batch in found] == [
        [number for number in ids([batch]) if number not in BAD] for batch in planned
    ]


def test_each_is_logged_and_counted_once(dataset, caplog):
    with loader(dataset, 4, shuffle=8, skip_errors=100) as source:
        assert len(source) == len(list(source)) == 8
        assert (source.stats()["skipped"], source.stats()["rows"]) == (len(BAD), len(GOOD))
    assert len(caplog.messages) == len(set(caplog.messages)) == len(BAD)
    assert sum("part-00002: record 10 at byte" in message for message in caplog.messages) == 1


def test_workers_skip_the_same_records(damaged):
    arguments = {"shuffle": 8, "skip_errors": 7}
    assert plain(batches(damaged, 4, workers=2, **arguments)) == plain(
        batches(damaged, 4, **arguments)
    )


@pytest.mark.parametrize("repeat", [False, True])
def test_the_allowance_is_per_epoch(damaged, repeat):
    assert ids(run(damaged, 5, 18, skip_errors=7, repeat=repeat)) == GOOD * 3
    with pytest.raises(sl.CorruptRecord, match="more bad records than skip_errors=6") as caught:
        run(damaged, 5, 6, skip_errors=6, repeat=repeat)
    assert caught.value.path.endswith("part-00002")


def test_the_allowance_is_per_rank(damaged):
    assert ids(batches(damaged, 4, rank=1, world_size=2, skip_errors=2)) == GOOD[-13:]


def test_a_batch_of_only_holes_is_empty_with_the_usual_columns(dataset):
    for batch_size, step in [(4, 1), (1, 0)]:
        found = batches(dataset, batch_size, skip_errors=7)
        assert plain(found[step]) == plain({name: c[:0] for name, c in found[2].items()})


@pytest.mark.parametrize("batch_size", [1, 4])
def test_padding_fills_holes_with_real_rows(dataset, batch_size):
    found = batches(dataset, batch_size, skip_errors=7, last="pad")
    assert ids(found) == GOOD
    assert {len(column) for batch in found for column in batch.values()} == {batch_size}
    assert {number for batch in found for number in batch["id"].tolist()} == set(GOOD)


@pytest.mark.parametrize(
    "arguments",
    [{"last": "pad"}, {"shuffle": 8, "repeat": True}, {"shuffle": 8, "rank": 1, "world_size": 2}],
    ids=str,
)
def test_restoring_at_every_step(damaged, arguments):
    check_resume(damaged, 4, 10, skip_errors=7, **arguments)


def test_a_resume_counts_only_the_holes_still_to_come(damaged):
    with loader(damaged, 4, shuffle=16, skip_errors=7) as first:
        loop = iter(first)
        before = ids([next(loop), next(loop), next(loop)])
        state, skipped = first.state_dict(), first.stats()["skipped"]
    with loader(damaged, 4, shuffle=16, skip_errors=7) as second:
        second.load_state_dict(state)
        assert sorted(before + ids(second)) == GOOD
        assert 0 < skipped == 7 - second.stats()["skipped"]


def test_a_record_fails_with_all_the_rows_made_from_it(sound):
    dataset = failing(sound, {104}, sl.FlatMap(lambda row: [row, {"id": row["id"] + 100}]))
    found = check_resume(dataset, 10, 6, skip_errors=1)
    assert ids(found) == [n + add for n in range(30) if n != 4 for add in (0, 100)]


def test_a_failing_batched_function_costs_its_range(sound):
    check = sl.Batched(
        lambda columns: columns | {"x": [1 / (n - 3) for n in map(int, columns["id"])]}
    )
    dataset = sl.Dataset(sound, ID, transform=check)
    assert ids(batches(dataset, 4, skip_errors=7)) == [0, *range(8, 30)]
    with pytest.raises(sl.TransformError, match="ZeroDivisionError on the 7 rows from"):
        batches(dataset, 4, skip_errors=6)


@pytest.mark.parametrize("cut", [1, 10, 25], ids=["footer", "payload", "header"])
def test_a_cut_last_record_is_one_hole(tmp_path, compression, cut):
    dataset = sl.Dataset(write_damaged(tmp_path, SIZES, compression, cut=cut), ID)
    with loader(dataset, 4, shuffle=8, skip_errors=1) as source:
        assert sorted(ids(source)) == list(range(29))
        assert source.stats()["skipped"] == 1
    with pytest.raises(sl.CorruptRecord, match="part-00002: record 21 "):
        batches(dataset, 4)


def test_a_damaged_length_is_never_skipped(tmp_path, compression):
    dataset = sl.Dataset(write_damaged(tmp_path, SIZES, compression, {12}, flip_at=0), ID)
    with pytest.raises(sl.CorruptRecord, match="part-00002: record 4 "):
        batches(dataset, 4, skip_errors=100)


@pytest.mark.parametrize("value", [None, [1, 2], 0.5])
def test_results_that_can_not_share_a_batch_are_never_skipped(sound, value):
    dataset = sl.Dataset(sound, ID, transform=lambda row: {"x": value if row["id"] == 9 else 1})
    with pytest.raises(sl.TransformError, match="column 'x'"):
        batches(dataset, 4, skip_errors=100)


@pytest.mark.parametrize("repeat", [False, True])
def test_a_dataset_of_only_bad_records_raises(sound, repeat):
    with pytest.raises(sl.TransformError, match="unusable"):
        run(failing(sound, range(30)), 4, 1, skip_errors=100, repeat=repeat)


def test_a_record_that_crashes_workers_is_named_and_never_skipped(sound):
    dataset = sl.Dataset(sound, ID, transform=lambda row: os._exit(3) if row["id"] == 12 else row)
    with pytest.raises(sl.TransformError, match="part-00002: record 4 "):
        batches(dataset, 4, skip_errors=100, workers=1)
