"""What one rank's batches hold, and in which order."""

import re

import numpy as np
import pytest

import shardline as sl
from support import ID, batches, ids, plain, write_file, write_numbered
from support.jobs import FEW, MANY, compressions, draw, layouts, loader, numbered, shuffles, take


@layouts
def test_unshuffled_is_file_order_in_every_epoch(sizes, compression):
    source = loader(numbered(sizes, compression), 4)
    assert [ids(take(source)), ids(take(source))] == [list(range(sum(sizes)))] * 2


@pytest.mark.parametrize(
    ("sizes", "compression"), [((0, 1, 7, 1500), None), ((0, 1, 7, 1500), "zlib"), (MANY, "gzip")]
)
@pytest.mark.parametrize("shuffle", [2, 700, 10**12, True])
def test_shuffled_epochs_hold_each_record_once_in_new_orders(sizes, compression, shuffle):
    source = loader(numbered(sizes, compression), 32, shuffle=shuffle)
    first, second = ids(take(source)), ids(take(source))
    assert sorted(first) == sorted(second) == list(range(sum(sizes)))
    assert sorted(first) != first != second


def test_plain_and_compressed_shards_can_be_one_dataset(tmp_path):
    for shard, compression in enumerate([None, "gzip", "zlib", None]):
        records = ({"id": 10 * shard + number} for number in range(10))
        write_file(tmp_path / f"part-{shard}", records, compression)
    dataset = sl.Dataset(tmp_path, ID)
    assert ids(batches(dataset, 7)) == list(range(40))
    assert sorted(ids(batches(dataset, 7, shuffle=8))) == list(range(40))


@compressions
def test_the_seed_decides_order_and_draws(compression):
    dataset = numbered(MANY, compression, draw)
    one, again, other = (batches(dataset, 64, shuffle=10, seed=seed) for seed in (1, 1, -1))
    assert plain(one) == plain(again)
    assert ids(one) != ids(other)
    assert not set(one[0]["draw"]) & set(other[0]["draw"])


@compressions
def test_a_seed_is_not_another_seed_an_epoch_later(compression):
    dataset = numbered(FEW, compression)
    later = loader(dataset, 64, shuffle=10, seed=0)
    later.set_epoch(1)
    assert ids(take(later)) != ids(batches(dataset, 64, shuffle=10, seed=1))


@compressions
@shuffles
def test_batch_size_prefetch_and_counting_leave_the_order_alone(compression, shuffle):
    dataset = numbered(MANY, compression)
    expected = ids(batches(dataset, 5, shuffle=shuffle))
    counted = loader(dataset, 13, shuffle=shuffle, options=sl.Options(prefetch_bytes=1))
    assert len(counted) == 5
    assert ids(take(counted)) == expected


@layouts
@shuffles
def test_repeat_is_the_epochs_end_to_end(sizes, compression, shuffle):
    dataset = numbered(sizes, compression, draw)
    epochs = loader(dataset, 8, shuffle=shuffle)
    expected = [batch for _ in range(3) for batch in take(epochs)]
    endless = take(loader(dataset, 8, shuffle=shuffle, repeat=True), 19)
    assert {len(batch["id"]) for batch in endless} == {8}
    for column in ("id", "draw"):
        got, wanted = (np.concatenate([b[column] for b in run]) for run in (endless, expected))
        assert got.tolist() == wanted[: 19 * 8].tolist()


@compressions
def test_a_batch_can_span_many_epochs(compression):
    source = loader(numbered((2, 0, 1), compression), 10, repeat=True)
    assert ids(take(source, 2)) == ([0, 1, 2] * 7)[:20]
    assert source.epoch == 6


@compressions
@shuffles
@pytest.mark.parametrize(
    ("last", "batch_size", "lengths"),
    [
        ("keep", 20, [20, 20, 17]),
        ("drop", 20, [20, 20]),
        ("pad", 20, [20, 20, 20]),
        *((last, 19, [19, 19, 19]) for last in ("keep", "drop", "pad")),
        ("keep", 200, [57]),
        ("drop", 200, []),
        ("pad", 200, [200]),
    ],
)
def test_the_last_batch(compression, shuffle, last, batch_size, lengths):
    dataset = numbered((20, 0, 37), compression)
    order = ids(batches(dataset, 64, shuffle=shuffle))
    source = loader(dataset, batch_size, shuffle=shuffle, last=last)
    epoch = take(source)
    assert [len(batch["id"]) for batch in epoch] == lengths
    assert ids(epoch) == order[: sum(lengths)]
    assert (len(source), source.epoch) == (len(lengths), 1)
    assert source.stats()["dropped"] == max(0, 57 - sum(lengths))
    assert all(("_valid" in batch) == (last == "pad") for batch in epoch)


@compressions
def test_padding_copies_whole_real_rows(compression):
    *full, final = batches(numbered(FEW, compression, draw), 10, last="pad", shuffle=10)
    assert all(batch["_valid"].dtype == bool and batch["_valid"].all() for batch in full)
    assert final["_valid"].tolist() == [True] * 3 + [False] * 7
    rows = list(zip(final["id"], final["draw"], strict=True))
    assert set(rows[3:]) <= set(rows[:3])


def test_padding_refuses_to_overwrite_a_column():
    dataset = numbered(FEW, transform=lambda row: row | {"_valid": 1})
    with pytest.raises(sl.Error, match=r"'_valid'.*Rename"):
        batches(dataset, 10, last="pad")


@compressions
@pytest.mark.parametrize("shuffle", [False, 10, True])
def test_only_empty_shards(compression, shuffle):
    dataset = numbered((0, 0), compression)
    source = loader(dataset, 4, shuffle=shuffle)
    assert (take(source), len(source), source.epoch) == ([], 0, 1)
    with pytest.raises(sl.Error, match=r"files hold no records \(2 found\)"):
        take(loader(dataset, 4, shuffle=shuffle, repeat=True), 1)


def test_the_caller_owns_its_batches():
    seen = []
    for batch in loader(numbered(FEW), 5, shuffle=10):
        seen += batch["id"].tolist()
        batch["id"][:] = -1
    assert sorted(seen) == list(range(53))


@compressions
def test_a_buffer_past_its_limit_is_refused_with_remedies_that_work(tmp_path, compression):
    write_numbered(tmp_path, [300], compression, lambda _: {"blob": bytes(1000)})
    dataset = sl.Dataset(tmp_path, ID | {"blob": sl.Raw("uint8", (1000,))})
    options = sl.Options(max_buffer_bytes=100_000)
    with pytest.raises(sl.Error, match=r"200 rows.*100,000 bytes.*max_buffer_bytes") as refusal:
        take(loader(dataset, 10, shuffle=200, options=options), 1)
    most = int(re.search(r"at most shuffle=(\d+)", str(refusal.value))[1])
    assert 90 <= most <= 100
    for shuffle in (most, True):
        order = ids(batches(dataset, 10, shuffle=shuffle, options=options))
        assert order != sorted(order) == list(range(300))


@pytest.mark.parametrize("filled", [{"repeat": True}, {"last": "pad"}])
def test_a_batch_that_the_data_does_not_limit_has_a_limit(filled):
    options = sl.Options(max_buffer_bytes=10_000)
    assert len(ids(batches(numbered(FEW), 1000, options=options))) == 53
    with pytest.raises(sl.Error, match=r"a batch of 1,000 rows .* 10,000 bytes. Lower batch_size"):
        take(loader(numbered(FEW), 1000, options=options, **filled), 1)


@pytest.mark.parametrize(
    "spec", [sl.Fixed("int64", 500), sl.VarLen("int64", pad=0, length=500)], ids=repr
)
def test_a_batch_is_weighed_as_it_is_handed_over_and_not_as_it_is_packed(tmp_path, spec):
    dataset = sl.Dataset(
        write_numbered(tmp_path, [2], more=lambda _: {"x": [0] * 500}), {"x": spec}
    )
    options = sl.Options(max_buffer_bytes=10_000)
    assert take(loader(dataset, 2, last="pad", options=options))[0]["x"].nbytes == 8000
    with pytest.raises(sl.Error, match="a batch of 3 rows of 4,016 bytes"):
        take(loader(dataset, 3, last="pad", options=options))


@compressions
def test_a_large_buffer_is_fine_if_the_data_is_small(compression):
    options = sl.Options(max_buffer_bytes=10_000)
    assert len(ids(batches(numbered(FEW, compression), 10, shuffle=10**9, options=options))) == 53


def mean_entropy(labels):
    shares = np.stack([np.bincount(batch, minlength=10) for batch in labels.reshape(-1, 100)]) / 100
    return -(shares * np.log(np.where(shares, shares, 1))).sum(axis=1).mean()


@pytest.mark.parametrize(("sizes", "compression"), [((60_000,), None), ((6_000,) * 10, "gzip")])
def test_label_sorted_data_is_mixed_almost_like_a_full_shuffle(sizes, compression):
    labels = np.array(ids(batches(numbered(sizes, compression), 100, shuffle=10_000))) // 6_000
    full = np.random.default_rng(0).permutation(labels)
    assert mean_entropy(labels) >= 0.95 * mean_entropy(full)
