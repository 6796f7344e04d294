"""bucket_by: little padding, similar lengths on all ranks, and every guarantee."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardline as sl
from support import batches, ids, plain
from support.documents import documents, log_normal
from support.jobs import (
    MANY,
    assert_resumes_at_every_step,
    compressions,
    draw,
    loader,
    ranks,
    stages_of_4_3_2,
    take,
    through_resizes,
)

SIZES = (0, 70, 1, 0, 45, 9)
BUCKETS = {"bucket_by": "tokens"}


def web_text(count):
    offsets = np.cumsum([0, *log_normal(count)])
    tokens = sl.Ragged(np.ones(offsets[-1], np.uint8), offsets)
    return sl.Dataset.from_arrays({"id": np.arange(count), "tokens": tokens})


def padding(found):
    lengths = [batch["tokens"].lengths for batch in found]
    return 1 - sum(own.sum() for own in lengths) / sum(own.max() * len(own) for own in lengths)


@pytest.mark.parametrize("shuffle", [2000, 2003])
@pytest.mark.parametrize("repeat", [False, True])
def test_under_5_percent_is_padding(shuffle, repeat):
    source = loader(web_text(8003), 16, shuffle=shuffle, repeat=repeat, **BUCKETS)
    assert padding(take(source, 1200)) < 0.05
    assert padding(take(loader(web_text(8003), 16, shuffle=shuffle))) > 0.5


@pytest.mark.parametrize("repeat", [False, True])
def test_a_step_has_similar_lengths_on_all_ranks(repeat):
    job = ranks(web_text(9001), 16, 3, shuffle=1000, repeat=repeat, **BUCKETS)
    longest = np.array([[b["tokens"].lengths.max() for b in take(rank, 500)] for rank in job])
    assert (longest.max(axis=0) / longest.mean(axis=0)).mean() < 1.1
    assert abs(np.corrcoef(longest[0], np.arange(longest.shape[1]))[0, 1]) < 0.1


def test_a_mix_keeps_its_weights_and_is_bucketed():
    mix = sl.Mix([(web_text(3000), 3), (web_text(2000), 1)])
    found = take(loader(mix, 16, shuffle=4000, repeat=True, **BUCKETS), 600)
    assert padding(found) < 0.08
    assert {int(batch["_source"].sum()) for batch in found} <= {3, 4, 5}


def test_each_epoch_has_other_batches():
    source = loader(web_text(2000), 16, shuffle=True, **BUCKETS)
    first, second = ({frozenset(batch["id"].tolist()) for batch in source} for _ in range(2))
    assert len(first & second) < 25


@pytest.mark.parametrize(
    "column",
    [
        lambda n: ["x" * size for size in n],
        lambda n: [b"x" * size for size in n],
        lambda n: n,
        lambda n: n / 16_000,
    ],
    ids=["text", "bytes", "a length", "seconds"],
)
def test_other_kinds_of_column(column):
    sizes = np.tile([1, 30, 900], 8)
    dataset = sl.Dataset.from_arrays({"id": sizes, "x": column(sizes)})
    found = batches(dataset, 4, shuffle=24, bucket_by="x")
    assert [len(set(batch["id"].tolist())) for batch in found] == [1] * 6


def test_wrong_arguments():
    dataset = sl.Dataset.from_arrays({"x": np.ones((5, 2))})
    with pytest.raises(sl.Error, match="needs shuffle="):
        sl.Loader(dataset, 2, bucket_by="x")
    with pytest.raises(TypeError, match="column's name"):
        sl.Loader(dataset, 2, shuffle=4, bucket_by=["x"])
    for name in ("x", "y"):
        with pytest.raises(sl.Error, match=rf"bucket_by='{name}' needs .* are \['x'\]"):
            batches(dataset, 2, shuffle=4, bucket_by=name)


def shortened(row, rng):
    return row | {"tokens": row["tokens"][: rng.integers(9)]}


def failing(row):
    return row | {"x": 1 // int(row["id"] % 7)}


@compressions
@settings(max_examples=25)
@given(
    stages=stages_of_4_3_2(),
    sizes=st.sampled_from([SIZES, MANY]),
    shuffle=st.sampled_from([1, 7, 16, 600]),
    transform=st.sampled_from([[], [shortened], [failing], [sl.AfterShuffle(draw)]]),
)
def test_each_record_comes_once_from_4_to_3_to_2_ranks(
    compression, stages, sizes, shuffle, transform
):
    dataset = documents(sizes, 30, compression, transform, outputs={"tokens": sl.VarLen("int64")})
    found = through_resizes(dataset, stages, shuffle=shuffle, last="pad", skip_errors=99, **BUCKETS)
    assert sorted(ids(found)) == [n for n in range(sum(sizes)) if n % 7 or failing not in transform]


@compressions
@pytest.mark.parametrize("world_size", [1, 2])
def test_the_batch_size_and_the_column_may_change(compression, world_size):
    stages = [
        (world_size, 3, 2, BUCKETS),
        (world_size, 5, 2, BUCKETS),
        (world_size, 5, 1),
        (world_size, 5, 2, {"bucket_by": "id"}),
        (world_size, 4, None, BUCKETS),
    ]
    found = through_resizes(documents(SIZES, 30, compression), stages, shuffle=40, last="pad")
    assert sorted(ids(found)) == list(range(sum(SIZES)))


@compressions
@settings(max_examples=15)
@given(stages=stages_of_4_3_2(steps=st.integers(0, 12)), mixed=st.booleans())
def test_endless_buckets_lose_and_repeat_nothing(compression, stages, mixed):
    """The last stage has one rank, which finishes each epoch before it starts the next."""
    dataset = documents((40, 21), 30, compression)
    mix = sl.Mix([(dataset, 2), (dataset[:37], 1)]) if mixed else dataset
    both = through_resizes(mix, [*stages[:2], (1, 1, 300)], shuffle=12, repeat=True, **BUCKETS)
    rows = [
        (s, n) for b in both for s, n in zip(b.get("_source", 0 * b["id"]), b["id"], strict=True)
    ]
    for source, records in enumerate([61, 37][: 1 + mixed]):
        own = [number for each, number in rows if each == source]
        epochs = len(own) // records
        assert epochs
        assert Counter(own[: epochs * records]) == dict.fromkeys(range(records), epochs)


@compressions
@pytest.mark.parametrize("repeat", [False, True])
@pytest.mark.parametrize("transform", [[], [sl.Filter(lambda row: row["id"] % 5)]])
@pytest.mark.parametrize("world_size", [1, 3])
def test_resuming_at_every_step(compression, repeat, transform, world_size):
    dataset = documents(MANY, 30, compression, transform)
    arguments = {"shuffle": 10, "repeat": repeat, "even": False, "world_size": world_size}
    arguments |= BUCKETS | {"rank": world_size - 1}
    assert_resumes_at_every_step(lambda state: loader(dataset, 7, state, **arguments), 10)


def test_resuming_a_mix_at_every_step_and_on_workers():
    mix = sl.Mix([(documents(MANY, 30, "gzip"), 2), (documents(SIZES, 30)[:20], 1)])
    arguments = {"shuffle": 24, "repeat": True, "rank": 1, "world_size": 2} | BUCKETS
    assert_resumes_at_every_step(lambda state: loader(mix, 5, state, **arguments), 12)
    take(first := loader(mix, 5, **arguments), 3)
    arguments["world_size"], state = 3, first.state_dict()
    with loader(mix, 5, state, workers=2, **arguments) as source:
        assert plain(take(source, 9)) == plain(take(loader(mix, 5, state, **arguments), 9))


def test_a_filtered_state_keeps_its_batch_size():
    dataset = documents(SIZES, 30, None, sl.Filter(lambda row: row["id"] % 5))
    take(source := loader(dataset, 4, shuffle=20, **BUCKETS), 2)
    with pytest.raises(sl.Error, match="another batch size"):
        loader(dataset, 5, source.state_dict(), shuffle=20, **BUCKETS)
