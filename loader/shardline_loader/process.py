"""Ties a process's life to its parent's, so that none outlives its owner."""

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
    """The parent passes its own `pid`, since it may be gone before the child can ask."""

    pid: int

    def alive(self) -> bool:
        return os.getppid() == self.pid

    def tied(self) -> Self:
        """On Linux, also die with the parent's *thread*, even if stuck in a transform."""
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        return self


def ending_signals() -> list[signal.Signals]:
    """Those that a broker or supervisor ends on. Under nohup, SIGHUP is not among them."""
    nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGTERM, signal.SIGINT, *([] if nohup else [signal.SIGHUP])]


def label(pid: int) -> str:
    """How logs and reports name a process of this machine."""
    return printable(f"{socket.gethostname()}:{pid}")
