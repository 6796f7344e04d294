"""Processes that share a data cache: killed as they write, of several users, or on a full disk."""

import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import shardline as sl
from support import ID, ids, s3, write_numbered
from support.cluster import Cluster
from support.data_cache import Object, disk_use, parts_in

running, server = s3.running, s3.server

SIZE, LARGEST = 16 * 2**20, 300_000
PRELUDE = f"""
import os, random, sys
from support.data_cache import Object
folder, remote = sys.argv[1], Object({SIZE})
"""
# It makes ever new objects, and holds none for long, so there is always a write or an eviction.
CHURN = f"""
from msgspec.structs import replace
from shardline_workers.storage.cache import room
room.IDLE_SECONDS = 0
draws = random.Random(sys.argv[2])
print(flush=True)
for _ in range(10**5):
    name = str(draws.randrange(6))
    remote.shard = replace(remote.shard, stamp=name)
    storage = remote.behind(folder, {SIZE // 2}, name)
    for _ in range(20):
        remote.check(storage, draws.randrange({SIZE - LARGEST}), draws.randrange({LARGEST}))
"""


def start(code, *arguments, prefix=()):
    command = [*prefix, sys.executable, "-c", PRELUDE + code, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes)


def run(code, *arguments, prefix=()):
    with start(code, *arguments, prefix=prefix) as process:
        printed, logged = process.communicate(timeout=60)
    assert process.returncode == 0, logged
    return printed.split(), logged


def test_kills_leave_right_bytes_within_the_bound(tmp_path):
    draws = random.Random(0)
    for round_ in range(5):
        with ExitStack() as stack:
            writers = [
                stack.enter_context(start(CHURN, tmp_path, 3 * round_ + n)) for n in range(3)
            ]
            for writer in writers:
                stack.callback(writer.kill)
            for writer in writers:
                writer.stdout.readline()
            for writer in writers:
                time.sleep(draws.uniform(0.05, 0.2))
                assert writer.poll() is None, writer.stderr.read()
                writer.kill()
        assert 0 < disk_use(tmp_path) <= SIZE // 2 + len(writers) * LARGEST
    for stamp in map(str, range(6)):
        remote = Object(SIZE, stamp=stamp)
        remote.check(storage := remote.behind(tmp_path))
        assert remote.check(storage) == []


AS_USER = """
user = int(sys.argv[2])
os.umask(0o077), os.setgroups([4000]), os.setgid(user), os.setuid(user)
storage = remote.behind(folder)
print(*(len(remote.check(storage, offset, 1000)) for offset in map(int, sys.argv[3:])))
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
@pytest.mark.parametrize("mode", [0o770, 0o2770, 0o1777])
def test_two_users_add_to_each_other_s_files(mode):
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 0, 4000)
        os.chmod(folder, mode)
        assert run(AS_USER, folder, 4001, 0) == (["1"], "")
        assert run(AS_USER, folder, 4002, 0, 5000) == (["0", "1"], "")
        assert run(AS_USER, folder, 4001, 5000) == (["0"], "")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_the_folder_s_owner_can_use_what_root_has_stored():
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 4001, 4001)
        assert run(AS_USER, folder, 0, 0) == (["1"], "")
        assert run(AS_USER, folder, 4001, 0, 5000, 5000) == (["0", "1", "0"], "")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_files_that_a_killed_user_had_not_yet_shared_are_replaced():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        run(AS_USER, folder, 4001, 0)
        for path in Path(folder).glob("*/*"):
            path.chmod(0o600)
        assert run(AS_USER, folder, 4002, 0, 0) == (["1", "0"], "")


def test_a_host_s_cache_replaces_those_of_its_jobs(server, tmp_path):
    folder = write_numbered(server.root / "bucket/a", [50, 50], more=lambda _: {"x": bytes(40_000)})
    size = sum(path.stat().st_size for path in folder.iterdir())
    dataset, own = sl.Dataset("s3://bucket/a", ID), {"data_cache": tmp_path / "job"}
    with Cluster(tmp_path, tmp_path) as cluster:
        cluster.start_host(1, "--data-cache", tmp_path / "host", "--data-cache-bytes", size // 2)
        for options in ({}, own):
            with cluster.loader(dataset, 10, options) as loader:
                assert ids(iter(loader)) == list(range(100))
                stats = loader.stats()
    assert 0.45 * size < stats["cache_hit_bytes"] <= disk_use(tmp_path / "host") <= size // 2
    assert parts_in(tmp_path / "host") and not (tmp_path / "job").exists()


ON_A_SMALL_DISK = f"""
import subprocess
from shardline_workers.storage.cache import room
def misses():
    storage = remote.behind(folder)
    return sum(len(remote.check(storage, at, 2**18)) for at in range(0, {SIZE}, 2**18))
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], check=True)
misses()
print(misses(), os.statvfs(folder).f_bavail)
room.Room._free = lambda *_: 2**40  # as if another program took the room after it was measured
misses()
print(misses(), os.statvfs(folder).f_bavail)
subprocess.run(["mount", "-o", "remount,ro", "tmpfs", folder], check=True)
print(misses())
"""


def test_a_real_disk_that_is_small_then_full_then_read_only(tmp_path):
    prefix = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
        pytest.skip("no mount namespaces here")
    printed, logged = run(ON_A_SMALL_DISK, tmp_path, prefix=prefix)
    small, spare, full, left, read_only = map(int, printed)
    assert 32 < read_only == full <= small <= 35 and spare > 90 and left == 0
    assert logged.count("No space left") == logged.count("Read-only") == 1
