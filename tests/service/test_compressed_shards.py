"""What checkpoints achieve on large gzip shards: the bytes read, the requests and the shuffle."""

import random
import zlib

import numpy as np
import pytest

import shardline as sl
from shardline_loader.shards import CHECKPOINT_CUT, WIDE_CUT
from support import ID, batches, ids, plain, s3, write_file
from support.cluster import Cluster
from support.commands import run
from support.compressed import as_new_process, counting_reads, mixing, prose
from support.jobs import draw, loader, take

running, server = s3.running, s3.server

MIB = 2**20
RECORD_BYTES, RECORDS, RANKS = 1000, 32_000, 16  # in each of two shards
TEXT = prose(0, MIB)


def write_gzip(path, numbers, size):
    """One member from zlib, as gzip and TensorFlow write them."""
    rng, deflater = random.Random(path.name), zlib.compressobj(1, wbits=31)
    starts = (rng.randrange(len(TEXT) - size) for _ in numbers)
    rows = ({"id": n, "text": TEXT[at : at + size]} for n, at in zip(numbers, starts, strict=True))
    with write_file(path.with_name(".plain"), rows).open("rb") as source, path.open("wb") as file:
        while data := source.read(MIB):
            file.write(deflater.compress(data))
        file.write(deflater.flush())
    path.with_name(".plain").unlink()
    run("index", path)
    return path


@pytest.fixture(scope="module")
def two(running):
    folder = running.root / "bucket" / "two"
    for number in (0, 1):
        numbers = range(number * RECORDS, (number + 1) * RECORDS)
        write_gzip(folder / f"part-{number}", numbers, RECORD_BYTES)
    return folder


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("part-*"))


def all_ranks(files, shuffle):
    found = []
    for rank in range(RANKS):
        as_new_process()
        found += batches(sl.Dataset(files, ID), 100, shuffle=shuffle, rank=rank, world_size=RANKS)
    return sorted(ids(found))


@pytest.mark.parametrize("shuffle", [False, 2000])
def test_16_ranks_read_two_local_shards_at_most_twice(two, shuffle):
    with counting_reads() as read:
        assert all_ranks(two, shuffle) == list(range(2 * RECORDS))
    assert size_of(two) <= read.total() <= 2 * size_of(two)


@pytest.mark.parametrize("shuffle", [False, 2000])
def test_16_ranks_fetch_two_remote_shards_at_most_twice(two, server, shuffle):
    server.requests.clear()
    assert all_ranks("s3://bucket/two", shuffle) == list(range(2 * RECORDS))
    fetched = sum(len(request.span or ()) for request in server.requests)
    assert size_of(two) <= fetched <= 2 * size_of(two)


@pytest.mark.parametrize(
    ("shuffle", "cut", "workers"),
    [(2000, CHECKPOINT_CUT, 0), (2000, CHECKPOINT_CUT, 2), (70_000, WIDE_CUT, 1)],
)
def test_a_request_serves_many_ranges_and_fetches_them_once(two, server, shuffle, cut, workers):
    """With a small buffer, the first task of each lane may take a single span."""
    dataset = sl.Dataset("s3://bucket/two", ID)
    with loader(dataset, 100, shuffle=shuffle, workers=workers) as source:
        as_new_process()
        assert len(source) == 2 * RECORDS // 100
        catalog = source._session.catalogs[0]
        most = catalog.index(catalog.manifest, cut).firsts[-1]
        server.requests.clear()
        assert len(ids(take(source, len(source) - 1))) == 2 * RECORDS - 100
    shards, checkpoints = (
        [len(each.span or ()) for each in server.requests if ("_shardline" in each.key) == own]
        for own in (False, True)
    )
    assert sum(shards) <= 1.02 * size_of(two) and 0 < len(shards) <= 1.25 * most
    # Each worker fetches the checkpoints that it needs by itself.
    assert sum(checkpoints) <= 0.08 * size_of(two) * max(1, workers)
    assert len(checkpoints) <= most / 2


@pytest.mark.parametrize("workers", [0, 1])
def test_the_data_cache_keeps_the_shards_and_their_checkpoints(two, server, workers, tmp_path):
    dataset, options = sl.Dataset("s3://bucket/two", ID), sl.Options(data_cache=tmp_path)
    fetched = []
    for seed in (0, 1):
        as_new_process()
        server.requests.clear()
        found = batches(dataset, 100, shuffle=2000, seed=seed, workers=workers, options=options)
        assert sorted(ids(found)) == list(range(2 * RECORDS))
        fetched.append([(request.key, request.span) for request in server.requests if request.span])
    assert 1 <= sum(len(span) for _, span in fetched[0] + fetched[1]) / size_of(two) <= 1.1
    # Listing reads the files' ends again, and other tasks may need other pages of checkpoints.
    again = [(key, span) for key, span in fetched[1] if "part" in key and len(span) > 4096]
    assert all(".checkpoints" in key and (key, span) not in fetched[0] for key, span in again)


def test_one_label_sorted_shard_is_mixed_almost_like_a_full_shuffle(server):
    count, size = 80_000, 4096  # five buffers of 64 MiB
    path = write_gzip(server.root / "bucket" / "sorted" / "shard", range(count), size)
    for files in (path, "s3://bucket/sorted/shard"):
        server.requests.clear()
        with counting_reads() as read:
            found = ids(batches(sl.Dataset(files, ID), 100, shuffle=64 * MIB // size))
        fetched = sum(len(request.span or ()) for request in server.requests)
        assert 1 <= (read.total() + fetched) / path.stat().st_size <= 1.1
        assert sorted(found) == list(range(count))
        assert mixing(np.array(found) // (count // 10)) >= 0.95


def test_a_service_gives_the_batches_of_a_local_run_and_resumes(two, tmp_path):
    settings = {"shuffle": 2000, "rank": 3, "world_size": 8}
    expected = batches(sl.Dataset(two, ID, transform=draw), 500, **settings)
    dataset = sl.Dataset(two.name, ID, transform=draw)
    with Cluster(two.parent, tmp_path) as cluster:
        cluster.start_host(2)
        cluster.wait_for_workers(2)
        with cluster.loader(dataset, 500, **settings) as first:
            found, state = take(first, 7), first.state_dict()
        with cluster.loader(dataset, 500, **settings) as second:
            second.load_state_dict(state)
            assert plain(found + take(second)) == plain(expected)
