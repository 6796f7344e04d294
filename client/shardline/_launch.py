"""`shardline broker` and `shardline worker` as child processes, which end when this one does."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Any

from shardline_loader.errors import ServiceError, printable
from shardline_loader.keys import KEY_VARIABLE
from shardline_workers import children

STOP_SECONDS = 30.0
_RESTART_SECONDS = 1.0
_LAST_LINES = 5


class Launched:
    """`log` takes its standard error. Settings in this process's environment don't reach it."""

    def __init__(
        self,
        arguments: list[object],
        key: str,
        log: IO[Any] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        inherited = children.environment().items()
        own = {name: value for name, value in inherited if not name.startswith("SHARDLINE_")}
        self.process = subprocess.Popen(
            children.command("shardline", *arguments, "--parent", os.getpid()),
            env={**own, KEY_VARIABLE: key, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if arguments[0] == "broker" else log,
            stderr=log,
            start_new_session=True,  # Ctrl-C is for this process
        )

    def stop(self, drain: bool = False) -> None:
        """Without `drain`, workers leave their tasks unfinished."""
        for number in (signal.SIGCONT, signal.SIGTERM if drain else signal.SIGHUP):
            self.process.send_signal(number)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_SECONDS)
        self.process.kill()
        self.process.wait()


def start_broker(
    bind: str,
    key: str,
    *options: object,
    log: IO[Any] | None = None,
    environment: Mapping[str, str] | None = None,
) -> tuple[Launched, str]:
    """Returns once it listens, with the address, which has the port that 0 came to."""
    broker = Launched(["broker", "--bind", bind, *options], key, log, environment)
    assert broker.process.stdout is not None
    with broker.process.stdout as output:
        address = output.readline().decode().strip()
    if not address:
        raise ServiceError(
            f"the broker did not start (exit code {broker.process.wait()}). Its log says why."
        )
    return broker, address


def start_workers(
    address: str,
    key: str,
    processes: int,
    *options: object,
    log: IO[Any] | None = None,
    environment: Mapping[str, str] | None = None,
) -> Launched:
    arguments = ["worker", "--broker", address, "--processes", processes, *options]
    return Launched(arguments, key, log, environment)


class Kept:
    """A command that is started again whenever it ends. Its log goes to standard error."""

    def __init__(self, start: Callable[[IO[Any]], Launched]) -> None:
        """`start` is given the log."""
        self._start = start
        self._command: Launched | None = None
        self._failure: str | None = None
        self._starting, self._stopping = threading.Lock(), threading.Event()
        threading.Thread(target=self._keep, daemon=True).start()

    def failure(self) -> str | None:
        """Where and how it last ended, with its last words. None if it never has."""
        return self._failure

    def stop(self, drain: bool = False) -> None:
        with self._starting:
            self._stopping.set()
        if self._command is not None:
            self._command.stop(drain)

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
