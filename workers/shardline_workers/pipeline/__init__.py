"""Turns a dataset's features and transforms into the stages that a worker runs."""

from . import pickling
from .compile import Parser
from .pickling import publish
from .processing import Pipeline

__all__ = ["Parser", "Pipeline", "pickling", "publish"]
