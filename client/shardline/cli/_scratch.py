"""A temporary folder that goes with its owner, even if that is killed."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Its standard input ends when the owner closes it or dies.
_KEEPER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def scratch_folder(shared: Path | None = None) -> Iterator[Path]:
    """Private, unless it is made in `shared`, where workers of another user may have to read it."""
    folder = Path(shared or tempfile.gettempdir(), f"shardline-scratch-{os.urandom(8).hex()}")
    keeper = [sys.executable, "-I", "-S", "-c", _KEEPER, str(folder)]
    # A session of its own keeps the terminal's signals from it.
    with subprocess.Popen(keeper, stdin=subprocess.PIPE, start_new_session=True) as process:
        try:
            folder.mkdir(mode=0o777 if shared else 0o700)
            yield folder
        finally:
            process.communicate()  # after Ctrl-C, Popen alone would not wait for it
