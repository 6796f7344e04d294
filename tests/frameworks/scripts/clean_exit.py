"""Runs a script unchanged, and fails if its torch process group outlives it.

A Gloo thread that frees a tensor while Python shuts down aborts the process, in a few runs of a
hundred. This makes every run of such a script fail. Arguments: the script, and its own.
"""

import os
import runpy
import sys
import time
from contextlib import suppress
from pathlib import Path


def thread_names():
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            yield (thread / "comm").read_text().strip()


sys.argv = sys.argv[1:]
sys.path[0] = os.path.dirname(sys.argv[0])
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
except SystemExit as ending:
    if ending.code:
        raise

# The kernel lists a thread for a moment after it has been joined.
deadline = time.monotonic() + 10
while "pt_gloo_runloop" in thread_names():
    assert time.monotonic() < deadline, "the process group's threads are still running"
    time.sleep(0.01)
