"""A disk that is really full, or really read-only: a small tmpfs that only the test sees."""

import os
import random
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from namespaces import Namespace, _require_namespaces

from support import write_numbered
from support.commands import command

LOAD = """
import sys, shardline as sl
with sl.Loader(sys.argv[1], 100, shuffle=100, workers=int(sys.argv[2])) as loader:
    print(sorted(n for batch in loader for n in batch["id"].tolist()) == list(range(800)))
"""
WRITE = """
import sys, shardline as sl
with sl.Writer(sys.argv[1], shards=2) as writer:
    for _ in range(int(sys.argv[2])):
        writer.write(bytes(1000))
"""


class Disk:
    """It has 256 KiB at `path` for the commands that it runs. Tests look into it through `seen`."""

    def __init__(self, owner, path):
        self.path, self._namespace = path, Namespace(owner)
        self._namespace.mount("-t", "tmpfs", "-o", "size=256k", "small", path)
        self.seen = Path(f"/proc/{self._namespace.pid}/root{path}")

    def fill(self):
        with open(self.seen / "filler", "wb", buffering=0) as file:
            assert file.write(bytes(2**20)) < 2**20

    def make_read_only(self):
        self._namespace.mount("-o", "remount,ro", self.path)

    def run(self, arguments, code=0, **variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        result = self._namespace.run(arguments, check=False, env=environment)
        assert result.returncode == code, result.stderr
        return result

    def files(self):
        found = [path for path in self.seen.rglob("*") if path.is_file() and path.name != "filler"]
        return {path.name: path.read_bytes() for path in found}


@pytest.fixture
def disk():
    """Its path is short, since a local service puts no sockets under a long one."""
    _require_namespaces()
    with tempfile.TemporaryDirectory(dir="/tmp") as path, ExitStack() as owner:
        yield Disk(owner, Path(path))


def padding(number):
    return {"pad": random.Random(number).randbytes(1000)}


@pytest.fixture
def data(tmp_path):
    """Each shard is larger than the disk."""
    return write_numbered(tmp_path / "data", [400, 400], more=padding)


@pytest.mark.parametrize(
    ("spoil", "reason"), [(Disk.fill, "No space left"), (Disk.make_read_only, "Read-only")]
)
def test_the_cache_only_warns(disk, data, spoil, reason):
    spoil(disk)
    result = disk.run([sys.executable, "-c", LOAD, data, 1], HOME=disk.path, XDG_CACHE_HOME="")
    assert result.stdout == "True\n"
    assert f"can't keep indexes in '{disk.path}/.cache/shardline' ({reason}" in result.stderr
    assert disk.files() == {}


def test_a_full_temporary_folder_is_passed_over(disk, data):
    disk.fill()
    assert disk.run([sys.executable, "-c", LOAD, data, 1], TMPDIR=disk.path).stdout == "True\n"


def test_workers_start_once_the_temporary_folder_is_full(disk, data):
    late = "import tempfile; open(tempfile.gettempdir() + '/filler', 'wb', 0).write(bytes(2**20))"
    result = disk.run([sys.executable, "-c", late + LOAD, data, 1], TMPDIR=disk.path)
    assert result.stdout == "True\n"


def test_no_temporary_folder_at_all(disk, data):
    none = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    error = disk.run([sys.executable, "-B", "-c", none + LOAD, data, 1], code=1).stderr
    assert "ServiceError: no folder can be made for the workers' sockets" in error


def test_a_writer_leaves_the_old_shards(disk):
    disk.run([sys.executable, "-c", WRITE, disk.path / "train", 10])
    old = disk.files()
    result = disk.run([sys.executable, "-c", WRITE, disk.path / "train", 1000], code=1)
    assert "-of-00002: No space left on device. Make room" in result.stderr
    assert len(old) == 2 and disk.files() == old


def test_convert_and_verify_leave_no_part_of_a_shard(disk, data):
    for arguments in (
        ["convert", data, "--output", disk.path / "train"],
        ["convert", data, "--output", disk.path / "train", "--shards", 3],
        ["verify", data, "--copy-to", disk.path],
    ):
        error = disk.run(command(*arguments), code=1).stderr
        assert error.startswith(f"Error: {disk.path}/") and "device. Make room" in error
        assert disk.files() == {}


def test_index_leaves_no_part_of_an_index(disk):
    write_numbered(disk.seen, [3])
    disk.fill()
    error = disk.run(command("index", disk.path / "part-*"), code=1).stderr
    assert ".index: No space left on device. Make room" in error
    assert list(disk.files()) == ["part-00000"]


def test_a_broker_leaves_no_part_of_a_key(disk):
    disk.fill()
    broker = command("broker", "--bind", "tcp://127.0.0.1:0")
    error = disk.run(broker, code=1, XDG_CONFIG_HOME=disk.path).stderr
    assert f"no key can be made at {disk.path}/shardline/key: No space left" in error
    assert disk.files() == {}


def test_a_window_of_200_mb_needs_no_room_in_dev_shm(tmp_path):
    code = """
import os, numpy as np, shardline as sl
grow = sl.Batched(lambda rows: rows | {"x": np.ones((len(rows["id"]), 100_000), np.uint8)})
dataset = sl.Dataset.from_arrays({"id": np.arange(4000)}, transform=grow)
assert os.statvfs("/dev/shm").f_blocks * os.statvfs("/dev/shm").f_frsize == 64 * 2**20
with sl.Loader(dataset, 100, shuffle=2000, workers=3) as loader:
    for batch in loader:
        assert batch["x"].all() and not os.listdir("/dev/shm")
    print(loader.stats()["rows"], "memfd:shardline" in open("/proc/self/maps").read())
"""
    _require_namespaces()
    with ExitStack() as owner:
        namespace = Namespace(owner)
        namespace.mount("-t", "tmpfs", "-o", "size=64m", "small", "/dev/shm")
        assert namespace.run([sys.executable, "-c", code]).stdout == "4000 True\n"
