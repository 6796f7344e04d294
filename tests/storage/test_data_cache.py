"""Loaders with a data cache give the same rows, and a counting server sees what they save."""

import os
import random
import shutil
import time
from itertools import count

import pytest
from click.testing import CliRunner

import shardline as sl
from shardline.cli import main
from shardline_workers.storage.cache import room
from support import ID, ids, plain, s3, write_numbered
from support.data_cache import disk_use, parts_in

running, server = s3.running, s3.server

NAMES = count()
SIZES = [90, 0, 9, 70]


class Remote:
    """A dataset of about 7 MB on the server."""

    def __init__(self, server, compression=None, indexed=True):
        self.server, self.name = server, f"cached-{next(NAMES)}"
        self.folder, self.url = server.root / "bucket" / self.name, f"s3://bucket/{self.name}"
        self.write(0, compression)
        if indexed:
            assert CliRunner().invoke(main, ["index", str(self.folder)]).exit_code == 0
        self.dataset = sl.Dataset(self.url, ID | {"pad": sl.Fixed("bytes")})

    def write(self, salt, compression=None):
        def padding(number):
            return {"pad": random.Random(f"{salt} {number}").randbytes(40_000)}

        write_numbered(self.folder, SIZES, compression, padding)
        self.size = sum(path.stat().st_size for path in self.folder.glob("part-*"))

    def loader(self, cache, bound=2**30, **arguments):
        options = sl.Options(data_cache=cache, data_cache_bytes=bound)
        return sl.Loader(
            self.dataset, 8, **{"workers": 0, "shuffle": 16} | arguments, options=options
        )

    def epoch(self, *arguments, **keywords):
        with self.loader(*arguments, **keywords) as loader:
            return plain(list(iter(loader)))

    def fetched(self):
        """The spans of shards that were asked for since the last call, apart from files' ends."""
        requests, self.server.requests = self.server.requests, []
        own = [each for each in requests if f"{self.name}/part-" in each.key]
        return [each.span for each in own if each.span and len(each.span) > 512]

    def fetched_share(self):
        return sum(map(len, self.fetched())) / self.size


@pytest.fixture
def remote(server):
    return Remote(server)


@pytest.fixture(autouse=True)
def counting_at_each_write(monkeypatch):
    monkeypatch.setattr(room, "_COUNT_PAUSE_FACTOR", 0)


def age(cache, seconds=room.IDLE_SECONDS + 1):
    for path in cache.glob("*/*"):
        then = path.stat().st_mtime - seconds
        os.utime(path, (then, then))


KINDS = {
    "ranges": {},
    "streams": {"indexed": False},
    "gzip": {"compression": "gzip", "indexed": False},
    "indexed gzip": {"compression": "gzip"},
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_byte_is_fetched_once_and_the_batches_are_the_same(server, tmp_path, kind):
    remote = Remote(server, **KINDS[kind])
    expected = remote.epoch(None)
    requests = len(remote.fetched())
    assert remote.epoch(tmp_path) == expected
    spans = remote.fetched()
    assert sum(map(len, spans)) <= 1.01 * remote.size and len(spans) <= requests
    assert remote.epoch(tmp_path) == expected
    for other in ({"shuffle": False}, {"seed": 5}, {"rank": 1, "world_size": 3}):
        remote.epoch(tmp_path, **other)
    assert remote.fetched() == []


@pytest.mark.parametrize("kind", KINDS)
def test_with_half_cached_later_epochs_fetch_about_half(server, tmp_path, kind):
    remote = Remote(server, **KINDS[kind])
    with remote.loader(tmp_path, remote.size // 2) as loader:
        first = ids(iter(loader))
        remote.fetched()
        for _ in range(3):
            later = ids(iter(loader))
            assert later != first and sorted(later) == list(range(sum(SIZES)))
            assert 0.5 <= remote.fetched_share() <= 0.55
    assert disk_use(tmp_path) <= remote.size // 2


def test_ranges_are_served_from_what_streams_have_stored(server, tmp_path):
    remote = Remote(server, indexed=False)
    remote.epoch(tmp_path)
    assert CliRunner().invoke(main, ["index", str(remote.folder)]).exit_code == 0
    expected = remote.epoch(None)
    remote.fetched()
    assert remote.epoch(tmp_path) == expected and remote.fetched() == []


def test_fixed_size_records_and_their_damage(server, tmp_path, caplog):
    remote = Remote(server, indexed=False)
    shutil.rmtree(remote.folder)
    remote.folder.mkdir()
    (remote.folder / "part-0").write_bytes(random.Random(0).randbytes(7 + 3000 * 1000))
    remote.dataset = sl.Dataset.from_fixed(
        remote.url, 1000, {"x": sl.Raw("uint8", (1000,))}, header_bytes=7
    )
    expected = remote.epoch(tmp_path)
    (part,) = parts_in(tmp_path)
    with part.open("r+b") as file:
        file.seek(2_000_000)
        file.write(b"rot")
    remote.fetched()
    assert remote.epoch(tmp_path) == expected and remote.fetched()
    assert "damaged" in caplog.text and str(tmp_path) in caplog.text
    assert remote.epoch(tmp_path) == expected  # stores again what was read before the damage
    remote.fetched()
    assert remote.epoch(tmp_path) == expected and remote.fetched() == []


def test_the_ranks_of_a_host_share_the_cache_through_their_workers(remote, tmp_path):
    for rank in range(2):
        remote.epoch(tmp_path, rank=rank, world_size=2, last="pad", workers=1)
    assert remote.fetched()
    with remote.loader(tmp_path, seed=1, workers=2) as loader:
        assert sorted(ids(iter(loader))) == list(range(sum(SIZES)))
        stats = loader.stats()
    assert remote.fetched() == []
    assert (stats["cache_hit_bytes"], stats["cache_miss_bytes"]) == (remote.size, 0)


def test_stats_tell_hits_from_misses(remote, tmp_path):
    with remote.loader(tmp_path, remote.size // 2) as loader:
        ids(iter(loader))
        before = loader.stats()
        remote.fetched()
        ids(iter(loader))
        hit, missed = (
            loader.stats()[key] - before[key] for key in ("cache_hit_bytes", "cache_miss_bytes")
        )
    assert missed == sum(map(len, remote.fetched())) and hit == remote.size - missed


def test_a_changed_object_is_never_served_from_the_cache(server, tmp_path):
    remote = Remote(server, indexed=False)
    remote.dataset = sl.Dataset.from_fixed(
        f"{remote.url}/raw", 1000, {"x": sl.Raw("uint8", (1000,))}
    )
    data = bytearray(random.Random(0).randbytes(100_000))
    (remote.folder / "raw").write_bytes(data)
    old = remote.epoch(tmp_path)
    data[50_000] ^= 1  # the size and both ends stay
    time.sleep(0.01)
    (remote.folder / "raw").write_bytes(data)
    assert remote.epoch(tmp_path) == remote.epoch(None) != old


def test_an_idle_dataset_makes_room_and_one_in_use_does_not(server, tmp_path):
    first, second = Remote(server), Remote(server)
    bound = int(1.2 * first.size)

    def later_share(remote):
        remote.epoch(tmp_path, bound)
        remote.fetched()
        remote.epoch(tmp_path, bound)
        assert disk_use(tmp_path) <= bound
        return remote.fetched_share()

    assert later_share(first) == 0
    assert later_share(second) > 0.75 and later_share(first) == 0  # both were used lately
    with first.loader(tmp_path, bound) as waiting:
        next(iter(waiting))
        age(tmp_path)
        assert later_share(second) > 0.75  # a job has the first open, though it reads nothing
    assert later_share(first) == 0
    age(tmp_path)
    assert later_share(second) == 0
    assert later_share(first) > 0.75


def test_a_dataset_does_not_evict_itself_after_a_pause(server, tmp_path):
    remote = Remote(server, indexed=False)
    remote.epoch(tmp_path, remote.size // 2)
    age(tmp_path)
    kept = {path: path.stat().st_mtime for path in parts_in(tmp_path)}
    remote.dataset = sl.Dataset(remote.url)  # listing now samples the shards
    with remote.loader(tmp_path, remote.size // 2, seed=3) as loader:
        ids(iter(loader))
    assert {path: path.stat().st_mtime for path in parts_in(tmp_path)} == kept


def test_an_old_version_of_a_dataset_makes_room_for_the_new(server, tmp_path):
    remote = Remote(server, indexed=False)
    remote.epoch(tmp_path, bound := int(1.2 * remote.size))
    remote.write(salt=1)
    age(tmp_path)
    remote.epoch(tmp_path, bound)
    remote.fetched()
    remote.epoch(tmp_path, bound)
    assert remote.fetched() == []


def test_the_cache_may_be_deleted_during_a_run(remote, tmp_path):
    with remote.loader(tmp_path / "cache", shuffle=False) as loader:
        expected = plain(list(iter(loader)))
        shutil.rmtree(tmp_path / "cache")
        assert plain(list(iter(loader))) == expected
        remote.fetched()
        assert plain(list(iter(loader))) == expected and remote.fetched() == []
    assert len(list(tmp_path.glob("cache/*/*.dataset"))) == 1


def test_a_folder_that_cannot_be_made_gives_one_warning(remote, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert remote.epoch(tmp_path / "file") == remote.epoch(None)
    (warning,) = caplog.messages
    assert str(tmp_path / "file") in warning and "can't be written" in warning


def test_local_shards_are_not_copied(remote, tmp_path):
    remote.dataset = sl.Dataset(remote.folder)
    remote.epoch(tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"data_cache": True}, TypeError),
        ({"data_cache": "s3://bucket/cache"}, ValueError),
        ({"data_cache_bytes": 0}, ValueError),
        ({"data_cache_bytes": "1GB"}, TypeError),
    ],
)
def test_bad_options_are_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        sl.Options(**options)
