"""Starts the load test's child programs, and serves their end of the pipe to the main process."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from typing import TypeVar

from shardline_loader import children
from shardline_loader.children import Child, Process
from shardline_loader.errors import Error

from . import _messages
from ._messages import Failed, Message, Schedule

_First = TypeVar("_First")


def start(module: str, owner: ExitStack) -> tuple[Process, "Connection[bytes, bytes]"]:
    """Starts a module of this package, which ends with `owner`. Returns its process and pipe."""
    ours, theirs = Pipe()
    owner.enter_context(ours)
    # Not a worker's whole environment: a trainer keeps the allocator's default settings.
    own = {"PYTHONPATH": children.environment()["PYTHONPATH"], "OPENBLAS_NUM_THREADS": "1"}
    with theirs:
        child = Child(
            children.command(f"{__package__}.{module}", theirs.fileno()),
            stop_signals=[signal.SIGKILL],
            stop_seconds=None,
            env=os.environ | own,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    owner.callback(child.stop)
    return child.process, ours


def tell(pipe: "Connection[bytes, bytes]", note: Message) -> None:
    with suppress(BrokenPipeError, ConnectionResetError):  # the next read detects the exit
        _messages.send(pipe, note)


def serve(
    descriptor: str,
    first: type[_First],
    run: Callable[["Connection[bytes, bytes]", _First], None],
) -> None:
    """In a program, calls `run` with the pipe of this file descriptor and its first message.

    Shardline's errors are sent to the main process. Any other is a bug, and keeps its traceback.
    """
    pipe: Connection[bytes, bytes] = Connection(int(descriptor))
    if isinstance(assignment := _messages.receive(pipe), first):
        with suppress(BrokenPipeError, ConnectionResetError):  # the load test is gone
            try:
                run(pipe, assignment)
            except Error as error:
                _messages.send(pipe, Failed(f"{type(error).__name__}: {error}"))


class Inbox:
    """Holds the latest `Schedule`. Its thread exits this process once the main process is gone."""

    def __init__(self, pipe: "Connection[bytes, bytes]") -> None:
        self._pipe, self._changed = pipe, threading.Condition()
        self._schedule: Schedule | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        while isinstance(schedule := _messages.receive(self._pipe), Schedule):
            with self._changed:
                self._schedule = schedule
                self._changed.notify()
        os._exit(1)

    def wait(self, accept: Callable[[Schedule], bool], seconds: float | None = None) -> Schedule:
        """Returns the latest `Schedule` once `accept` is true of it, or after `seconds`.

        The first call must have no time limit, since there may be nothing to return yet.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._schedule and accept(self._schedule), seconds)
            assert self._schedule is not None
            return self._schedule
