"""A local service's first processes are forks of its supervisor, and behave as new ones do."""

import os
import signal
import subprocess
import sys

import pytest

import shardline as sl
from support import batches
from support.processes import ended, running, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def describing_its_worker():
    def describe(row):
        numbers = signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD
        facts = {
            "handlers": [signal.getsignal(number) for number in numbers],
            "blocked": signal.pthread_sigmask(signal.SIG_BLOCK, []),
            "wakeup": signal.set_wakeup_fd(-1),
            "leads its group": os.getpgrp() == os.getpid(),
            "arguments": sys.argv,
            "input": sys.stdin.read(),
            "hash": hash("text"),
        }
        forked = "shardline_workers.supervisor" in sys.orig_argv
        return {"facts": repr(facts).encode(), "forked": forked}

    return sl.Dataset.from_arrays({"id": [7]}, transform=describe)


def test_a_forked_worker_is_like_its_replacement():
    with sl.Loader(describing_its_worker(), 1, workers=1) as loader:
        (first,) = loader
        (worker,) = running("worker")
        assert len(running("broker")) == len(running("supervisor")) == 1
        worker.terminate()
        wait_until(lambda: ended(worker))
        loader.set_epoch(5)  # the next epoch may have been read already
        (second,) = loader
    assert first["forked"][0] and not second["forked"][0]
    assert first["facts"][0] == second["facts"][0]


def test_a_supervisor_with_a_thread_does_not_fork(tmp_path, monkeypatch):
    code = "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"
    (tmp_path / "sitecustomize.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    (batch,) = batches(describing_its_worker(), 1, workers=1)
    assert not batch["forked"][0]


@pytest.mark.parametrize(
    ("ending", "code", "error"),
    [
        ("pass", 0, ""),
        ("raise SystemExit(3)", 3, ""),
        ("raise SystemExit('why')", 1, "why\n"),
        ("raise KeyError('why')", 1, "KeyError: 'why'\n"),
    ],
)
def test_a_fork_ends_as_python_would_and_runs_none_of_its_parents_code(
    tmp_path, ending, code, error
):
    (tmp_path / "program").mkdir()
    (tmp_path / "program/__main__.py").write_text(f"def main():\n    {ending}")
    script = """
from shardline_loader import children
try:
    child = children.Child(children.command("program"), stop_seconds=None, fork=True)
    print(child.process.wait())
finally:
    print("parent")
"""
    result = subprocess.run(
        [sys.executable, "-uc", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout == f"{code}\nparent\n"
    assert result.stderr.endswith(error)
