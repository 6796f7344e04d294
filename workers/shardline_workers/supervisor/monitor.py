"""The supervisor's main loop, which keeps one machine's workers running.

The supervisor sends the heartbeats to the broker, so a worker in a slow transform is not marked
dead. The broker's answers say which workers to replace, and how many spares to run. In a local
service the supervisor also keeps the broker running, and removes the sockets' folder when its own
parent ends.
"""

import logging
import os
import secrets
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack

import zmq

from shardline_loader import children
from shardline_loader.broker import HEARTBEAT_SECONDS, WORKER_TIMEOUT
from shardline_loader.children import Child
from shardline_loader.net import other_protocol, transport
from shardline_loader.process import Parent, ending_signals, label
from shardline_loader.protocol import Echo, Heartbeat, LongTask, OtherProtocol, WorkerExit

from .endpoints import Endpoints, LocalEndpoints
from .worker_process import WorkerProcess, start

_TICK = 0.1
_TICK_MILLISECONDS = int(1000 * _TICK)
_RESTART_SECONDS = 0.25  # between two starts in one slot, so that a broken install does not spin

_log = logging.getLogger("shardline")


class Supervisor:
    """Starts worker processes, reports on them to the broker, and restarts those that exit."""

    def __init__(self, endpoints: Endpoints) -> None:
        self._endpoints = endpoints
        self._host, self._label = secrets.token_hex(6), label(os.getpid())
        self._broker: Child | None = None
        self._workers: list[WorkerProcess] = []
        self._started = 0
        self._last_echo = time.monotonic()
        self._drained = False
        # Other threads may read these.
        self.connected = False
        self.draining = False
        self.running = self.spares = 0  # the first leaves out spares
        self.long_tasks: list[LongTask] = []

    def serve(
        self, workers: int, keep_running: Callable[[], bool], drain_seconds: float = 0
    ) -> None:
        """Runs `workers` workers while `keep_running()` is true. Call it from the main thread.

        SIGTERM or SIGINT starts a drain: the workers get no new tasks, and have up to
        `drain_seconds` to finish those they hold. A second signal, or SIGHUP, stops them at once.
        """
        signals = _signal_pipe()
        transport.allow_many_connections()
        with ExitStack() as stack:
            try:
                for slot in range(workers):
                    self._workers.append(self._start_worker(slot))
                # Last, so that no batch is delivered before all the processes exist.
                if isinstance(self._endpoints, LocalEndpoints):
                    self._broker = self._start_broker()
                network = stack.enter_context(transport.Network(self._endpoints.key))
                connection = transport.BrokerConnection(
                    network, self._host.encode(), self._endpoints.broker
                )
                self._watch(connection, signals, keep_running, drain_seconds)
            finally:
                started = [self._broker, *(worker.child for worker in self._workers)]
                children.stop_all([child for child in started if child])
            if self._broker is None:
                connection.send(Heartbeat(self._host, [], [], self._label, draining=True))
                connection.close()

    def _watch(
        self,
        connection: transport.BrokerConnection,
        signals: int,
        keep_running: Callable[[], bool],
        drain_seconds: float,
    ) -> None:
        sent_at, end, poller = 0.0, float("inf"), zmq.Poller()
        poller.register(signals, zmq.POLLIN)
        poller.register(connection.socket, zmq.POLLIN)
        while keep_running() and time.monotonic() < end and not self._drained:
            caught = (
                os.read(signals, 256) if signals in dict(poller.poll(_TICK_MILLISECONDS)) else b""
            )
            if set(caught) - {signal.SIGCHLD}:
                if self.draining or signal.SIGHUP in caught or not drain_seconds:
                    return
                _log.info("draining, for up to %g s", drain_seconds)
                self.draining, end = True, time.monotonic() + drain_seconds
            if caught or time.monotonic() - sent_at > HEARTBEAT_SECONDS - _TICK:
                connection.send(self._heartbeat())
                sent_at = time.monotonic()
            self._receive_echoes(connection)
            self._restart()

    def _receive_echoes(self, connection: transport.BrokerConnection) -> None:
        while received := connection.receive():
            if isinstance(received.message, OtherProtocol):
                raise other_protocol(self._endpoints.broker, received.message)
            if isinstance(received.message, Echo):
                self._last_echo, self._drained = time.monotonic(), received.message.drained
                if not self.connected:
                    _log.info("connected to the broker at %s", self._endpoints.broker)
                self.connected = True
                self._follow(received.message)
        if time.monotonic() - self._last_echo > WORKER_TIMEOUT:
            if self.connected:
                _log.info(
                    "the broker at %s is silent; still trying. If it runs, it may have another "
                    "key now: `shardline status` with this worker's key tells.",
                    self._endpoints.broker,
                )
            self.connected, self._drained = False, self.draining

    def _follow(self, echo: Echo) -> None:
        for worker in self._workers:
            lease, pid = echo.stop.get(worker.name.encode()), worker.child.process.pid
            if lease is not None and worker.stop_at(lease) and lease >= 0:
                _log.info("replacing worker process %d: nobody needs the task that it is in", pid)
        spares = [each for each in self._workers if each.slot is None and not each.stopped]
        if sum(spare.child.running() for spare in spares) < echo.spares and not self.draining:
            _log.info("starting a spare worker, since the others are in long tasks")
            self._workers.append(self._start_worker(None))

    def _heartbeat(self) -> Heartbeat:
        """Builds the next heartbeat, and cleans up after the workers whose exits it reports."""
        running = [worker for worker in self._workers if worker.child.running()]
        self.spares = sum(worker.slot is None for worker in running)
        self.running = len(running) - self.spares
        self.long_tasks = [task for worker in self._workers if (task := worker.long_task())]
        exits: list[WorkerExit] = []
        for worker in self._workers:
            if (code := worker.child.process.returncode) is not None and not worker.reported:
                worker.reported = True
                exits.append(worker.worker_exit(code))
                worker.child.send_signal(signal.SIGKILL)
                self._endpoints.release(worker.name)
                if not worker.stopped:
                    pid = worker.child.process.pid
                    _log.info("worker process %d has ended (%s)", pid, children.cause_of(code))
        names = [worker.name.encode() for worker in running]
        return Heartbeat(self._host, names, exits, self._label, self.draining, self.long_tasks)

    def _restart(self) -> None:
        if self._broker and _may_restart(self._broker):
            self._broker = self._start_broker()
        self._workers = [w for w in self._workers if w.slot is not None or not w.reported]
        for slot, worker in enumerate(self._workers):
            if worker.reported and _may_restart(worker.child) and not self.draining:
                self._workers[slot] = self._start_worker(slot)

    def _start_broker(self) -> Child:
        command = children.command("shardline_loader.broker", self._endpoints.broker, os.getpid())
        return start(command, self._endpoints)

    def _start_worker(self, slot: int | None) -> WorkerProcess:
        self._started += 1
        return WorkerProcess(self._endpoints, self._host, f"{self._host}-{self._started}", slot)


def _may_restart(child: Child) -> bool:
    ended = child.process.poll() is not None
    return ended and time.monotonic() - child.started_at > _RESTART_SECONDS


def _signal_pipe() -> int:
    """Installs signal handlers, and returns a pipe that yields the number of each signal."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    for number in (signal.SIGCHLD, *ending_signals()):
        signal.signal(number, lambda *_: None)
    return readable


def main(folder: str, workers: str, parent: str, memory_fd: str | None = None) -> None:
    """Runs a local service, with its sockets in `folder`, until the process `parent` ends."""
    try:
        endpoints = LocalEndpoints(folder, None if memory_fd is None else int(memory_fd))
        Supervisor(endpoints).serve(int(workers), Parent(int(parent)).alive)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
