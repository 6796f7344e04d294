"""The client's sockets. It only dials out: to the broker, and to each worker for its answers."""

import secrets
import time
from collections.abc import Iterator

import zmq

from shardline_loader import transport
from shardline_loader.messages import Message
from shardline_loader.transport import Received

from ._connection import Channel


class SocketChannel(Channel):
    def __init__(self, broker: str) -> None:
        name = secrets.token_hex(8).encode()
        self._context = zmq.Context()
        self._broker = transport.dial(self._context, name, broker)
        self._workers = transport.dial(self._context, name)
        self._endpoints: set[str] = set()
        self._poller = zmq.Poller()
        for socket in (self._broker, self._workers):
            self._poller.register(socket, zmq.POLLIN)

    def now(self) -> float:
        return time.monotonic()

    def send(self, message: Message) -> None:
        transport.send(self._broker, message)

    def receive(self, timeout: float) -> Iterator[Received]:
        for socket, _ in self._poller.poll(int(timeout * 1000)):
            while received := transport.receive(socket):
                yield received

    def follow(self, endpoints: list[str]) -> None:
        for endpoint in self._endpoints.difference(endpoints):
            self._workers.disconnect(endpoint)
        for endpoint in set(endpoints) - self._endpoints:
            self._workers.connect(endpoint)
        self._endpoints = set(endpoints)

    def close(self) -> None:
        self._context.destroy()
