"""The client's sockets. It only dials out: to the broker, and to its workers for their answers."""

import secrets
import time
from collections.abc import Iterator
from contextlib import suppress

import zmq

from shardline_loader.net import Key, Received, transport
from shardline_loader.protocol import Message

from .connection import Channel

_UNREACHED_MILLISECONDS = 2000  # between tries at a worker, whose answers are relayed meanwhile


class SocketChannel(Channel):
    def __init__(self, broker: str, key: Key | None) -> None:
        name = secrets.token_hex(8).encode()
        self._network = transport.Network(key)
        self._broker = transport.BrokerConnection(self._network, name, broker)
        self._workers = self._network.dialler(name)
        self._workers.reconnect_ivl_max = _UNREACHED_MILLISECONDS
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

    def follow(self, endpoints: set[str]) -> None:
        # A worker whose endpoint is of no use is heard by way of the broker.
        for endpoint in self._endpoints - endpoints:
            with suppress(zmq.ZMQError):
                self._workers.disconnect(endpoint)
        for endpoint in endpoints - self._endpoints:
            with suppress(zmq.ZMQError):
                self._network.connect(self._workers, endpoint)
        self._endpoints = endpoints

    def close(self) -> None:
        self._broker.hang_up()
        self._network.close()
