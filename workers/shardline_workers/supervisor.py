"""The supervisor process: keeps a broker and workers running.

It vouches for its workers to the broker, since a worker busy in a transform cannot. It owns the
folder of their sockets, and removes that and them when its own parent is gone.
"""

import mmap
import os
import secrets
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import zmq

from shardline_loader import transport
from shardline_loader.lifetime import Parent
from shardline_loader.messages import Death, Roll

from . import breadcrumb

_TICK = 0.1
_ROLL_SECONDS = 0.5
_RESTART_SECONDS = 0.25  # between two starts in one slot, so that a broken install does not spin
_STOP_SECONDS = 1.0


@dataclass
class _Child:
    process: subprocess.Popen[bytes]
    started: float
    name: str = ""
    crumb: breadcrumb.Breadcrumb | None = None
    paused: bool = False
    reported: bool = False

    def running(self) -> bool:
        """Alive and not stopped. Only where there is waitid does a stop show."""
        with suppress(ChildProcessError, AttributeError):
            flags = os.WSTOPPED | os.WCONTINUED | os.WNOHANG
            if self.process.returncode is None and (
                change := os.waitid(os.P_PID, self.process.pid, flags)
            ):
                self.paused = change.si_code != os.CLD_CONTINUED
        return self.process.poll() is None and not self.paused

    def due(self) -> bool:
        return (
            self.process.poll() is not None and time.monotonic() - self.started > _RESTART_SECONDS
        )


def _start(module: str, *arguments: object, keep: tuple[int, ...] = ()) -> _Child:
    command = [sys.executable, "-P", "-m", module, *map(str, arguments), str(os.getpid())]
    # A group of its own, so that what a transform starts can be ended with it.
    return _Child(subprocess.Popen(command, pass_fds=keep, process_group=0), time.monotonic())


def _signal_group(child: _Child, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.process.pid, number)


class Supervisor:
    def __init__(self, folder: str) -> None:
        self._folder, self._host = folder, secrets.token_hex(6)
        self._broker_endpoint = transport.endpoint_in(folder, "broker")
        self._broker: _Child | None = None
        self._workers: list[_Child] = []
        self._started = 0

    def serve(self, workers: int, parent: Parent) -> None:
        signals = _signal_pipe()
        self._broker = self._start_broker()
        for _ in range(workers):
            self._workers.append(self._start_worker())
        with zmq.Context() as context, transport.dial(context, self._host.encode()) as socket:
            socket.connect(self._broker_endpoint)
            rolled = 0.0
            while parent.alive():
                caught = (
                    os.read(signals, 256) if select.select([signals], [], [], _TICK)[0] else b""
                )
                if set(caught) - {signal.SIGCHLD}:
                    return
                if caught or time.monotonic() - rolled > _ROLL_SECONDS:
                    transport.send(socket, self._roll())
                    rolled = time.monotonic()
                self._restart()

    def _roll(self) -> Roll:
        running = [child.name.encode() for child in self._workers if child.running()]
        deaths: list[Death] = []
        for child in self._workers:
            if child.process.returncode is not None and child.crumb and not child.reported:
                child.reported = True
                deaths.append(child.crumb.death(child.name.encode(), child.process.returncode))
                _signal_group(child, signal.SIGKILL)
                with suppress(FileNotFoundError):
                    os.unlink(os.path.join(self._folder, child.name))
        return Roll(self._host, running, deaths)

    def _restart(self) -> None:
        if self._broker and self._broker.due():
            self._broker = self._start_broker()
        for slot, child in enumerate(self._workers):
            if child.reported and child.due():
                self._workers[slot] = self._start_worker()

    def _start_broker(self) -> _Child:
        return _start("shardline_loader.broker", self._broker_endpoint)

    def _start_worker(self) -> _Child:
        self._started += 1
        name = f"{self._host}-{self._started}"
        with tempfile.TemporaryFile(dir=self._folder) as file:
            file.truncate(breadcrumb.SIZE)
            crumb = breadcrumb.Breadcrumb(mmap.mmap(file.fileno(), breadcrumb.SIZE))
            crumb.at_lease(-1)
            arguments = (
                name,
                self._host,
                self._broker_endpoint,
                transport.endpoint_in(self._folder, name),
            )
            child = _start(
                "shardline_workers.worker", *arguments, file.fileno(), keep=(file.fileno(),)
            )
        child.name, child.crumb = name, crumb
        return child

    def stop(self) -> None:
        """Ask, wait for one shared deadline, and kill."""
        children = [c for c in (self._broker, *self._workers) if c and c.process.returncode is None]
        for child in children:
            _signal_group(child, signal.SIGTERM)
        deadline = time.monotonic() + _STOP_SECONDS
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(max(0, deadline - time.monotonic()))
            _signal_group(child, signal.SIGKILL)
            child.process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)


def _signal_pipe() -> int:
    """A descriptor from which the numbers of the signals that arrive can be read."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return readable


def main(folder: str, workers: str, parent: str) -> None:
    supervisor = Supervisor(folder)
    try:
        supervisor.serve(int(workers), Parent(int(parent)))
    finally:
        supervisor.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
