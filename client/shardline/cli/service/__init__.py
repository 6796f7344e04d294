"""Commands that run or watch a service."""

from . import broker, status, worker

__all__ = ["broker", "status", "worker"]
