"""Creates ZeroMQ sockets, and sends and receives messages on them.

Every TCP socket is encrypted and requires the shared key. Task results are subject to no high-water
mark (queue limit), which would count messages and silently drop the excess. Each client limits
the bytes that it has in flight.
"""

import logging
import resource
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self, TypeAlias

import msgspec
import zmq
from msgspec.structs import replace

from ..errors import ServiceError, printable
from ..protocol import messages
from .auth import Key

Socket: TypeAlias = "zmq.Socket[bytes]"

# A listener buffers a whole frame before it can know who sent it, so frame size is limited. Larger
# frames are split: a piece of exactly this size is continued by the next piece.
PIECE_BYTES = 32 * 2**20
_HANDSHAKE_BYTES = 1024  # also more than encryption adds to a frame
_SEND_BUFFER_BYTES = 4 * 2**20
_UNSENT_MESSAGES = 256
_LINGER_MILLISECONDS = 200
_DOMAIN = "shardline"
_WITH_JOB_SPEC = messages.TaskRequest, messages.Lease

# Plain ints: combining pyzmq's enums costs more than sending a small frame.
_MORE, _DONT_WAIT = int(zmq.SNDMORE), int(zmq.DONTWAIT)

# Drop the connection to an unresponsive peer after about ten seconds, and reconnect. By default,
# TCP would wait for minutes after a network partition has healed.
_TCP_OPTIONS = {
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 4,
    zmq.TCP_KEEPALIVE_INTVL: 2,
    zmq.TCP_KEEPALIVE_CNT: 3,
    zmq.TCP_MAXRT: 10_000,
    zmq.CONNECT_TIMEOUT: 2_500,
    zmq.HANDSHAKE_IVL: 10_000,
    zmq.RECONNECT_IVL: 50,
    zmq.RECONNECT_IVL_MAX: 500,
    zmq.BACKLOG: 4096,
}
_IPC_OPTIONS = {
    zmq.RECONNECT_IVL: 5,
    zmq.RECONNECT_IVL_MAX: 20,
    zmq.SNDBUF: _SEND_BUFFER_BYTES,  # fits a task's whole result, so the sender is woken once
}

_log = logging.getLogger("shardline")


class Received(NamedTuple):
    """A decoded message, with its sender and the data frames that followed its header."""

    sender: bytes  # empty unless the socket is a listening one
    message: messages.Message | messages.OtherProtocol
    frames: list[Any]  # buffers that own their memory, at any alignment


def endpoint_in(folder: str, name: str) -> str:
    """Returns the endpoint of the Unix socket `name` in `folder`."""
    return f"ipc://{folder}/{name}"


def allow_many_connections() -> None:
    """Raises the open-file limit of this process and its children, as each peer takes a file."""
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class Network:
    """Creates a process's sockets, and closes them at the end.

    With a key they use encrypted TCP. Without one they are Unix sockets, which must be in a folder
    that other users can't enter.
    """

    def __init__(self, key: Key | None) -> None:
        self._key = key
        self._context: zmq.Context[Socket] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, self._context.get(zmq.SOCKET_LIMIT) // 8)
        self._sockets: list[Socket] = []
        self._authenticator: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for socket in self._sockets:
            socket.close()
        if self._authenticator is not None:
            self._authenticator.stop()
        self._context.destroy(0)

    def listen(self, endpoint: str, *, send_only: bool = False) -> Socket:
        """Binds a ROUTER socket. With `send_only`, it accepts only handshake-sized frames."""
        socket = self._socket(zmq.ROUTER)
        socket.router_mandatory = socket.router_handover = 1
        socket.maxmsgsize = _HANDSHAKE_BYTES + (0 if send_only else PIECE_BYTES)
        if self._key is not None:
            self._authenticate(self._key)
            socket.curve_server = True
            # Without both, ZeroMQ would admit anyone whenever the authenticator is not running.
            socket.zap_domain, socket.zap_enforce_domain = _DOMAIN.encode(), 1
        try:
            socket.bind(self._prepared(socket, endpoint))
        except zmq.ZMQError as error:
            raise ServiceError(
                f"can't listen on {printable(endpoint)}: {zmq.strerror(error.errno or 0)}. "
                "Choose a free port, on one of this machine's addresses."
            ) from None
        return socket

    def dealer(self, name: bytes) -> Socket:
        """Returns an unconnected DEALER socket, which listeners will know as `name`."""
        socket = self._socket(zmq.DEALER)
        socket.routing_id, socket.sndhwm = name, _UNSENT_MESSAGES
        if self._key is not None:
            socket.curve_publickey = socket.curve_serverkey = self._key.public
        return socket

    def connect(self, socket: Socket, endpoint: str) -> None:
        socket.connect(self._prepared(socket, endpoint))

    def _socket(self, kind: int) -> Socket:
        self._sockets.append(socket := self._context.socket(kind))
        socket.linger = socket.sndhwm = socket.rcvhwm = 0
        for option, value in (_TCP_OPTIONS if self._key else _IPC_OPTIONS).items():
            socket.set(option, value)
        if self._key is not None:
            socket.curve_secretkey = self._key.secret
        return socket

    def _prepared(self, socket: Socket, endpoint: str) -> str:
        if not endpoint.startswith("tcp://" if self._key else "ipc://"):
            raise zmq.ZMQError(zmq.EPROTONOSUPPORT)
        socket.ipv6 = endpoint.startswith("tcp://[")
        return endpoint

    def _authenticate(self, key: Key) -> None:
        from zmq.auth.thread import ThreadAuthenticator  # asyncio would slow every local start

        if self._authenticator is None:
            self._authenticator = ThreadAuthenticator(self._context)
            self._authenticator.configure_curve_callback(_DOMAIN, _OnlyKey(key.public))
            self._authenticator.start()


class _OnlyKey(NamedTuple):
    public: bytes

    def callback(self, domain: str, key: bytes) -> bool:
        return key == self.public


class BrokerConnection:
    """A client's, worker's or supervisor's connection to the broker.

    Sending never blocks: a message that can't be queued is dropped.
    """

    def __init__(self, network: Network, name: bytes, endpoint: str) -> None:
        self._network, self._endpoint = network, endpoint
        self.socket = network.dealer(name)
        network.connect(self.socket, endpoint)

    def send(self, message: messages.Message, frames: Sequence[Any] = ()) -> None:
        try:
            _send(self.socket, message, frames)
        except zmq.Again:
            # Reconnect: either stale messages have piled up, or ZeroMQ found another kind of
            # server at the endpoint and stopped retrying.
            with suppress(zmq.ZMQError):
                self.socket.disconnect(self._endpoint)
            self._network.connect(self.socket, self._endpoint)

    def receive(self) -> Received | None:
        return receive(self.socket)

    def close(self) -> None:
        """Closes the socket, allowing a moment for queued messages to be sent."""
        self.socket.close(_LINGER_MILLISECONDS)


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
    _send(socket, message, frames)
    return True


def _send(socket: Socket, message: messages.Message, frames: Sequence[Any]) -> None:
    """Large frames are not copied: the caller must leave them unchanged."""
    if isinstance(message, _WITH_JOB_SPEC) and (pieces := message.job_spec):
        message, frames = replace(message, job_spec=[]), pieces
    header = messages.encode(message)
    if not frames and len(header) < PIECE_BYTES:
        socket.send(header, _DONT_WAIT)
        return
    *others, last = _pieces([header, *frames])
    for piece in others:
        socket.send(piece, _MORE | _DONT_WAIT, copy=False)
    socket.send(last, _DONT_WAIT, copy=False)


def _pieces(frames: Iterable[Any]) -> Iterator[Any]:
    for frame in frames:
        if len(frame) < PIECE_BYTES:
            yield frame
        else:
            starts = range(0, len(frame) + 1, PIECE_BYTES)
            yield from (memoryview(frame)[start : start + PIECE_BYTES] for start in starts)


def receive(socket: Socket, *, listening: bool = False) -> Received | None:
    """The next well-formed message, or None if none is waiting."""
    while True:
        try:
            sender = socket.recv(_DONT_WAIT) if listening else b""
            frames: list[Any] = []
            pieces: list[Any] = []
            more = True
            while more:
                pieces.append(piece := socket.recv(_DONT_WAIT, copy=False))
                if not (more := piece.more) or len(piece) != PIECE_BYTES:
                    frames.append(piece if len(pieces) == 1 else bytearray().join(pieces))
                    pieces.clear()
        except zmq.Again:
            return None
        try:
            message = messages.decode(bytes(frames[0]))
        except msgspec.DecodeError as error:
            _log.warning("dropped a malformed message: %s", printable(str(error))[:200])
            continue
        if isinstance(message, _WITH_JOB_SPEC) and message.job_spec == []:
            job_spec = [memoryview(frame) for frame in frames[1:]]
            return Received(sender, replace(message, job_spec=job_spec), [])
        return Received(sender, message, frames[1:])
