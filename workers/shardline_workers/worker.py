"""The worker process: the runner's socket loop and clock."""

import gc
import mmap
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import zmq

from shardline_loader import transport
from shardline_loader.lifetime import Parent
from shardline_loader.messages import Lease, Message, Reply

from . import breadcrumb
from .runner import IDLE_SECONDS, Link, Runner

# A chunk's rows are thousands of dicts that die together, which it is idle to search for cycles.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Sockets(Link):
    def __init__(self, context: transport.Context, name: str, broker: str, endpoint: str) -> None:
        self._clients = transport.listen(context, endpoint)
        self._broker = transport.dial(context, name.encode(), broker)
        self._noticed: Lease | None = None

    def now(self) -> float:
        return time.monotonic()

    def to_broker(self, message: Message, frames: Sequence[Any] = ()) -> None:
        transport.send(self._broker, message, frames)

    def to_client(self, client: bytes, reply: Reply, frames: Sequence[Any]) -> bool:
        return transport.send_to(self._clients, client, reply, frames)

    @contextmanager
    def watching(self, notice: Callable[[Lease], None]) -> Iterator[None]:
        """The next lease comes only once this task has begun, so a thread waits for it."""
        stop, stopped = socket.socketpair()
        thread = threading.Thread(target=self._watch, args=(notice, stopped.fileno()), daemon=True)
        with stop, stopped:
            thread.start()
            try:
                yield
            finally:
                stop.send(b".")
                thread.join()

    def _watch(self, notice: Callable[[Lease], None], stopped: int) -> None:
        poller = zmq.Poller()
        poller.register(self._broker, zmq.POLLIN)
        poller.register(stopped, zmq.POLLIN)
        while stopped not in dict(poller.poll()):
            received = transport.receive(self._broker)
            if received and isinstance(received.message, Lease):
                self._noticed = received.message
                notice(received.message)
                return

    def next_lease(self) -> Lease | None:
        # Clients say nothing here, but ZeroMQ frees a closed connection only once it is read.
        while transport.receive(self._clients, listening=True):
            pass
        if lease := self._noticed:
            self._noticed = None
            return lease
        received = transport.receive(self._broker)
        if received is None and self._broker.poll(int(IDLE_SECONDS * 1000)):
            received = transport.receive(self._broker)
        return received.message if received and isinstance(received.message, Lease) else None


def main(name: str, host: str, broker: str, endpoint: str, crumb_file: str, parent: str) -> None:
    owner = Parent(int(parent)).tied()
    crumb = breadcrumb.Breadcrumb(mmap.mmap(int(crumb_file), breadcrumb.SIZE))
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    context = zmq.Context()
    try:
        sockets = _Sockets(context, name, broker, endpoint)
        runner = Runner(sockets, host, endpoint, crumb)
        runner.handle(None)
        while owner.alive():
            runner.handle(sockets.next_lease())
    finally:
        context.destroy()


if __name__ == "__main__":
    main(*sys.argv[1:])
