"""The supervisor process, which starts one machine's workers and restarts those that die.

`monitor.py` has its main loop, and `worker_process.py` starts and watches one worker.
`endpoints.py` has the workers' network addresses, and the configuration that each is started with.
"""

from .endpoints import AdvertisedAddress, LocalEndpoints, RemoteEndpoints, WorkerConfig
from .monitor import Supervisor

__all__ = [
    "AdvertisedAddress",
    "LocalEndpoints",
    "RemoteEndpoints",
    "Supervisor",
    "WorkerConfig",
]
