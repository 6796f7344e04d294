"""A temporary folder that goes with its owner, even if that is killed."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A process that removes the folder when its input ends: when the owner closes that, or dies.
_KEEPER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def scratch_folder(shared: Path | None = None) -> Iterator[Path]:
    """Private, unless it is made in `shared`, where workers of another user may have to read it."""
    name = f"shardline-scratch-{os.urandom(8).hex()}"
    folder = Path(shared or tempfile.gettempdir(), name).absolute()
    keeper = [sys.executable, "-I", "-S", "-c", _KEEPER, str(folder)]
    with (
        _unwinding_on_sigterm(),
        # A session of its own keeps the terminal's signals from it.
        subprocess.Popen(keeper, stdin=subprocess.PIPE, start_new_session=True) as process,
    ):
        try:
            folder.mkdir(mode=0o777 if shared else 0o700)
            yield folder
        finally:
            process.communicate()  # after Ctrl-C, Popen alone would not wait for it


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """In a container the keeper is killed as soon as its owner ends, so the owner must wait."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
