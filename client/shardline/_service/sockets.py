"""The client's ZeroMQ sockets: one to the broker, and one that receives results from workers.

A client only makes outgoing connections, so it needs no open port.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import suppress

import zmq

from shardline_loader.net import Key, Received, transport
from shardline_loader.protocol import Message

from .connection import Channel

_RECONNECT_MILLISECONDS = 2000  # between tries to connect to a worker; the broker relays meanwhile


class SocketChannel(Channel):
    """A channel over real sockets: TCP if there is a `key`, and otherwise Unix sockets."""

    def __init__(self, broker: str, key: Key | None) -> None:
        name = secrets.token_hex(8).encode()
        self._network = transport.Network(key)
        self._broker = transport.BrokerConnection(self._network, name, broker)
        self._workers = self._network.dealer(name)
        self._workers.reconnect_ivl_max = _RECONNECT_MILLISECONDS
        self._endpoints: set[str] = set()
        self._poller = zmq.Poller()
        for socket in (self._broker.socket, self._workers):
            self._poller.register(socket, zmq.POLLIN)

    def now(self) -> float:
        return time.monotonic()

    def send(self, message: Message) -> None:
        self._broker.send(message)

    def receive(self, timeout: float) -> Iterator[Received]:
        for socket, _ in self._poller.poll(int(timeout * 1000)):
            while received := transport.receive(socket):
                yield received

    def connect_workers(self, endpoints: set[str]) -> None:
        # Errors are ignored: the broker relays the results of a worker that can't be reached.
        for endpoint in self._endpoints - endpoints:
            with suppress(zmq.ZMQError):
                self._workers.disconnect(endpoint)
        for endpoint in endpoints - self._endpoints:
            with suppress(zmq.ZMQError):
                self._network.connect(self._workers, endpoint)
        self._endpoints = endpoints

    def close(self) -> None:
        self._broker.close()
        self._network.close()
