"""Runs a Shardline service on a Ray cluster.

`_service.py` has `Service`, which manages the Ray actors. `_restarting.py` keeps the command inside
each actor running.
"""

from shardline_workers.pipeline import publish as _publish

from ._service import Service

__all__ = ["Service"]

_publish(__name__)
