"""Mix: several datasets in one endless stream."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardline as sl
from shardline import ops
from shardline_loader.plan.mix_schedule import MixSchedule
from support import ID, ids, plain, write_numbered
from support.jobs import draw, numbered, ranks, take
from support.transforms import any_chunks, check_resume, loader, run

COUNTS = 20, 7


@pytest.fixture(scope="module", params=[(None, "gzip"), ("gzip", None)], ids=str)
def folders(request, tmp_path_factory):
    def more(longest):
        return lambda n: {"list": np.arange(1 + n % longest), "image": bytes([n] * 16)}

    return [
        write_numbered(tmp_path_factory.mktemp("part"), sizes, compression, more(longest))
        for sizes, compression, longest in zip([[1, 19], [7]], request.param, [2, 5], strict=True)
    ]


def mix(folders, first=None, second=None, weights=(2, 1)):
    """`first` and `second` are the datasets' arguments."""
    datasets = [
        sl.Dataset(folder, **{"features": ID} | (arguments or {}))
        for folder, arguments in zip(folders, (first, second), strict=True)
    ]
    return sl.Mix(zip(datasets, weights, strict=True))


def of_source(some_batches, source):
    return ids(
        batch | {"_valid": (batch["_source"] == source) & batch.get("_valid", True)}
        for batch in some_batches
    )


def imperfect(folders):
    def check(row):
        if row["id"] in (2, 3):
            raise ValueError
        return row

    return mix(folders, {"transform": sl.Filter(lambda row: row["id"] % 2)}, {"transform": check})


@pytest.mark.parametrize("weights", [(2, 1), (0.05, 0.95)])
def test_weights_are_shares_of_the_rows_in_any_stretch(folders, weights):
    share = weights[0] / sum(weights)
    for batch in run(mix(folders, weights=weights), 100, 4, repeat=True):
        assert list(batch) == ["id", "_source"]
        assert batch["_source"].dtype == np.int64
        assert abs(np.count_nonzero(batch["_source"] == 0) - 100 * share) <= 3


@pytest.mark.parametrize("shuffle", [False, 12, True])
def test_each_epoch_of_each_source_has_each_record_once(folders, shuffle):
    found = run(mix(folders), 10, 10, repeat=True, shuffle=shuffle)
    for source, count in enumerate(COUNTS):
        epochs = np.reshape(of_source(found, source)[: 3 * count], (3, count))
        assert (np.sort(epochs) == np.arange(count)).all()
        assert len(np.unique(epochs, axis=0)) == (3 if shuffle else 1)


def test_workers_do_not_change_the_batches(folders):
    dataset, arguments = imperfect(folders), {"repeat": True, "shuffle": 12, "skip_errors": 2}
    assert plain(run(dataset, 5, 20, workers=2, **arguments)) == plain(
        run(dataset, 5, 20, **arguments)
    )


def test_records_at_the_same_place_in_two_datasets_draw_differently(folders):
    dataset = sl.Dataset(folders[0], ID, transform=lambda row, rng: {"x": rng.random()})
    (batch,) = run(sl.Mix([(dataset, 1), (dataset, 1)]), 30, 1, repeat=True)
    assert len(set(batch["x"].tolist())) == 30


def test_columns_that_look_alike_in_a_batch_can_be_mixed(folders):
    padded = sl.VarLen("int64", pad=-1, length=2, key="list")
    first = {
        "features": ID | {"image": sl.Raw("uint8", (16,)), "pair": padded},
        "transform": ops.Scale("image", multiply=2),
    }
    second = {
        "transform": lambda row: (
            {"pair": [7, 7], "image": np.full(16, 2 * row["id"], np.float32)} | row
        )
    }
    (batch,) = run(mix(folders, first, second), 12, 1, repeat=True)
    assert plain(batch["image"][:, 5]) == plain(2 * batch["id"].astype(np.float32))
    assert batch["pair"].tolist() == [
        [7, 7] if source else [0, 1 if number % 2 else -1]
        for number, source in zip(batch["id"], batch["_source"], strict=True)
    ]


@pytest.mark.parametrize("batch_size", [1, 6])
@pytest.mark.parametrize(
    ("dtype", "pads"), [("int64", (None, None)), ("int64", (-1, -2)), ("str", ("", "-"))]
)
def test_rows_of_different_lengths(folders, batch_size, dtype, pads):
    item = str if dtype == "str" else int
    first, second = (
        {
            "features": ID | {"list": sl.VarLen("int64")},
            "transform": lambda row: row | {"list": list(map(item, row["list"]))},
            "outputs": {"list": sl.VarLen(dtype, pad=pad)},
        }
        for pad in pads
    )
    for batch in run(mix(folders, first, second), batch_size, 6, repeat=True):
        lengths = 1 + batch["id"] % np.where(batch["_source"], 5, 2)
        for row, length, source in zip(batch["list"], lengths, batch["_source"], strict=True):
            padding = [] if pads[source] is None else [pads[source]] * (max(lengths) - length)
            assert row.tolist() == [*map(item, range(length)), *padding]


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        (None, "ragged int64 .* absent"),
        (sl.VarLen("int32"), "ragged int64 .* ragged int32"),
        (sl.VarLen("int64", pad=0), "ragged int64 .* padded int64"),
    ],
)
def test_mismatched_columns_raise(folders, spec, problem):
    first = {"features": ID | {"list": sl.VarLen("int64")}}
    second = {"features": ID | {"list": spec}} if spec else None
    with pytest.raises(sl.SchemaError, match=f"datasets 0 and 1 .* 'list' is {problem}"):
        run(mix(folders, first, second), 4, 1, repeat=True)


@any_chunks
def test_a_change_of_dtype_within_one_dataset_raises_on_a_rank_that_starts_after_it(
    folders, options
):
    first = {"transform": lambda row: {"id": row["id"] / 2 if row["id"] else 0}}
    with pytest.raises(sl.TransformError, match="column 'id'"):
        run(mix(folders, first), 2, 1, repeat=True, rank=1, world_size=2, options=options)


def test_a_column_named_source_is_refused(folders):
    own = {"transform": lambda row: {"_source": 1}}
    with pytest.raises(sl.Error, match="adds a column '_source'"):
        run(mix(folders, own, own), 4, 1, repeat=True)


def test_a_dataset_without_rows_raises(folders, tmp_path):
    with pytest.raises(sl.Error, match="hold no records"):
        run(mix([folders[0], write_numbered(tmp_path, [0])]), 4, 1, repeat=True)
    with pytest.raises(sl.TransformError, match="no row of a whole epoch's 7 records"):
        run(mix(folders, None, {"transform": sl.Filter(lambda row: False)}), 4, 1, repeat=True)


def test_wrong_arguments(folders):
    for weight in (-1, float("nan"), float("inf"), "1", None):
        with pytest.raises(ValueError, match="a weight must be a number, 0 or more"):
            mix(folders, weights=(1, weight))
    with pytest.raises(ValueError, match="at least one weight"):
        mix(folders, weights=(0, 0))
    with pytest.raises(ValueError, match="at least one"):
        sl.Mix([])
    with pytest.raises(TypeError, match=r"list of \(dataset, weight\)"):
        sl.Mix([sl.Dataset(folders[0])])
    with pytest.raises(sl.Error, match="repeat=True"):
        loader(mix(folders), 4)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"shuffle": 12, "last": "pad"}, {"shuffle": 12, "rank": 1, "world_size": 3}],
    ids=str,
)
@pytest.mark.parametrize("make", [mix, imperfect])
def test_restoring_at_every_step(folders, make, arguments):
    check_resume(make(folders), 5, 8, repeat=True, skip_errors=2, **arguments)


@pytest.mark.parametrize(("world_size", "batch_size"), [(2, 4), (8, 1), (8, 32), (64, 1)])
def test_each_global_batch_has_the_shares(world_size, batch_size):
    weights = np.array([0.7, 0.25, 0.05])
    dataset = sl.Mix([(sl.Dataset.from_arrays({"id": range(200)}), w) for w in weights])
    arguments = {"repeat": True, "world_size": world_size}
    per_rank = [run(dataset, batch_size, 6, rank=rank, **arguments) for rank in range(world_size)]
    for step in zip(*per_rank, strict=True):
        counts = np.bincount(np.concatenate([batch["_source"] for batch in step]), minlength=3)
        assert np.abs(counts - weights * world_size * batch_size).max() < min(batch_size, 3) + 0.01


@given(
    weights=st.lists(st.sampled_from([1e-30, 0.01, 1, 1, 3]), min_size=1, max_size=5),
    world_size=st.integers(1, 9),
    start=st.integers(0, 2**40),
    rows=st.integers(1, 40),
)
def test_any_rank_can_count_what_the_others_take(weights, world_size, start, rows):
    schedule = MixSchedule(np.divide(weights, sum(weights)), start, world_size)
    taken = (schedule.sources(rank, start, start + rows) for rank in range(world_size))
    counts = [np.bincount(sources, minlength=len(weights)).tolist() for sources in taken]
    assert schedule.counts(start, start + rows).T.tolist() == counts


@settings(max_examples=20)
@given(
    counts=st.lists(st.sampled_from([1, 2, 5, 7, 20]), min_size=2, max_size=3),
    compression=st.sampled_from([None, "gzip"]),
    shuffle=st.sampled_from([False, 12]),
    seed=st.integers(0, 99),
    segments=st.lists(
        st.tuples(st.integers(1, 5), st.integers(1, 3), st.integers(0, 3)), max_size=4
    ),
)
def test_resizing_across_epoch_ends_loses_and_repeats_nothing(
    counts, compression, shuffle, seed, segments
):
    """The datasets are so small that the ranks are in different epochs of each at most steps."""
    parts = [(numbered((n // 2, n - n // 2), compression, draw), n + 3) for n in counts]
    dataset, arguments = sl.Mix(parts), {"repeat": True, "shuffle": shuffle, "seed": seed}
    found, state = [], None
    for world_size, batch_size, steps in [*segments, (1, 50, 2)]:
        job = ranks(dataset, batch_size, world_size, state, **arguments)
        found += [batch for rank in job for batch in take(rank, steps)]
        state = job[-1].state_dict()
        assert [rank.state_dict() for rank in job] == [state] * world_size
        resumed = ranks(dataset, batch_size, world_size, state, **arguments)
        assert [plain(take(r, 2)) for r in resumed] == [plain(take(r, 2)) for r in job]
    # A draw tells a record's epoch. One rank has by now caught up with all that were ahead.
    alone = run(dataset, sum(len(batch["id"]) for batch in found) + 100, 1, **arguments)
    for number, count in enumerate(counts):
        got, stream = (
            [d for batch in some for d in batch["draw"][batch["_source"] == number].tolist()]
            for some in (found, alone)
        )
        whole = len(got) // count * count
        assert len(set(got)) == len(got)
        assert set(stream[:whole]) <= set(got) <= set(stream[: whole + count])


@pytest.mark.parametrize(("last", "batch_size"), [("keep", 1), ("pad", 1), ("pad", 5)])
def test_filters_keep_the_shares_and_holes_stay_holes(folders, last, batch_size):
    planned = run(mix(folders), batch_size, 30, repeat=True)
    found = run(imperfect(folders), batch_size, 30, repeat=True, skip_errors=2, last=last)
    assert of_source(found, 0) == [1 + 2 * (n % 10) for n in range(len(of_source(planned, 0)))]
    assert of_source(found, 1) == [n for n in of_source(planned, 1) if n not in (2, 3)]
    sizes = {len(column) for batch in found for column in batch.values()}
    assert sizes == ({batch_size} if last == "pad" else {0, 1})


def test_alike_datasets_are_shuffled_differently(tmp_path):
    dataset = sl.Dataset(write_numbered(tmp_path, [200]), ID)
    twice = sl.Mix([(dataset, 1), (dataset, 1)])
    with sl.Loader(twice, 100, shuffle=40, repeat=True, workers=0) as both:
        batch = next(iter(both))
    first, second = (batch["id"][batch["_source"] == source][:40] for source in (0, 1))
    assert np.count_nonzero(first == second) < 5
