"""Keeps a launched command running, for the actors of a Ray service."""

import os
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import IO, Any

from shardline_loader import children
from shardline_loader.children import Child
from shardline_loader.errors import ServiceError, printable

from .._service import launch

_RESTART_SECONDS = 1.0
_LAST_LINES = 5


class Kept:
    """A command that is started again whenever it ends. Its log goes to standard error."""

    def __init__(self, start: Callable[[IO[Any]], Child]) -> None:
        """`start` is given the log."""
        self._start = start
        self._command: Child | None = None
        self._failure: str | None = None
        self._starting, self._stopping = threading.Lock(), threading.Event()
        threading.Thread(target=self._keep, daemon=True).start()

    def failure(self) -> str | None:
        """Where and how it last ended, with its last words. None if it never has."""
        return self._failure

    def stop(self, drain: bool = False) -> None:
        with self._starting:
            self._stopping.set()
        if self._command is None:
            return
        if drain:
            launch.drain(self._command)
        else:
            self._command.stop()

    def _keep(self) -> None:
        while not self._stopping.is_set():
            readable, writable = os.pipe()
            last: deque[str] = deque(maxlen=_LAST_LINES)
            relay = threading.Thread(target=_relay, args=(readable, last), daemon=True)
            relay.start()
            cause = self._run(writable)
            relay.join(_RESTART_SECONDS)  # what a transform has started may hold the pipe open
            if not self._stopping.is_set():
                ending = f"ended on {printable(socket.gethostname())} ({cause})"
                self._failure = "\n  ".join([ending, *last.copy()])
                print(f"the command {ending}, and is started again", file=sys.stderr)
                self._stopping.wait(_RESTART_SECONDS)

    def _run(self, writable: int) -> str:
        """Returns how it ended."""
        with open(writable, "wb") as log, self._starting:
            if self._stopping.is_set():
                return "stopped"
            try:
                self._command = self._start(log)
            except (ServiceError, OSError) as error:
                return str(error)
        return children.cause_of(self._command.process.wait())


def _relay(readable: int, last: deque[str]) -> None:
    with open(readable, errors="replace") as log:
        for line in log:
            if text := printable(line.rstrip()):
                last.append(text)
                print(text, file=sys.stderr, flush=True)
