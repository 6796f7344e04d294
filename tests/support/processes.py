"""Finding the processes of a local service, and waiting for them."""

import time
from contextlib import suppress

import psutil


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return found


def running(role):
    """This process's descendants that are a "supervisor", a "broker" or a "worker"."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if any(word.endswith(f".{role}") for word in process.cmdline()[:4]):
                found.append(process)
    return found


def ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
