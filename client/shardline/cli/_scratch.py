"""A temporary folder that is removed when the process that made it ends, even by SIGKILL."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from shardline_loader.children import Child

# A program that removes the folder at the end of its input: when the parent closes it, or dies.
_CLEANER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def scratch_folder(shared: Path | None = None) -> Iterator[Path]:
    """Yields a new folder, and removes it afterwards.

    The folder is private to this user, unless it is made inside `shared`, where workers that run as
    another user may have to read it.
    """
    name = f"shardline-scratch-{os.urandom(8).hex()}"
    folder = Path(shared or tempfile.gettempdir(), name).absolute()
    command = [sys.executable, "-I", "-S", "-c", _CLEANER, str(folder)]
    with _unwinding_on_sigterm():
        cleaner = Child(command, stop_signals=(), stop_seconds=None, stdin=subprocess.PIPE)
        with ExitStack() as stack:
            stack.callback(cleaner.stop)  # waits again if SIGTERM interrupts the other
            stack.callback(cleaner.stop)
            folder.mkdir(mode=0o777 if shared else 0o700)
            yield folder


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Turns SIGTERM into SystemExit, so that this process waits for the clean-up.

    In a container, the clean-up process would be killed as soon as this process ended.
    """
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
