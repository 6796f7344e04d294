"""A Shardline service on a Ray cluster."""

from ._service import Service

__all__ = ["Service"]
