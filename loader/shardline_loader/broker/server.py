"""The broker's event loop: passes messages and clock ticks to the scheduler, and sends its output.

The loop also answers report requests, and relays results to clients that can't reach a worker.
"""

import secrets
import time
from collections import deque
from collections.abc import Callable

import zmq

from ..net import transport
from ..process import Parent
from ..protocol import Relay, ReportRequest
from .metrics import Metrics
from .scheduler import Disconnected, Event, Scheduler

_TICK = 0.25


class Broker:
    """A broker listening on `endpoint`. The attribute of that name has the port that was bound."""

    def __init__(self, network: transport.Network, endpoint: str) -> None:
        transport.allow_many_connections()
        self._socket = network.listen(endpoint)
        self.endpoint = self._socket.get_string(zmq.LAST_ENDPOINT)
        self._scheduler = Scheduler(first_number=secrets.randbits(48))
        self._metrics = Metrics(self._scheduler, time.monotonic(), time.process_time())

    def serve(self, keep_running: Callable[[], bool]) -> None:
        """Handles messages until `keep_running`, called a few times a second, returns False."""
        while keep_running():
            self._serve_until(end := time.monotonic() + _TICK)
            # Skip the timeout checks if this process was paused: unread peers would look silent.
            if time.monotonic() - end < _TICK:
                self._handle(b"", None)
            self._metrics.tick(time.monotonic(), time.process_time())

    def _serve_until(self, end: float) -> None:
        while (left := end - time.monotonic()) > 0:
            if (received := transport.receive(self._socket, listening=True)) is None:
                self._socket.poll(int(left * 1000) + 1)
                continue
            sender, message, frames = received
            if isinstance(message, Relay):
                transport.send_to(self._socket, message.client, message.reply, frames)
                self._metrics.relayed.total += sum(map(len, frames))
            elif isinstance(message, ReportRequest):
                transport.send_to(self._socket, sender, self._metrics.report(time.monotonic()))
            else:
                self._handle(sender, message)

    def _handle(self, sender: bytes, event: Event) -> None:
        out = deque(self._scheduler.handle(time.monotonic(), sender, event))
        while out:
            peer, message = out.popleft()
            if not transport.send_to(self._socket, peer, message):
                out += self._scheduler.handle(time.monotonic(), peer, Disconnected())


def main(endpoint: str, parent: str) -> None:
    """Runs a local service's broker until its parent process ends."""
    owner = Parent(int(parent)).die_with_parent()
    with transport.Network(None) as network:
        Broker(network, endpoint).serve(owner.alive)
