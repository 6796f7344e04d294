"""The broker process: the scheduler's socket loop and clock."""

import secrets
import time
from collections import deque
from collections.abc import Callable

import zmq

from ..net import transport
from ..process import Parent
from ..protocol import Relay, ReportRequest
from .metrics import Metrics
from .scheduler import Event, Gone, Scheduler

_TICK = 0.25


class Broker:
    def __init__(self, network: transport.Network, endpoint: str) -> None:
        transport.allow_many_connections()
        self._socket = network.listen(endpoint)
        self.endpoint = self._socket.get_string(zmq.LAST_ENDPOINT)
        self._scheduler = Scheduler(first_number=secrets.randbits(48))
        self._ledger = Metrics(self._scheduler, time.monotonic(), time.process_time())

    def serve(self, goes_on: Callable[[], bool]) -> None:
        """`goes_on` is asked a few times a second."""
        while goes_on():
            self._serve_until(end := time.monotonic() + _TICK)
            # After a pause of its own, peers would seem silent whose messages are only unread.
            if time.monotonic() - end < _TICK:
                self._handle(b"", None)
            self._ledger.tick(time.monotonic(), time.process_time())

    def _serve_until(self, end: float) -> None:
        while (left := end - time.monotonic()) > 0:
            if (received := transport.receive(self._socket, listening=True)) is None:
                self._socket.poll(int(left * 1000) + 1)
                continue
            sender, message, frames = received
            if isinstance(message, Relay):
                transport.send_to(self._socket, message.client, message.reply, frames)
                self._ledger.relayed.total += sum(map(len, frames))
            elif isinstance(message, ReportRequest):
                transport.send_to(self._socket, sender, self._ledger.report(time.monotonic()))
            else:
                self._handle(sender, message)

    def _handle(self, sender: bytes, event: Event) -> None:
        out = deque(self._scheduler.handle(time.monotonic(), sender, event))
        while out:
            peer, message = out.popleft()
            if not transport.send_to(self._socket, peer, message):
                out += self._scheduler.handle(time.monotonic(), peer, Gone())


def main(endpoint: str, parent: str) -> None:
    """A local service's broker."""
    owner = Parent(int(parent)).tied()
    with transport.Network(None) as network:
        Broker(network, endpoint).serve(owner.alive)
