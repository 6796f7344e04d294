"""Compressed shards with checkpoints are read as ranges, and keep every promise of plain ones."""

import os
import shutil

import numpy as np
import pytest

import shardline as sl
from shardline_loader.shards import Shard, must_stream
from support import ID, batches, ids, plain, write_file, write_numbered
from support.commands import run
from support.compressed import (
    BUILDS,
    as_new_process,
    counting_reads,
    framed,
    mixing,
    prose,
    without_building,
)
from support.jobs import assert_resumes_at_every_step, contents, draw, loader, take, through_resizes

SIZES = [1500, 0, 900]
TOTAL = sum(SIZES)


def text(number):
    return {"text": prose(number % 50, 2000), "tokens": list(range(1 + number % 40))}


@pytest.fixture(scope="module")
def uncompressed(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("plain"), SIZES, more=text)


@pytest.fixture(scope="module")
def bare(uncompressed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    for path in uncompressed.iterdir():
        (folder / path.name).write_bytes(BUILDS["isal"](path.read_bytes()))
    return folder


@pytest.fixture(scope="module")
def indexed(bare, tmp_path_factory):
    folder = shutil.copytree(bare, tmp_path_factory.mktemp("indexed"), dirs_exist_ok=True)
    run("index", folder)
    return folder


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("part-*"))


def access(source):
    return [part["access"] for part in contents(source.state_dict())["parts"]]


@pytest.mark.parametrize("shuffle", [False, 100])
def test_ranks_together_read_the_shards_about_once(indexed, shuffle):
    found, total = [], 0
    for rank in range(4):
        with counting_reads() as read:
            found += batches(sl.Dataset(indexed, ID), 50, shuffle=shuffle, rank=rank, world_size=4)
        total += read.total()
    assert sorted(ids(found)) == list(range(TOTAL))
    assert size_of(indexed) <= total <= 2 * size_of(indexed)


def test_a_resume_starts_at_the_position(indexed):
    dataset = sl.Dataset(indexed, ID, transform=draw)
    take(first := loader(dataset, 100), 22)
    state, rest = first.state_dict(), take(loader(dataset, 100))[22:]
    with counting_reads() as read:
        assert plain(take(loader(dataset, 100, state))) == plain(rest)
    assert read.total() < size_of(indexed) / 4


@pytest.mark.parametrize("transform", [draw, sl.Filter(lambda row: row["id"] % 3 > 0)])
def test_a_shuffled_run_resumes_at_every_step(indexed, transform):
    dataset = sl.Dataset(indexed, ID, transform=transform)
    assert_resumes_at_every_step(lambda state: loader(dataset, 700, state, shuffle=600), 5)


@pytest.mark.parametrize("bucket_by", [None, "tokens"])
def test_resizing_loses_and_repeats_nothing(indexed, bucket_by):
    dataset = sl.Dataset(indexed, ID | {"tokens": sl.VarLen("int64")})
    found = through_resizes(dataset, [(3, 70, 6), (2, 90, None)], shuffle=300, bucket_by=bucket_by)
    assert sorted(ids(found)) == list(range(TOTAL))


@pytest.fixture(scope="module")
def sorted_by_label(tmp_path_factory):
    """Ten labels of 6,000 tiny records each, in several layouts."""
    root = tmp_path_factory.mktemp("sorted")
    parts = [framed(b"%d" % n for n in range(at, at + 6000)) for at in range(0, 60_000, 6000)]
    packed = list(map(BUILDS["isal"], parts))
    layouts = {
        "streams": packed,
        "ten shards": packed,
        "one shard": [BUILDS["isal"](b"".join(parts))],
        "some plain": [*packed[:3], *parts[3:]],
    }
    for name, files in layouts.items():
        (root / name).mkdir()
        for number, data in enumerate(files):
            (root / name / f"part-{number}").write_bytes(data)
        if name != "streams":
            run("index", root / name)
    return root


@pytest.mark.parametrize("shuffle", [1000, 10_000])
def test_small_buffers_mix_sorted_shards_as_well_as_streams_and_read_them_once(
    sorted_by_label, shuffle
):
    def score(name):
        dataset = sl.Dataset.from_records(sorted_by_label / name)
        with counting_reads() as read:
            found = [int(n) for b in batches(dataset, 6000, shuffle=shuffle) for n in b["record"]]
        assert sorted(found) == list(range(60_000))
        assert read["shard"] < 1.2 * size_of(sorted_by_label / name)
        return mixing(np.array(found) // 6000)

    least = max(0.95, score("streams") - 0.01)
    for name in ("ten shards", "one shard", "some plain"):
        assert score(name) >= least, name


def test_without_shuffle_the_batches_and_draws_are_those_of_streams(bare, indexed):
    streams, ranges = (batches(sl.Dataset(f, ID, transform=draw), 500) for f in (bare, indexed))
    assert plain(ranges) == plain(streams)


def test_a_slice_reads_only_its_part(indexed):
    with counting_reads() as read:
        assert sorted(ids(batches(sl.Dataset(indexed, ID)[-100:], 50, shuffle=10))) == list(
            range(TOTAL - 100, TOTAL)
        )
    assert read.total() < size_of(indexed) / 5


def test_packed_rows_are_those_of_the_plain_shards(uncompressed, indexed):
    def packed(folder):
        features = {"tokens": sl.VarLen("int64")}
        dataset = sl.Dataset(folder, features, transform=sl.Pack("tokens", length=64))
        return plain(batches(dataset, 100, shuffle=200, rank=1, world_size=2))

    with without_building():
        assert packed(indexed) == packed(uncompressed)


def test_windows_cover_every_step_once(indexed):
    features = ID | {"tokens": sl.VarLen("int64")}
    dataset = sl.Dataset(indexed, features, transform=sl.Windows({"tokens": [0]}))[1400:1600]
    with without_building():
        found = [b for r in (0, 1) for b in batches(dataset, 999, shuffle=99, rank=r, world_size=2)]
    steps = np.concatenate([batch["tokens"][:, 0] for batch in found]).tolist()
    expected = [(number, step) for number in range(1400, 1600) for step in range(1 + number % 40)]
    assert sorted(zip(ids(found), steps, strict=True)) == expected


def test_a_mix_reads_each_dataset_in_its_own_way_and_workers_agree(bare, indexed):
    mix = sl.Mix([(sl.Dataset(bare, ID), 1), (sl.Dataset(indexed, ID), 3)])
    arguments = {"shuffle": 200, "repeat": True}
    take(first := loader(mix, 100, **arguments), 5)
    assert access(first) == ["streams", "ranges"]
    with loader(mix, 100, first.state_dict(), workers=1, **arguments) as second:
        assert plain(take(second, 30)) == plain(take(first, 30))


@pytest.mark.parametrize("transform", [draw, sl.Filter(lambda row: row["id"] % 3 > 0)])
def test_a_state_survives_adding_and_removing_the_indexes(bare, indexed, transform, tmp_path):
    def reading(folder, state=None):
        as_new_process()
        dataset, options = (
            sl.Dataset(folder, ID, transform=transform),
            sl.Options(index_cache=cache),
        )
        return loader(dataset, 200, state, shuffle=300, options=options)

    cache, orders = tmp_path, []
    for saved_on, restored_on in (bare, indexed), (indexed, bare):
        take(loop := iter(first := reading(saved_on)), 3)
        second = reading(restored_on, first.state_dict())
        rest = take(second)
        assert plain(rest) == plain(take(loop))
        assert access(second) == access(first)
        orders.append(ids(rest))
    assert orders[0] != orders[1]


@pytest.fixture
def mixed(uncompressed, bare, tmp_path):
    folder = shutil.copytree(uncompressed, tmp_path / "mixed")
    shutil.copy(bare / "part-00002", folder)
    return folder


def test_one_compressed_shard_leaves_the_plain_ones_as_ranges(mixed, tmp_path):
    dataset, options = sl.Dataset(mixed, ID), sl.Options(index_cache=tmp_path / "cache")
    order = ids(take(first := loader(dataset, 100, shuffle=100, options=options)))
    assert sorted(order) == list(range(TOTAL)) and access(first) == ["ranges"]
    assert any(number > 1000 for number in [n for n in order if n < 1500][:100])
    with without_building():
        assert ids(take(loader(dataset, 100, shuffle=100, options=options))) == order
    run("index", mixed)
    assert ids(take(loader(dataset, 100, shuffle=100))) == order


def test_checkpoints_are_built_once_where_the_cache_cannot_be_written(mixed, tmp_path):
    (cache := tmp_path / "a file").touch()
    dataset, size = sl.Dataset(mixed / "part-0000[12]", ID), (mixed / "part-00002").stat().st_size
    write_file(mixed / "part-00001", [{"id": -1}])
    with counting_reads() as read:
        found = batches(dataset, 10, shuffle=10, options=sl.Options(index_cache=cache))
    assert sorted(ids(found)) == [-1, *range(1500, TOTAL)]
    assert read["shard"] < 3.1 * size  # to count, to build and to read


def test_fixed_size_records_in_plain_and_compressed_files(tmp_path):
    numbers = np.arange(6000, dtype="<u4")
    (tmp_path / "a.bin").write_bytes(b"head!" + numbers[:1000].tobytes() + b"end")
    (tmp_path / "b.bin").write_bytes(BUILDS["gzip"](b"head!" + numbers[1000:].tobytes() + b"end"))
    dataset = sl.Dataset.from_fixed(tmp_path, 4, {"id": sl.Raw("uint32", ())}, 5, 3)
    source = loader(dataset, 500, shuffle=12_800)
    assert sorted(ids(take(source))) == numbers.tolist() and access(source) == ["ranges"]


def shards(count, size, compression="gzip", place="/", checkpoints=False):
    return [Shard(os.fsencode(place), size, "", 0, compression, checkpoints=checkpoints)] * count


@pytest.mark.parametrize(
    ("dataset", "streamed"),
    [
        (shards(3, 100), True),
        (shards(3, 100) + shards(1, 0, "none"), True),
        (shards(3, 100, checkpoints=True), False),
        (shards(1, 2**40) + shards(1, 100, "none"), False),
        (shards(1, 2**40) + shards(1, 100, checkpoints=True), False),
        (shards(9, 2**20) + shards(1, 100, "none"), False),
        (shards(9, 2**30) + shards(1, 100, "none"), True),
        (shards(1, 2**20, place="s3://a/b") + shards(9, 100, "none"), False),
        (shards(1, 2**30, place="s3://a/b") + shards(9, 100, "none"), True),
    ],
)
def test_checkpoints_are_built_unasked_only_where_that_is_cheap_or_the_lesser_part(
    dataset, streamed
):
    assert must_stream(dataset) == streamed
