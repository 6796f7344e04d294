"""Sends one request to a broker over TCP, and explains the failure if no answer comes.

The diagnosis is needed because ZeroMQ retries silently for ever, whether nothing is listening or
the key is wrong.
"""

import secrets
import socket
import time

import zmq

from ..errors import ServiceError, printable
from ..protocol import Message, OtherProtocol, Probe, Report, ReportRequest, messages
from . import transport
from .addresses import Address
from .auth import HOW_TO_GIVE, Key

_FAILURES = (
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)
_REFUSALS_FOR_WRONG_KEY = 3
_POLL_MILLISECONDS = 50
# The start of ZMTP's greeting, which makes a listener send its own, with its mechanism's name.
_GREETING, _MECHANISM = b"\xff" + bytes(8) + b"\x7f\x03", slice(12, 18)
_GREETING_SECONDS = 1.0


class NoBroker(ServiceError):
    """Raised when no broker answers. Unlike a wrong key or version, this may pass with time."""


def reach(address: Address, key: Key, seconds: float) -> None:
    """Raises ServiceError unless a broker of this protocol answers to this key in time."""
    _ask(address, key, Probe(), seconds)


def fetch_report(address: Address, key: Key, seconds: float) -> Report:
    """Fetches the broker's status report, waiting up to `seconds`. Raises like `reach`."""
    report = _ask(address, key, ReportRequest(), seconds)
    assert isinstance(report, Report)
    return report


def other_protocol(broker: object, foreign: OtherProtocol) -> ServiceError:
    """Returns the error for a broker that uses another protocol version."""
    return ServiceError(
        f"the broker at {broker} speaks protocol {foreign.protocol}, and this Shardline speaks "
        f"{messages.PROTOCOL}. Install the same release on broker, workers and trainers."
    )


def _ask(address: Address, key: Key, question: Message, seconds: float) -> Message:
    deadline, refusals = time.monotonic() + seconds, 0
    with transport.Network(key) as network:
        connection = transport.BrokerConnection(
            network, secrets.token_hex(8).encode(), str(address)
        )
        with connection.socket.get_monitor_socket(_FAILURES) as failures:
            asked = 0.0
            while time.monotonic() < deadline:
                if time.monotonic() - asked > _GREETING_SECONDS:
                    connection.send(question)
                    asked = time.monotonic()
                if connection.socket.poll(_POLL_MILLISECONDS) and (
                    received := connection.receive()
                ):
                    if isinstance(received.message, OtherProtocol):
                        raise other_protocol(address, received.message)
                    return received.message
                # A proxy with no broker behind it fails handshakes too, but sends no greeting.
                if failures.poll(0):
                    refusals = 0 if _diagnose(address) else refusals + 1
                    while failures.poll(0):
                        failures.recv_multipart()
                if refusals == _REFUSALS_FOR_WRONG_KEY:
                    raise ServiceError(
                        f"the broker at {address} refuses the key in {key.origin}. Its log says "
                        f"where its own is. {HOW_TO_GIVE}"
                    )
    raise NoBroker(
        f"no broker answers at {address} after {seconds:g} s: "
        f"{_diagnose(address) or 'it is connected, but silent'}. Check the address, and that "
        "`shardline broker` runs there with a --bind that this machine can reach."
    )


def _diagnose(address: Address) -> str | None:
    """Says what is wrong at `address`, or returns None if it sends a broker's greeting."""
    greeting = b""
    with socket.socket(address.family) as plain:
        plain.settimeout(_GREETING_SECONDS)
        try:
            plain.connect((address.host, address.port))
        except OSError as error:
            return printable(error.strerror or str(error)).lower()
        try:
            plain.sendall(_GREETING)
            while len(greeting) < _MECHANISM.stop and (more := plain.recv(64)):
                greeting += more
        except OSError:
            pass  # what has come so far decides
    if not greeting:
        return "something accepts the connection, but says nothing"
    return None if greeting[_MECHANISM] == b"CURVE\0" else "another kind of server listens there"
