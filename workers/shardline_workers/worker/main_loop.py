"""The worker's main loop: opens the sockets, and passes the broker's messages to a `Runner`.

The supervisor sends a WorkerConfig on standard input.
"""

import gc
import mmap
import os
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import zmq
from msgspec import msgpack

from shardline_loader.memory import Mapping
from shardline_loader.net import Address, transport
from shardline_loader.process import Parent
from shardline_loader.protocol import Forget, Lease, Message, Reply

from .. import crash_marker
from ..supervisor import WorkerConfig
from .runner import IDLE_SECONDS, Link, Runner

# A task's rows are thousands of dicts that are freed together, so searching for cycles is wasted.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Sockets(Link):
    def __init__(self, network: transport.Network, config: WorkerConfig) -> None:
        self.endpoint, self._clients = config.listen, None
        if config.listen:
            self._clients = network.listen(config.listen, send_only=True)
        if self._clients and config.advertise:
            port = Address.parse(self._clients.get_string(zmq.LAST_ENDPOINT)).port
            self.endpoint = str(Address(config.advertise, port))
        self._broker = transport.BrokerConnection(network, config.name.encode(), config.broker)
        self._inbox: deque[Lease | Forget] = deque()

    def now(self) -> float:
        return time.monotonic()

    def to_broker(self, message: Message, frames: Sequence[Any] = ()) -> None:
        self._broker.send(message, frames)

    def to_client(self, client: bytes, reply: Reply, frames: Sequence[Any]) -> bool:
        return self._clients is not None and transport.send_to(self._clients, client, reply, frames)

    @contextmanager
    def watching(self, on_lease: Callable[[Lease], None]) -> Iterator[None]:
        """Watches from a thread, because the next lease arrives only after this task has begun."""
        stop, stopped = socket.socketpair()
        thread = threading.Thread(
            target=self._watch, args=(on_lease, stopped.fileno()), daemon=True
        )
        with stop, stopped:
            thread.start()
            try:
                yield
            finally:
                stop.send(b".")
                thread.join()

    def _watch(self, on_lease: Callable[[Lease], None], stopped: int) -> None:
        poller = zmq.Poller()
        poller.register(self._broker.socket, zmq.POLLIN)
        poller.register(stopped, zmq.POLLIN)
        while stopped not in dict(poller.poll()):
            if isinstance(lease := self._receive(), Lease):
                on_lease(lease)
                return

    def _receive(self) -> Lease | Forget | None:
        received = self._broker.receive()
        if received and isinstance(received.message, Lease | Forget):
            self._inbox.append(received.message)
            return received.message
        return None

    def next_message(self) -> Lease | Forget | None:
        """Waits for the broker's next message. Returns None after IDLE_SECONDS without one."""
        # Clients send nothing here, but ZeroMQ frees a closed connection only once it is read.
        while self._clients and transport.receive(self._clients, listening=True):
            pass
        while not self._inbox and not self._receive():
            if not self._broker.socket.poll(int(IDLE_SECONDS * 1000)):
                return None
        return self._inbox.popleft()


def main() -> None:
    config = msgpack.decode(sys.stdin.buffer.read(), type=WorkerConfig)
    owner = Parent(config.parent).die_with_parent()
    marker = crash_marker.CrashMarker(mmap.mmap(config.marker_fd, crash_marker.SIZE))
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.freeze()  # so that no collection searches the modules
    with transport.Network(config.key) as network:
        sockets = _Sockets(network, config)
        root = os.getcwdb() if config.has_data_root else None
        memory = None if config.memory_fd is None else Mapping(config.memory_fd)
        runner = Runner(
            sockets,
            config.host,
            sockets.endpoint,
            marker,
            root,
            memory,
            spare=config.spare,
            data_cache=config.data_cache,
        )
        runner.handle(None)
        while owner.alive():
            runner.handle(message := sockets.next_message())
            if isinstance(message, Forget):
                gc.collect()  # unpickled code is full of cycles, and an idle worker collects none
