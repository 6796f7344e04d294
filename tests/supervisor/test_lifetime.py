"""However a trainer ends, no process and no socket of its service is left."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

import shardline as sl
from support import ID, batches, ids, write_numbered
from support.processes import ended, running, wait_until

pytestmark = pytest.mark.slow

# The script has no __main__ guard, and its transform comes from a module beside it.
BESIDE = """
import ctypes, os, subprocess

def transform(row):
    if row["id"] == 10 and os.path.exists("trap"):
        subprocess.Popen(["sleep", "600"])
        print("stuck")
        os.rename("trap", "stuck")
        ctypes.PyDLL(None).sleep(600)  # holds the GIL
    return row
"""

PROLOGUE = """
import os, signal, sys
import shardline as sl
from beside import transform

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
dataset = sl.Dataset("part-*", {"id": sl.Fixed("int64")}, transform=transform)
loader = sl.Loader(dataset, 10, workers=1)
loop = iter(loader)
next(loop)
open("started", "w").close()
"""


@pytest.fixture
def temp():
    """pytest's own folders have too long a path for sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


class Trainer:
    """A script that has taken its first batch. If `stuck`, its worker hangs in the second."""

    def __init__(self, stack, folder, temp, ending, stuck):
        self._temp = temp
        (code := folder / "code").mkdir()
        (code / "beside.py").write_text(BESIDE)
        (code / "train.py").write_text(PROLOGUE + dedent(ending))
        write_numbered(folder, [10] * 30)
        if stuck:
            (folder / "trap").touch()
        self.process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, code / "train.py"],
                cwd=folder,
                env=os.environ | {"TMPDIR": str(temp)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        self.family = []
        stack.callback(self._kill)
        for sign in ["started", "stuck"] if stuck else ["started"]:
            wait_until((folder / sign).exists)
        self.family = psutil.Process(self.process.pid).children(recursive=True)
        assert len(self.family) >= 3 + stuck
        assert list(temp.glob("*/broker"))

    def wait_until_clean(self):
        wait_until(lambda: all(map(ended, self.family)), 20)
        wait_until(lambda: not list(self._temp.iterdir()), 20)

    def finish(self):
        """Its exit code, output and errors."""
        out, errors = self.process.communicate("\n", timeout=60)
        self.wait_until_clean()
        return self.process.returncode, out, errors

    def _kill(self):
        for process in [self.process, *self.family]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture
def start(tmp_path, temp, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with ExitStack() as stack:
        yield lambda ending, stuck=True: Trainer(stack, tmp_path, temp, ending, stuck)


def test_a_plain_exit_leaves_nothing_and_keeps_what_a_transform_printed(start):
    assert start("input()").finish() == (0, "stuck\n", "")


def test_sigkill_leaves_nothing(start):
    trainer = start("next(loop)")
    trainer.process.kill()
    assert trainer.finish() == (-signal.SIGKILL, "stuck\n", "")


def test_ctrl_c_leaves_nothing_and_shows_one_traceback(start):
    trainer = start("next(loop)")
    os.killpg(trainer.process.pid, signal.SIGINT)
    code, _, errors = trainer.finish()
    assert code == -signal.SIGINT
    assert errors.count("Traceback") == 1 and errors.endswith("KeyboardInterrupt\n")


def test_a_dropped_loader_leaves_nothing(start):
    trainer = start("input(); del loader, loop; input()")
    print(file=trainer.process.stdin, flush=True)
    trainer.wait_until_clean()
    assert trainer.finish() == (0, "stuck\n", "")


def test_workers_start_on_a_python_without_memfd(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os; vars(os).pop('memfd_create', None)")
    monkeypatch.syspath_prepend(tmp_path)
    with sl.Loader(sl.Dataset.from_arrays({"id": [7]}), 1, workers=1) as loader:
        assert [batch["id"].tolist() for batch in loader] == [[7]]


def test_a_forked_childs_exit_does_no_harm(start):
    ending = """
        input()
        if not os.fork():
            loader.close()
            sys.exit()
        print(os.wait()[1], [n for b in loop for n in b["id"]] == list(range(10, 300)))
        print(sum(1 for _ in loader))
    """
    assert start(ending, stuck=False).finish()[:2] == (0, "0 True\n30\n")


def test_closing_a_loader_without_workers_closes_its_streams(tmp_path):
    def open_shards():
        return [file for file in psutil.Process().open_files() if "part-" in file.path]

    dataset = sl.Dataset(write_numbered(tmp_path, [300, 300], "gzip"), ID)
    before = open_shards()
    with sl.Loader(dataset, 4, shuffle=8, workers=0) as loader:
        next(iter(loader))
        assert set(open_shards()) - set(before)
    assert set(open_shards()) <= set(before)


def test_a_loader_works_again_after_ctrl_c(tmp_path):
    trainer, trap = os.getpid(), tmp_path / "trap"

    def interrupt(row):
        if row["id"] == 0 and trap.exists():
            trap.unlink()
            os.kill(trainer, signal.SIGUSR1)
            signal.pause()
        return row

    write_numbered(tmp_path, [50])
    trap.touch()
    with ExitStack() as stack:
        before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGUSR1, before)
        dataset = sl.Dataset(tmp_path / "part-*", ID, transform=interrupt)
        loader = stack.enter_context(sl.Loader(dataset, 10, workers=1))
        with pytest.raises(KeyboardInterrupt):
            next(iter(loader))
        assert ids(loader) == list(range(50))
        family = running("supervisor") + running("broker") + running("worker")
    assert len(family) == 3 and all(map(ended, family))


def test_the_next_service_sweeps_up_only_folders_without_an_owner(tmp_path, temp, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(temp))
    dataset = sl.Dataset(write_numbered(tmp_path, [7]), ID)
    with sl.Loader(dataset, 5, workers=1) as loader:
        next(iter(loader))
        (in_use,) = temp.iterdir()
        (orphan := temp / "shardline-sockets-orphan").mkdir()
        (orphan / "broker").touch()
        (new := temp / "shardline-sockets-new").mkdir()
        (other := temp / "other").mkdir()
        for folder in (in_use, orphan, other):
            os.utime(folder, (0, 0))
        batches(dataset, 5, workers=1)
        assert set(temp.iterdir()) == {in_use, new, other}
        assert in_use.stat().st_mode & 0o777 == 0o700
