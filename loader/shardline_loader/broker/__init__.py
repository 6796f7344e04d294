"""The broker, which queues tasks and assigns them to workers."""

from .scheduler import ROLL_SECONDS, WORKER_TIMEOUT
from .server import Broker

__all__ = ["ROLL_SECONDS", "WORKER_TIMEOUT", "Broker"]
