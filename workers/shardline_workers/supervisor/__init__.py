"""The supervisor process, which starts one machine's workers and restarts those that die."""

from . import children
from .children import cause_of
from .endpoints import AdvertisedAddress, LocalEndpoints, RemoteEndpoints, WorkerConfig
from .monitor import Supervisor

__all__ = [
    "AdvertisedAddress",
    "LocalEndpoints",
    "RemoteEndpoints",
    "Supervisor",
    "WorkerConfig",
    "cause_of",
    "children",
]
