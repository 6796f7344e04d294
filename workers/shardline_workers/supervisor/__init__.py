"""The supervisor process, which starts one machine's workers and restarts those that die."""

from .endpoints import AdvertisedAddress, LocalEndpoints, RemoteEndpoints, WorkerConfig
from .monitor import Supervisor

__all__ = [
    "AdvertisedAddress",
    "LocalEndpoints",
    "RemoteEndpoints",
    "Supervisor",
    "WorkerConfig",
]
