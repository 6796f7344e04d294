"""Networking for the service: ZeroMQ sockets, addresses and authentication.

`transport.py` sends and receives the messages of `protocol/`. `addresses.py` parses TCP addresses,
and `auth.py` finds or creates the shared key. `probe.py` sends a broker a single request, and
diagnoses a failure to connect.
"""

from . import auth, probe, transport
from .addresses import DEFAULT_PORT, EVERYWHERE, LOOPBACK, Address
from .auth import FILE_VARIABLE, KEY_VARIABLE, Key
from .probe import other_protocol
from .transport import Received

__all__ = [
    "DEFAULT_PORT",
    "EVERYWHERE",
    "FILE_VARIABLE",
    "KEY_VARIABLE",
    "LOOPBACK",
    "Address",
    "Key",
    "Received",
    "auth",
    "other_protocol",
    "probe",
    "transport",
]
