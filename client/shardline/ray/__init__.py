"""A Shardline service on a Ray cluster."""

from shardline_workers.pipeline import publish as _publish

from ._service import Service

__all__ = ["Service"]

_publish(__name__)
