"""The index cache drops its least recently used files, and no one else's."""

import os
import random

import pytest

import shardline as sl
from shardline_loader.shards import Shard
from shardline_workers.sources import frame, index_cache
from support import batches, write_file


@pytest.fixture(autouse=True)
def room_for_three(monkeypatch):
    monkeypatch.setattr(index_cache, "MAX_BYTES", 3 * 4096)


def test_the_least_recently_used_index_goes_first(tmp_path):
    cache, known = tmp_path / "cache", {}
    options = sl.Options(index_cache=cache)

    def read(name):
        if not (path := tmp_path / name).exists():
            write_file(path, [{"pad": random.Random(name).randbytes(70_000)}])
        batches(sl.Dataset(path), 1, options=options)
        for file in cache.iterdir():
            known.setdefault(file, name)
            os.utime(file, (then := file.stat().st_mtime - 2 * index_cache.KEPT_SECONDS, then))
        return "".join(sorted(known[file] for file in cache.iterdir()))

    assert list(map(read, "abcadeb")) == ["a", "ab", "abc", "abc", "acd", "ade", "bde"]


def test_only_the_cache_s_own_files_are_deleted(tmp_path):
    (shard := tmp_path / "train.index").write_bytes(frame(bytes(50_000)))
    (alike := tmp_path / f"{'a' * 64}.index").write_bytes(b"a user's own" * 5000)
    (folder := tmp_path / f"{'b' * 64}.index").mkdir()
    (link := tmp_path / f"{'c' * 64}.index").symlink_to(shard)
    (rows := tmp_path / f"{'d' * 64}.{'d' * 32}.rows").write_bytes(frame(b""))
    (points := tmp_path / f"{'d' * 64}.checkpoints").write_text('{"format":"shardline-checkpoints"')
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1), follow_symlinks=False)
    index_cache.cache(str(large := tmp_path / f"{'e' * 64}.index"), frame(bytes(50_000)))
    assert set(tmp_path.iterdir()) == {shard, alike, folder, link, large}
    assert not rows.exists() and not points.exists()


def test_files_in_use_stay_beyond_the_bound(tmp_path):
    for letter in "abcde":
        index_cache.cache(str(tmp_path / f"{letter * 64}.index"), frame(b""))
    assert len(list(tmp_path.iterdir())) == 5


def test_a_url_that_is_signed_anew_has_the_same_index():
    urls = [b"https://host/a?X-Amz-Signature=%d" % number for number in range(2)]
    assert (
        len({index_cache.cache_path(Shard(url, 10**6, "", 0, "none"), b"/") for url in urls}) == 1
    )
