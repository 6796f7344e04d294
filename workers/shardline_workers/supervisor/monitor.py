"""The supervisor process: keeps one machine's workers running.

It vouches for them to the broker, since a worker busy in a transform cannot. In a local service it
also keeps the broker running, and owns the sockets' folder, which goes when its own parent does.
"""

import logging
import mmap
import os
import secrets
import select
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from msgspec import msgpack

from shardline_loader import children
from shardline_loader.broker import ROLL_SECONDS, WORKER_TIMEOUT
from shardline_loader.children import Child
from shardline_loader.net import other_protocol, transport
from shardline_loader.process import Parent, ending_signals, label
from shardline_loader.protocol import Echo, Heartbeat, OtherProtocol, WorkerExit

from .. import crash_marker
from .endpoints import Endpoints, LocalEndpoints, WorkerConfig

_TICK = 0.1
_RESTART_SECONDS = 0.25  # between two starts in one slot, so that a broken install does not spin
_STOP_SECONDS = 1.0

_log = logging.getLogger("shardline")


@dataclass
class _Worker:
    child: Child
    name: str
    crumb: crash_marker.CrashMarker
    reported: bool = False


class Supervisor:
    def __init__(self, site: Endpoints) -> None:
        self._site, self._host, self._label = site, secrets.token_hex(6), label(os.getpid())
        self._broker: Child | None = None
        self._workers: list[_Worker] = []
        self._started = 0
        self._echoed = time.monotonic()
        self._drained = False
        # Other threads may read these.
        self.connected = False
        self.draining = False
        self.running = 0

    def serve(self, workers: int, goes_on: Callable[[], bool], drain_seconds: float = 0) -> None:
        """For the main thread. SIGTERM and SIGINT drain it, and a second, or SIGHUP, ends it."""
        signals = _signal_pipe()
        transport.allow_many_connections()
        with transport.Network(self._site.key) as network:
            line = transport.BrokerConnection(network, self._host.encode(), self._site.broker)
            try:
                if isinstance(self._site, LocalEndpoints):
                    self._broker = self._start_broker()
                for slot in range(workers):
                    self._workers.append(self._start_worker(slot))
                self._watch(line, signals, goes_on, drain_seconds)
            finally:
                started = [self._broker, *(worker.child for worker in self._workers)]
                children.stop_all([child for child in started if child])
            if self._broker is None:
                line.send(Heartbeat(self._host, [], [], self._label, draining=True))
                line.hang_up()

    def _watch(
        self,
        line: transport.BrokerConnection,
        signals: int,
        goes_on: Callable[[], bool],
        drain_seconds: float,
    ) -> None:
        rolled, end = 0.0, float("inf")
        while goes_on() and time.monotonic() < end and not self._drained:
            caught = os.read(signals, 256) if select.select([signals], [], [], _TICK)[0] else b""
            if set(caught) - {signal.SIGCHLD}:
                if self.draining or signal.SIGHUP in caught or not drain_seconds:
                    return
                _log.info("draining, for up to %g s", drain_seconds)
                self.draining, end = True, time.monotonic() + drain_seconds
            if caught or time.monotonic() - rolled > ROLL_SECONDS - _TICK:
                line.send(self._roll())
                rolled = time.monotonic()
            self._listen(line)
            self._restart()

    def _listen(self, line: transport.BrokerConnection) -> None:
        while received := line.receive():
            if isinstance(received.message, OtherProtocol):
                raise other_protocol(self._site.broker, received.message)
            if isinstance(received.message, Echo):
                self._echoed, self._drained = time.monotonic(), received.message.drained
                if not self.connected:
                    _log.info("connected to the broker at %s", self._site.broker)
                self.connected = True
        if time.monotonic() - self._echoed > WORKER_TIMEOUT:
            if self.connected:
                _log.info(
                    "the broker at %s is silent; still trying. If it runs, it may have another "
                    "key now: `shardline status` with this worker's key tells.",
                    self._site.broker,
                )
            self.connected, self._drained = False, self.draining

    def _roll(self) -> Heartbeat:
        running = [worker.name.encode() for worker in self._workers if worker.child.running()]
        self.running = len(running)
        deaths: list[WorkerExit] = []
        for worker in self._workers:
            if (code := worker.child.process.returncode) is not None and not worker.reported:
                worker.reported = True
                deaths.append(worker.crumb.death(worker.name.encode(), code))
                worker.child.send_signal(signal.SIGKILL)
                self._site.vacate(worker.name)
                pid = worker.child.process.pid
                _log.info("worker process %d has ended (%s)", pid, children.cause_of(code))
        return Heartbeat(self._host, running, deaths, self._label, self.draining)

    def _restart(self) -> None:
        if self._broker and _may_restart(self._broker):
            self._broker = self._start_broker()
        for slot, worker in enumerate(self._workers):
            if worker.reported and _may_restart(worker.child) and not self.draining:
                self._workers[slot] = self._start_worker(slot)

    def _start_broker(self) -> Child:
        return _start(children.command("shardline_loader.broker", self._site.broker, os.getpid()))

    def _start_worker(self, slot: int) -> _Worker:
        self._started += 1
        site, name = self._site, f"{self._host}-{self._started}"
        with _memory_file(site.folder) as file:
            os.write(file.fileno(), bytes(crash_marker.SIZE))  # a hole on a full disk is a SIGBUS
            crumb = crash_marker.CrashMarker(mmap.mmap(file.fileno(), crash_marker.SIZE))
            crumb.at_lease(-1)
            post = WorkerConfig(
                name=name,
                host=self._host,
                parent=os.getpid(),
                crumb_file=file.fileno(),
                broker=site.broker,
                key=site.key,
                listen=site.listen(slot, name),
                advertise=site.advertise,
                rooted=site.root is not None,
            )
            command = children.command("shardline_workers.worker")
            child = _start(command, msgpack.encode(post), [file.fileno()], site.root)
        return _Worker(child, name, crumb)


def _start(
    command: list[str], stdin: bytes = b"", pass_fds: Sequence[int] = (), cwd: str | None = None
) -> Child:
    return Child(
        command,
        stop_seconds=_STOP_SECONDS,
        whole_group=True,  # so that processes started by a transform end with their worker
        stdin=stdin,
        env=children.environment(),
        cwd=cwd,
        pass_fds=pass_fds,
    )


def _may_restart(child: Child) -> bool:
    ended = child.process.poll() is not None
    return ended and time.monotonic() - child.started_at > _RESTART_SECONDS


def _memory_file(folder: str | None) -> IO[bytes]:
    """Where the system allows, it is on no disk, so that workers start though the disk is full."""
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):  # conda's Python lacks it
            return open(os.memfd_create("breadcrumb"), "r+b")
    return tempfile.TemporaryFile(dir=folder)


def _signal_pipe() -> int:
    """A descriptor from which the numbers of the signals that arrive can be read."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    for number in (signal.SIGCHLD, *ending_signals()):
        signal.signal(number, lambda *_: None)
    return readable


def main(folder: str, workers: str, parent: str) -> None:
    """A local service."""
    try:
        Supervisor(LocalEndpoints(folder)).serve(int(workers), Parent(int(parent)).alive)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
