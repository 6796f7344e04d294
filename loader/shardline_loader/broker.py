"""The broker process: the scheduler's socket loop and clock."""

import secrets
import sys
import time

import zmq

from . import transport
from .lifetime import Parent
from .messages import Relay
from .scheduler import Outbox, Scheduler

_TICK = 0.25


def serve(endpoint: str, parent: Parent) -> None:
    scheduler = Scheduler(first_number=secrets.randbits(48))
    with zmq.Context() as context, transport.listen(context, endpoint) as socket:
        poller = zmq.Poller()
        poller.register(socket, zmq.POLLIN)
        ticked = time.monotonic()
        while parent.alive():
            out: Outbox = []
            received = transport.receive(socket, listening=True)
            now = time.monotonic()
            if received is None:
                poller.poll(int(_TICK * 1000))
            elif isinstance(relay := received.message, Relay):
                transport.send_to(socket, relay.client, relay.reply, received.frames)
            else:
                out = scheduler.handle(now, received.sender, received.message)
            if now - ticked > _TICK:
                ticked = now
                out += scheduler.handle(now, b"", None)
            for peer, message in out:
                transport.send_to(socket, peer, message)


if __name__ == "__main__":
    serve(sys.argv[1], Parent(int(sys.argv[2])).tied())
