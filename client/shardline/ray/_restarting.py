"""Keeps `shardline broker` or `shardline worker` running inside a Ray actor."""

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


class RestartingCommand:
    """Runs a command, restarts it whenever it exits, and copies its log to standard error."""

    def __init__(self, start: Callable[[IO[Any]], Child]) -> None:
        """`start` launches the command, with its log going to the file that it is given."""
        self._start = start
        self._command: Child | None = None
        self._failure: str | None = None
        self._starting, self._stopping = threading.Lock(), threading.Event()
        threading.Thread(target=self._restart_loop, daemon=True).start()

    def failure(self) -> str | None:
        """Describes the command's last exit, with the end of its log. None if it never exited."""
        return self._failure

    def stop(self, drain: bool = False) -> None:
        """Stops the command for good. With `drain`, workers finish their tasks first."""
        with self._starting:
            self._stopping.set()
        if self._command is None:
            return
        if drain:
            launch.drain(self._command)
        else:
            self._command.stop()

    def _restart_loop(self) -> None:
        while not self._stopping.is_set():
            readable, writable = os.pipe()
            last: deque[str] = deque(maxlen=_LAST_LINES)
            forwarder = threading.Thread(target=_forward_log, args=(readable, last), daemon=True)
            forwarder.start()
            cause = self._run(writable)
            forwarder.join(_RESTART_SECONDS)  # a transform's subprocess may hold the pipe open
            if not self._stopping.is_set():
                ending = f"ended on {printable(socket.gethostname())} ({cause})"
                self._failure = "\n  ".join([ending, *last.copy()])
                print(f"the command {ending}, and is started again", file=sys.stderr)
                self._stopping.wait(_RESTART_SECONDS)

    def _run(self, writable: int) -> str:
        """Runs the command once, and returns a description of how it ended."""
        with open(writable, "wb") as log, self._starting:
            if self._stopping.is_set():
                return "stopped"
            try:
                self._command = self._start(log)
            except (ServiceError, OSError) as error:
                return str(error)
        return children.cause_of(self._command.process.wait())


def _forward_log(readable: int, last: deque[str]) -> None:
    with open(readable, errors="replace") as log:
        for line in log:
            if text := printable(line.rstrip()):
                last.append(text)
                print(text, file=sys.stderr, flush=True)
