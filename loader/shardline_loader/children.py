"""The processes that a supervisor starts, watches and ends."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

_RESTART_SECONDS = 0.25  # between two starts in one slot, so that a broken install does not spin
_STOP_SECONDS = 1.0

_DEFAULTS = {
    # Each worker is one core's worth of work.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # Workers end by a signal, which would lose what a transform has printed into a buffer.
    "PYTHONUNBUFFERED": "1",
    # Else glibc returns each chunk's buffers to the system, and faults them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20),
}


def command(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def environment() -> dict[str, str]:
    """A child finds the modules that this process does, from whichever folder it runs in."""
    found = _DEFAULTS | os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    # A transform's hash() and set order must be the same on every worker, so "random" won't do.
    return found if found.get("PYTHONHASHSEED", "").isdecimal() else found | {"PYTHONHASHSEED": "0"}


class Child:
    """It has a process group of its own, so that what a transform starts is ended with it."""

    def __init__(
        self,
        arguments: list[str],
        given: bytes = b"",
        keep: Sequence[int] = (),
        folder: str | None = None,
    ) -> None:
        """`given` is its standard input, `keep` the descriptors that it inherits."""
        self.process = subprocess.Popen(
            arguments,
            stdin=subprocess.PIPE,
            pass_fds=keep,
            cwd=folder,
            env=environment(),
            process_group=0,
        )
        assert self.process.stdin is not None
        with suppress(BrokenPipeError), self.process.stdin:
            self.process.stdin.write(given)
        self._started, self._paused = time.monotonic(), False

    def running(self) -> bool:
        """Alive and not stopped. Only where there is waitid does a stop show."""
        if sys.platform != "darwin" or sys.version_info >= (3, 13):
            with suppress(ChildProcessError):
                flags = os.WSTOPPED | os.WCONTINUED | os.WNOHANG
                if self.process.returncode is None and (
                    change := os.waitid(os.P_PID, self.process.pid, flags)
                ):
                    self._paused = change.si_code != os.CLD_CONTINUED
        return self.process.poll() is None and not self._paused

    def due(self) -> bool:
        """Whether it has ended, and may be started again."""
        ended = self.process.poll() is not None
        return ended and time.monotonic() - self._started > _RESTART_SECONDS

    def signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)


def stop(children: Sequence[Child]) -> None:
    """Ask, wait for one shared deadline, and kill."""
    children = [child for child in children if child.process.returncode is None]
    for child in children:
        child.signal_group(signal.SIGTERM)
    deadline = time.monotonic() + _STOP_SECONDS
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(max(0, deadline - time.monotonic()))
        child.signal_group(signal.SIGKILL)
        child.process.wait()


def cause_of(code: int) -> str:
    """How a process with this return code ended."""
    if code >= 0:
        return f"exit code {code}"
    if code == -signal.SIGKILL:
        return "SIGKILL, which is how the system ends a process when memory runs out"
    return (-code in signal.valid_signals() and signal.strsignal(-code)) or f"signal {-code}"
