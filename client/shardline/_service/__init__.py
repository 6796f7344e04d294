"""How a loader reaches its workers: in its own process, on this machine, or over TCP."""

from . import launch, remote
from .base import Backend, InlineBackend, JobHandle, Request
from .client_stats import ClientStatsSampler
from .connection import Connection, Trainer
from .local import LocalChannel
from .remote import ADDRESS_VARIABLE, Remote, RemoteChannel

__all__ = [
    "ADDRESS_VARIABLE",
    "Backend",
    "ClientStatsSampler",
    "Connection",
    "InlineBackend",
    "JobHandle",
    "LocalChannel",
    "Remote",
    "RemoteChannel",
    "Request",
    "Trainer",
    "launch",
    "remote",
]
