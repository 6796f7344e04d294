"""The data cache's files give the right bytes, whatever is asked and whatever befalls them."""

import errno
import fcntl
import os
import random
import shutil
import stat
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardline_workers.storage.cache import copies, reading, room
from support.data_cache import Object, disk_use, parts_in

SIZE = 20_000
spans = st.lists(st.integers(0, SIZE), min_size=2, max_size=2).map(sorted)


@pytest.fixture(autouse=True, scope="module")
def small_units():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(copies, "PART_BYTES", 8192)
        patch.setattr(copies, "PIECE_BYTES", 1024)
        patch.setattr(room, "_COUNT_PAUSE_FACTOR", 0)
        yield


@settings(max_examples=60)
@given(st.lists(spans, max_size=8))
def test_a_range_takes_one_request_from_its_first_missing_byte_to_its_last(asked):
    remote, held = Object(SIZE), set()
    with tempfile.TemporaryDirectory() as folder:
        for start, stop in asked:
            missing = set(range(start, stop)) - held
            expected = [(min(missing), max(missing) + 1 - min(missing))] if missing else []
            assert remote.check(remote.behind(folder), start, stop - start) == expected
            held |= missing


@settings(max_examples=100)
@given(st.lists(spans, min_size=1, max_size=4), st.integers(0, 2**32), spans)
def test_any_damage_to_any_file_is_repaired(asked, seed, then):
    remote, draws = Object(SIZE), random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        for start, stop in [*asked, (0, 1)]:
            remote.check(remote.behind(folder), start, stop - start)
        files = sorted(Path(folder).glob("*/*"))
        victim = draws.choice(files)
        data = victim.read_bytes()
        at = draws.choice([draws.randrange(len(data)), max(0, len(data) - draws.randint(1, 64))])
        victim.write_bytes(
            draws.choice(
                [
                    data[:at],
                    data[:at] + bytes([data[at] ^ 1 << draws.randrange(8)]) + data[at + 1 :],
                    bytes(at) + data[at:],
                    data + draws.randbytes(draws.randint(1, 64)),
                    draws.choice(files).read_bytes(),
                ]
            )
        )
        remote.check(remote.behind(folder), then[0], then[1] - then[0])
        remote.check(storage := remote.behind(folder))
        assert remote.check(storage) == []


def test_a_read_takes_its_prefetch_though_another_job_has_stored_a_part_since(tmp_path):
    remote, other = Object(SIZE), Object(SIZE)
    (storage := remote.behind(tmp_path)).prefetch(remote.shard, 100, 9000)
    other.check(other.behind(tmp_path), 0, 5000)
    storage.prefetch(remote.shard, 100, 9000)
    remote.check(storage, 100, 9000)
    assert remote.requests == [(100, 9000)]


def test_bytes_that_vanish_after_their_prefetch_are_downloaded(tmp_path):
    remote = Object(SIZE)
    remote.check(storage := remote.behind(tmp_path))
    storage.prefetch(remote.shard, 100, 9000)
    parts_in(tmp_path)[1].unlink()
    assert remote.check(storage, 100, 9000) == [(100, 9000)]


def test_a_url_that_is_signed_anew_is_the_same_object(tmp_path):
    def signed(name, secret):
        return Object(SIZE, f"https://host/{name}?X-Amz-Date={secret}&X-Amz-Signature={secret}")

    first, again, other = signed("a", "secret1"), signed("a", "secret2"), signed("b", "secret2")
    assert first.check(first.behind(tmp_path)) and not again.check(again.behind(tmp_path))
    assert other.check(other.behind(tmp_path))


def test_an_object_without_a_version_is_not_kept(tmp_path, caplog):
    remote = Object(SIZE, stamp="")
    assert remote.check(remote.behind(tmp_path)) == remote.check(remote.behind(tmp_path)) != []
    assert "ETag" in caplog.text and not parts_in(tmp_path)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("failing", range(12))
def test_a_write_may_fail_at_any_point(tmp_path, monkeypatch, caplog, failing, code):
    remote, calls = Object(SIZE), iter(range(10**6))
    remote.check(remote.behind(tmp_path), 0, 3000)

    def breaking(write):
        def call(descriptor, data, *offset):
            if next(calls) >= failing:
                raise OSError(code, os.strerror(code))
            return write(descriptor, data, *offset)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", breaking(os.pwrite))
        patch.setattr(os, "write", breaking(os.write))
        remote.check(storage := remote.behind(tmp_path))
        remote.check(storage)
        assert remote.check(storage, 0, 3000) == []
    (warning,) = caplog.messages
    assert os.strerror(code) in warning
    remote.check(storage := remote.behind(tmp_path))
    assert remote.check(storage) == []


def test_a_disk_is_not_filled_to_the_brim(tmp_path, monkeypatch):
    def small_disk(_):
        return SimpleNamespace(f_frsize=1, f_blocks=10**6, f_bavail=10**6 - disk_use(tmp_path))

    monkeypatch.setattr(os, "statvfs", small_disk)
    remote = Object(2 * 10**6)
    storage = remote.behind(tmp_path)
    for offset in range(0, 2 * 10**6 - 8192, 8192):
        remote.check(storage, offset, 8192)
    assert 0.9 * 10**6 < disk_use(tmp_path) <= 0.96 * 10**6


def test_a_paused_holder_of_the_lock_only_delays_storing(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(room, "_LOCK_SECONDS", 0.01)
    monkeypatch.setattr(reading, "_PAUSE_SECONDS", 0)
    remote = Object(SIZE)
    remote.check(storage := remote.behind(tmp_path), 0, 1000)
    with next(tmp_path.glob("*/usage")).open() as usage:
        fcntl.flock(usage, fcntl.LOCK_EX)
        assert remote.check(storage) == remote.check(storage) == [(1000, SIZE - 1000)]
    assert "locked" in caplog.text
    assert remote.check(storage) and not remote.check(storage)


def test_the_longest_idle_dataset_goes_first_and_other_files_stay(tmp_path):
    remotes = [Object(SIZE, f"https://host/{number}", seed=number) for number in range(3)]
    for number, remote in enumerate(remotes[:2]):
        remote.check(remote.behind(tmp_path, listing=str(number)))
    bound = disk_use(tmp_path)
    foreign = [tmp_path / "notes.data", parts_in(tmp_path)[0].with_name("notes.data")]
    for path in foreign:
        path.write_text("mine")
    for path in tmp_path.rglob("*"):
        os.utime(path, (1, 1))
    remotes[0].check(remotes[0].behind(tmp_path, listing="0"), 0, 1)
    for path in tmp_path.rglob("*"):
        os.utime(path, (then := max(1, path.stat().st_mtime - room.IDLE_SECONDS - 1), then))
    remotes[2].check(remotes[2].behind(tmp_path, bound, "2"), 0, 2000)
    looking = [not remote.check(remote.behind(tmp_path, 1, "")) for remote in remotes[:2]]
    assert looking == [True, False] and all(path.exists() for path in foreign)


def test_an_object_stays_while_any_dataset_that_has_it_is_in_use(tmp_path):
    shared, other = Object(SIZE), Object(SIZE, "https://host/other")
    shared.check(shared.behind(tmp_path, listing="old"))
    shared.check(running := shared.behind(tmp_path, listing="new"), 0, 1)
    for path in tmp_path.rglob("*"):
        os.utime(path, (1, 1))
    other.check(other.behind(tmp_path, disk_use(tmp_path), "other"))
    assert shared.check(running) == []


@pytest.mark.parametrize(
    ("root", "expected"), [(0o755, 0o600), (0o2775, 0o660), (0o1777, 0o666), (None, 0o600)]
)
def test_those_who_may_write_to_the_folder_share_its_files(tmp_path, root, expected):
    if root:
        (tmp_path / "cache").mkdir()
        (tmp_path / "cache").chmod(root)
    remote = Object(SIZE)
    remote.check(remote.behind(tmp_path / "cache"))
    modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("cache/*/*")}
    (folder,) = tmp_path.glob("cache/*")
    assert modes == {expected} and folder.stat().st_mode & 0o1666 == expected


def test_a_link_in_the_cache_is_not_followed(tmp_path):
    remote = Object(SIZE)
    remote.check(remote.behind(tmp_path / "cache"))
    (target := tmp_path / "precious").write_text("mine")
    for path in tmp_path.glob("cache/*/*"):
        path.unlink()
        path.symlink_to(target)
    remote.check(remote.behind(tmp_path / "cache"))
    assert target.read_text() == "mine"


def test_a_copy_of_the_folder_is_a_cache_too(tmp_path):
    remote = Object(SIZE)
    remote.check(remote.behind(tmp_path / "one"))
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    assert remote.check(remote.behind(tmp_path / "two")) == []
