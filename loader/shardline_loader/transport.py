"""ZeroMQ sockets as Shardline uses them.

Queues have no high-water mark, because ZeroMQ's counts messages and drops them silently. What is
in flight is bounded in bytes by the clients' credit instead.
"""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import msgspec
import zmq

from . import messages

Socket: TypeAlias = "zmq.Socket[bytes]"
Context: TypeAlias = "zmq.Context[Socket]"

_log = logging.getLogger("shardline")

# Plain ints: combining pyzmq's enums costs more than sending a small frame.
_MORE, _DONT_WAIT = int(zmq.SNDMORE), int(zmq.DONTWAIT)
_SEND_BUFFER_BYTES = 4 * 2**20


class Received(NamedTuple):
    sender: bytes  # empty on a dialled socket
    message: messages.Message
    frames: list[Any]  # buffers that own their memory, at any alignment


def endpoint_in(folder: str, name: str) -> str:
    return f"ipc://{folder}/{name}"


def _socket(context: Context, kind: int) -> Socket:
    socket = context.socket(kind)
    socket.linger = socket.sndhwm = socket.rcvhwm = 0
    return socket


def listen(context: Context, endpoint: str) -> Socket:
    socket = _socket(context, zmq.ROUTER)
    socket.router_mandatory = socket.router_handover = 1
    socket.sndbuf = _SEND_BUFFER_BYTES  # a whole chunk, so that its sender is woken once
    socket.bind(endpoint)
    return socket


def dial(context: Context, name: bytes, endpoint: str | None = None) -> Socket:
    socket = _socket(context, zmq.DEALER)
    socket.routing_id = name
    socket.reconnect_ivl, socket.reconnect_ivl_max = 5, 20
    if endpoint is not None:
        socket.connect(endpoint)
    return socket


def send(socket: Socket, message: messages.Message, frames: Sequence[Any] = ()) -> None:
    """Large frames are not copied: the caller must leave them unchanged."""
    socket.send(messages.encode(message), _MORE if frames else 0)
    for number, frame in enumerate(frames, 1):
        socket.send(frame, _MORE if number < len(frames) else 0, copy=False)


def send_to(
    socket: Socket, peer: bytes, message: messages.Message, frames: Sequence[Any] = ()
) -> bool:
    """Send from a listening socket. False if the peer is not connected."""
    try:
        socket.send(peer, _MORE)
    except zmq.ZMQError as error:
        if error.errno != zmq.EHOSTUNREACH:
            raise
        return False
    send(socket, message, frames)
    return True


def receive(socket: Socket, *, listening: bool = False) -> Received | None:
    """The next well-formed message, or None if none is waiting."""
    while True:
        try:
            frames = [socket.recv(_DONT_WAIT, copy=False)]
        except zmq.Again:
            return None
        while frames[-1].more:
            frames.append(socket.recv(copy=False))
        sender = frames.pop(0).bytes if listening else b""
        try:
            return Received(sender, messages.decode(frames[0].bytes), frames[1:])
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            _log.warning("dropped a malformed message: %r", error)
