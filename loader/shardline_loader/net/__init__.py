"""ZeroMQ sockets, addresses and authentication."""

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
