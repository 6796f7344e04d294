"""Starts and stops child processes. Every process that Shardline starts is a `Child`.

Stopping always takes the same steps: ask the child to exit, wait until a deadline, then kill it.
`process.py` has the child's side, which notices that its parent has died. `forking.py` has a
quicker way for a supervisor to start its children.
"""

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any, TypeAlias

from .forking import ForkedProcess

Process: TypeAlias = "subprocess.Popen[bytes] | ForkedProcess"

_POLL_SECONDS = 0.002
_DEFAULTS = {
    # Each worker should use one core.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # Workers are stopped by a signal, which would lose a transform's buffered output.
    "PYTHONUNBUFFERED": "1",
    # Otherwise glibc returns each task's buffers to the system, and page-faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(96 * 2**20),
}


def command(module: str, *arguments: object) -> list[str]:
    """Returns the command line that runs `module` with this process's Python interpreter."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def environment() -> dict[str, str]:
    """Returns the environment variables for a service process, tuned for workers.

    PYTHONPATH lets the child import the same modules as this process, from any working folder.
    """
    found = _DEFAULTS | os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    # A transform's hash() and set order must be the same on every worker, so "random" won't do.
    return found if found.get("PYTHONHASHSEED", "").isdecimal() else found | {"PYTHONHASHSEED": "0"}


class Child:
    """A child process, together with the way to stop it.

    The child never receives the terminal's Ctrl-C. That is left to the parent, which may carry on
    afterwards or stop its children in order.

    Args:
        arguments: The command line.
        stop_signals: The signals that ask the child to exit, in the order that they are sent.
        stop_seconds: How long the child has to exit before it is killed. None waits without limit.
        whole_group: Signal the child's whole process group, so that any process it has started
            ends with it. Such a child stays in the parent's session; others get a new session.
        stdin: Bytes to send as the whole input, or `subprocess.PIPE` for a pipe that stays open
            until the child is stopped.
        stdout, stderr, env, cwd, pass_fds: As for `subprocess.Popen`.
        fork: Run the `command` in a fork of this process, in a group of its own. It then inherits
            what the five arguments above would set.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        *,
        stop_signals: Sequence[int] = (signal.SIGTERM,),
        stop_seconds: float | None,
        whole_group: bool = False,
        stdin: bytes | int = subprocess.DEVNULL,
        stdout: IO[Any] | int | None = None,
        stderr: IO[Any] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        pass_fds: Sequence[int] = (),
        fork: bool = False,
    ) -> None:
        self.stop_signals, self.stop_seconds = stop_signals, stop_seconds
        self._whole_group, self._paused = whole_group, False
        self.process: Process
        if fork:
            self.process = ForkedProcess(arguments)
        else:
            self.process = subprocess.Popen(
                arguments,
                stdin=subprocess.PIPE if isinstance(stdin, bytes) else stdin,
                stdout=stdout,
                stderr=stderr,
                env=env,
                cwd=cwd,
                pass_fds=pass_fds,
                process_group=0 if whole_group else None,
                start_new_session=not whole_group,
            )
        if isinstance(stdin, bytes):
            assert self.process.stdin is not None
            with suppress(BrokenPipeError), self.process.stdin:
                self.process.stdin.write(stdin)
        self.started_at = time.monotonic()

    def running(self) -> bool:
        """Whether the child is alive and not paused. Seeing a pause needs `os.waitid`."""
        if sys.platform != "darwin" or sys.version_info >= (3, 13):
            with suppress(ChildProcessError):
                flags = os.WSTOPPED | os.WCONTINUED | os.WNOHANG
                if self.process.returncode is None and (
                    change := os.waitid(os.P_PID, self.process.pid, flags)
                ):
                    self._paused = change.si_code != os.CLD_CONTINUED
        return self.process.poll() is None and not self._paused

    def send_signal(self, number: int) -> None:
        """Signals the child, or with `whole_group` its group. Does nothing if they are gone."""
        if self._whole_group:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)
        else:
            self.process.send_signal(number)

    def stop(self) -> None:
        """Asks the child to exit, and kills it after `stop_seconds`. Returns once it has ended."""
        stop_all([self])


def stop_all(children: Sequence[Child]) -> None:
    """Stops several children at once, so that their `stop_seconds` overlap and don't add up."""
    children = [child for child in children if child.process.returncode is None]
    for child in children:
        if child.process.stdin is not None:
            child.process.stdin.close()
        for number in child.stop_signals:
            child.send_signal(number)
    asked_at = time.monotonic()
    for child in children:
        deadline = math.inf if child.stop_seconds is None else asked_at + child.stop_seconds
        # Popen.wait would poll at doubling intervals, and so notice an exit up to 50 ms late.
        while child.process.poll() is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        child.send_signal(signal.SIGKILL)
        child.process.wait()


def cause_of(code: int) -> str:
    """Describes, for a message, how a process with this return code ended."""
    if code >= 0:
        return f"exit code {code}"
    if code == -signal.SIGKILL:
        return "SIGKILL, which is how the system ends a process when memory runs out"
    return (-code in signal.valid_signals() and signal.strsignal(-code)) or f"signal {-code}"
