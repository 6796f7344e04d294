"""Lets a service process notice that its parent has died, so that it is never left running.

`children.py` has the parent's side: starting and stopping processes.
"""

import ctypes
import os
import signal
import socket
import sys
from dataclasses import dataclass
from typing import Self

from .errors import printable

_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Parent:
    """The process that started this one.

    The parent passes its `pid` to the child, since it may die before the child can look it up.
    """

    pid: int

    def alive(self) -> bool:
        return os.getppid() == self.pid

    def die_with_parent(self) -> Self:
        """On Linux, has the kernel kill this process when the *thread* that started it ends.

        Unlike polling `alive`, this works while the process is stuck in a transform.
        """
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        return self


def ending_signals() -> list[signal.Signals]:
    """Returns the signals that stop a broker or supervisor. Under nohup, SIGHUP is left out."""
    nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGTERM, signal.SIGINT, *([] if nohup else [signal.SIGHUP])]


def label(pid: int) -> str:
    """Returns HOST:PID, the name of a process on this machine in logs and reports."""
    return printable(f"{socket.gethostname()}:{pid}")
